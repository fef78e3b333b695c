//! Assertions for the JWT bearer grant.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::{Error, ErrorKind};

const LIFETIME_SECONDS: i64 = 180;

/// Signs short-lived assertions with the app's RSA key.
pub(crate) struct Signer {
    key: RsaKeyPair,
    claims: serde_json::Value,
}

impl Signer {
    pub fn new(
        client_id: &str,
        username: &str,
        audience: &str,
        key_pem: &str,
    ) -> Result<Self, Error> {
        let key = match PrivateKeyDer::from_pem_slice(key_pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            _ => return Err(unusable("no RSA private key found")),
        };
        let claims = serde_json::json!({"iss": client_id, "sub": username, "aud": audience});
        Ok(Self {
            key: key.map_err(unusable)?,
            claims,
        })
    }

    pub fn assertion(&self) -> Result<String, Error> {
        let mut claims = self.claims.clone();
        claims["exp"] = (jiff::Timestamp::now().as_second() + LIFETIME_SECONDS).into();
        let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256"}"#);
        let claims = URL_SAFE_NO_PAD.encode(claims.to_string());
        let signed = format!("{header}.{claims}");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &SystemRandom::new(),
                signed.as_bytes(),
                &mut signature,
            )
            .map_err(unusable)?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    let advice = "give an unencrypted RSA key of 2048 to 4096 bits, in PEM";
    Error::new(
        ErrorKind::Config,
        format!("the private key for Salesforce cannot be used ({cause}); {advice}"),
    )
}
