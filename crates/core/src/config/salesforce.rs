//! The `salesforce` section.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::values::positive;
use super::{ConfigError, Located, Period, Secret, Setting};

const PUBSUB_URL: &str = "https://api.pubsub.salesforce.com:7443";

/// The org, and how to log in to it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Salesforce {
    /// The org's My Domain URL.
    pub login_url: Setting,
    /// The Pub/Sub API. The default is `https://api.pubsub.salesforce.com:7443`.
    pub pubsub_url: Option<Setting>,
    /// The app's consumer key.
    pub client_id: Setting,
    /// The app's consumer secret, for the client credentials flow.
    pub client_secret: Option<Setting>,
    /// For the JWT bearer flow.
    pub jwt: Option<Jwt>,
    /// A PEM file of certificate authorities to trust in place of the system's.
    pub ca_file: Option<Setting>,
    #[serde(default = "api_version")]
    #[schemars(with = "super::schema::Scalar")]
    pub api_version: String,
    /// Once the org has used this percentage of its daily API calls, reconciles and polls pause, and
    /// other reads are gathered into few calls.
    #[serde(default = "api_share")]
    pub api_share: u8,
    /// A stream that says nothing for this long is opened again.
    #[serde(default = "silence_timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub silence_timeout: Period,
}

/// The JWT bearer flow.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    pub username: Setting,
    /// An RSA private key in PEM.
    pub key_file: Setting,
    /// Left out: `https://test.salesforce.com` for a sandbox's login URL, else
    /// `https://login.salesforce.com`.
    pub audience: Option<Setting>,
}

fn api_version() -> String {
    "66.0".to_owned()
}

fn api_share() -> u8 {
    80
}

fn silence_timeout() -> Period {
    Period::seconds(300)
}

/// The section with its variables resolved and its files read.
#[derive(Clone, Debug)]
pub struct SalesforceAccess {
    pub login_url: Url,
    pub pubsub_url: Url,
    pub client_id: String,
    pub grant: Grant,
    pub ca_pem: Option<Vec<u8>>,
    pub api_version: String,
    pub silence_timeout: Duration,
}

/// The OAuth flow to log in with, and its credentials.
#[derive(Clone, Debug)]
pub enum Grant {
    ClientCredentials {
        secret: Secret,
    },
    Jwt {
        username: String,
        audience: String,
        key_pem: Secret,
    },
}

impl Located<Salesforce> {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if self.client_secret.is_some() == self.jwt.is_some() {
            return Err(self.error("salesforce needs either client_secret or jwt"));
        }
        if !(1..=100).contains(&self.api_share) {
            return Err(self.error("salesforce.api_share is a percentage, from 1 to 100"));
        }
        match self.api_version.strip_suffix(".0").map(str::parse::<u16>) {
            Some(Ok(_)) => Ok(()),
            _ => Err(self.error("salesforce.api_version is written as 66.0")),
        }
    }

    /// Resolves the section's variables, and reads its files with `read`.
    pub fn access(
        &self,
        read: fn(PathBuf) -> io::Result<String>,
    ) -> Result<SalesforceAccess, ConfigError> {
        let login_url = self.login_url.secure_url()?;
        let grant = match (&self.jwt, &self.client_secret) {
            (Some(jwt), _) => Grant::Jwt {
                username: jwt.username.resolve()?,
                audience: match &jwt.audience {
                    Some(audience) => audience.resolve()?,
                    None => default_audience(&login_url),
                },
                key_pem: Secret::new(jwt.key_file.file(read)?),
            },
            (None, Some(secret)) => Grant::ClientCredentials {
                secret: secret.secret()?,
            },
            (None, None) => return Err(self.error("salesforce needs either client_secret or jwt")),
        };
        Ok(SalesforceAccess {
            pubsub_url: match &self.pubsub_url {
                Some(url) => url.secure_url()?,
                None => Url::parse(PUBSUB_URL).map_err(|error| self.error(error))?,
            },
            login_url,
            client_id: self.client_id.secret()?.expose().to_owned(),
            grant,
            ca_pem: self
                .ca_file
                .as_ref()
                .map(|file| file.file(read).map(String::into_bytes))
                .transpose()?,
            api_version: self.api_version.clone(),
            silence_timeout: self.silence_timeout.0,
        })
    }
}

fn default_audience(login_url: &Url) -> String {
    let host = login_url.host_str().unwrap_or_default();
    let is_sandbox =
        host == "test.salesforce.com" || host.contains(".sandbox.") || host.contains(".scratch.");
    let subdomain = if is_sandbox { "test" } else { "login" };
    format!("https://{subdomain}.salesforce.com")
}
