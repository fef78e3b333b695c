//! The `Authorization` header.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::{Auth, ConfigError, Setting};
use reqwest::header::HeaderValue;

use crate::Settings;
use crate::headers::sensitive_value;
use crate::oauth::Tokens;
use crate::secrets::Secrets;

/// How a client fills the `Authorization` header.
pub(crate) enum Credentials {
    None,
    Fixed(HeaderValue),
    OAuth(Box<Tokens>),
}

impl Credentials {
    /// Reads the `auth` setting. Also returns its secrets, so that replies can be redacted.
    pub fn resolve(settings: &Settings<'_>) -> Result<(Self, Arc<Secrets>), ConfigError> {
        let mut secrets = Secrets::default();
        let mut read_secret = |setting: &Setting| -> Result<String, ConfigError> {
            let secret = setting.secret()?.expose().to_owned();
            secrets.add(&secret);
            Ok(secret)
        };
        let credentials = match settings.auth {
            None => Self::None,
            Some(Auth::Bearer(token)) => {
                let header = bearer(&read_secret(token)?);
                Self::Fixed(header.ok_or_else(|| invalid_credential(token))?)
            }
            Some(Auth::Basic { user, password }) => {
                let (name, password) = match password {
                    Some(password) => (user.secret()?.expose().to_owned(), read_secret(password)?),
                    None => (read_secret(user)?, String::new()),
                };
                Self::Fixed(basic(&name, &password).ok_or_else(|| invalid_credential(user))?)
            }
            Some(Auth::OAuth(oauth)) => {
                let client_secret = read_secret(&oauth.client_secret)?;
                let secrets = Arc::new(secrets.clone());
                let tokens = Tokens::new(oauth, &client_secret, settings, secrets)?;
                Self::OAuth(Box::new(tokens))
            }
        };
        Ok((credentials, Arc::new(secrets)))
    }
}

pub(crate) fn bearer(token: &str) -> Option<HeaderValue> {
    sensitive_value(&format!("Bearer {token}"))
}

pub(crate) fn basic(user: &str, password: &str) -> Option<HeaderValue> {
    if user.contains(':') {
        return None;
    }
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    sensitive_value(&format!("Basic {encoded}"))
}

fn invalid_credential(setting: &Setting) -> ConfigError {
    setting.error(
        "this cannot be sent: a token has no control characters, and a user's name has no colon",
    )
}
