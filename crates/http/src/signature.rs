//! Signatures as Standard Webhooks specifies them.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use handoff_core::config::{ConfigError, Setting};
use handoff_core::failure::Failure;
use jiff::Timestamp;
use reqwest::header::{HeaderMap, HeaderValue};
use ring::hmac;

/// Signs requests with a `whsec_` secret, so that a receiver can check where they came from.
pub struct Signer(hmac::Key);

impl Signer {
    pub fn new(setting: &Setting) -> Result<Self, ConfigError> {
        let secret = setting.secret()?;
        let base64 = secret
            .expose()
            .strip_prefix("whsec_")
            .map(|base64| base64.trim_end_matches('='));
        let key = base64
            .and_then(|base64| BASE64_STANDARD_NO_PAD.decode(base64).ok())
            .filter(|key| !key.is_empty());
        let advice = "a signing secret is whsec_ and then base64, such as the output of `openssl rand -base64 32`";
        let key = key.ok_or_else(|| setting.error(advice))?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    /// Sign just before sending, since receivers refuse an old timestamp. `id` is the same on every
    /// attempt.
    pub fn sign(&self, id: &str, body: &[u8], headers: &mut HeaderMap) -> Result<(), Failure> {
        let timestamp = Timestamp::now().as_second().to_string();
        let mut signature = hmac::Context::with_key(&self.0);
        signature.update(format!("{id}.{timestamp}.").as_bytes());
        signature.update(body);
        let signature = format!("v1,{}", BASE64_STANDARD.encode(signature.sign()));
        for (name, value) in [
            ("webhook-id", id),
            ("webhook-timestamp", &timestamp),
            ("webhook-signature", &signature),
        ] {
            let invalid = |_| Failure::permanent(format!("{name} holds a control character"));
            headers.insert(name, HeaderValue::from_str(value).map_err(invalid)?);
        }
        Ok(())
    }
}
