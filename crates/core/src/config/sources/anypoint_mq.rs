//! The `anypoint_mq` key: JSON messages from a queue in MuleSoft's Anypoint MQ.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::config::values::deserialize_from_str;
use crate::config::{Auth, ClientAuth, ConfigError, Located, OAuth, Period, Setting};

const USUAL_LOCK: Duration = Duration::from_mins(1);
const SHORTEST_LOCK: Duration = Duration::from_secs(1);
const LONGEST_LOCK: Duration = Duration::from_hours(12);

/// A queue in Anypoint MQ.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnypointMq {
    /// The region's broker API, such as `https://mq-us-east-1.anypoint.mulesoft.com/api/v1`.
    pub url: Setting,
    /// The id of the organization or business group.
    pub organization: Setting,
    /// The id of the environment.
    pub environment: Setting,
    pub queue: QueueName,
    pub client_id: Setting,
    pub client_secret: Setting,
    /// For a connected app, such as `https://anypoint.mulesoft.com/accounts/api/v2/oauth2/token`.
    /// Left out, the credentials are those of a client app.
    pub token_url: Option<Setting>,
    /// How long a message stays locked once it is received, and so how long it waits after a
    /// crash. The default is 1m.
    lock: Option<Located<Period>>,
    /// Trust this authority as well as the system's.
    pub ca_file: Option<Setting>,
}

impl AnypointMq {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        match &self.lock {
            Some(lock) if !(SHORTEST_LOCK..=LONGEST_LOCK).contains(&lock.value.0) => {
                Err(lock.error("lock must be from 1s to 12h"))
            }
            _ => Ok(()),
        }
    }

    pub fn lock(&self) -> Duration {
        self.lock.as_ref().map_or(USUAL_LOCK, |lock| lock.value.0)
    }

    /// The URL of the queue's messages, or of a resource `below` them.
    pub fn messages_url(&self, below: &[&str]) -> Result<Url, ConfigError> {
        let organization = self.organization.secret()?;
        let environment = self.environment.secret()?;
        let path = [
            "organizations",
            organization.expose(),
            "environments",
            environment.expose(),
            "destinations",
            &self.queue.0,
            "messages",
        ];
        self.url_of(&[&path, below].concat())
    }

    /// Both kinds of app use the client credentials flow, each in a form of its own.
    pub fn auth(&self) -> Result<Auth, ConfigError> {
        let (token_url, client_auth) = match &self.token_url {
            Some(token_url) => {
                token_url.secure_url()?;
                (token_url.clone(), ClientAuth::Json)
            }
            None => {
                let authorize = self.url_of(&["authorize"])?;
                (self.url.with_text(authorize.as_str()), ClientAuth::Body)
            }
        };
        Ok(Auth::OAuth(Box::new(OAuth {
            token_url,
            client_id: self.client_id.clone(),
            client_secret: self.client_secret.clone(),
            scope: None,
            audience: None,
            client_auth,
        })))
    }

    fn url_of(&self, path: &[&str]) -> Result<Url, ConfigError> {
        let mut url = self.url.secure_url()?;
        if !url.path().trim_end_matches('/').ends_with("/api/v1") {
            let problem =
                "url ends in /api/v1, as in https://mq-us-east-1.anypoint.mulesoft.com/api/v1";
            return Err(self.url.error(problem));
        }
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        Ok(url)
    }
}

/// The name of a queue in Anypoint MQ.
#[derive(Clone, Debug, JsonSchema)]
pub struct QueueName(String);

deserialize_from_str!(QueueName);

impl FromStr for QueueName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        if !text.chars().all(is_allowed) || text.trim_matches('.').is_empty() || text.len() > 200 {
            return Err(format!(
                "{text:?} is not a queue's name, which has letters, digits, dots, - and _"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
