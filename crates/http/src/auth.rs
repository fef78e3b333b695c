//! The `Authorization` header.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use handoff_core::config::{Auth, ConfigError, Setting};
use reqwest::header::HeaderValue;

use crate::Settings;
use crate::headers::private;
use crate::oauth::Tokens;
use crate::secrets::Secrets;

pub(crate) enum Credentials {
    None,
    Fixed(HeaderValue),
    OAuth(Box<Tokens>),
}

impl Credentials {
    /// Also gives the secrets that must not be quoted.
    pub fn resolve(settings: &Settings<'_>) -> Result<(Self, Arc<Secrets>), ConfigError> {
        let mut secrets = Secrets::default();
        let mut secret = |setting: &Setting| {
            setting
                .secret()
                .map(|secret| secret.expose().to_owned())
                .inspect(|secret| secrets.add(secret))
        };
        let credentials = match settings.auth {
            None => Self::None,
            Some(Auth::Bearer(token)) => {
                Self::Fixed(bearer(&secret(token)?).ok_or_else(|| unfit(token))?)
            }
            Some(Auth::Basic { user, password }) => {
                let (name, password) = match password {
                    Some(password) => (user.secret()?.expose().to_owned(), secret(password)?),
                    None => (secret(user)?, String::new()),
                };
                Self::Fixed(basic(&name, &password).ok_or_else(|| unfit(user))?)
            }
            Some(Auth::OAuth(oauth)) => {
                let client_secret = secret(&oauth.client_secret)?;
                Self::OAuth(Box::new(Tokens::new(
                    oauth,
                    &client_secret,
                    settings,
                    Arc::new(secrets.clone()),
                )?))
            }
        };
        Ok((credentials, Arc::new(secrets)))
    }
}

pub(crate) fn bearer(token: &str) -> Option<HeaderValue> {
    private(&format!("Bearer {token}"))
}

pub(crate) fn basic(user: &str, password: &str) -> Option<HeaderValue> {
    private(&format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    ))
    .filter(|_| !user.contains(':'))
}

fn unfit(setting: &Setting) -> ConfigError {
    setting.error(
        "this cannot be sent: a token has no control characters, and a user's name has no colon",
    )
}
