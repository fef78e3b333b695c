//! The `console` section.

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{ConfigError, Located, Setting};

/// The web console and the HTTP API that `handoff console` serves.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Console {
    /// Lets its holder look and act. Without it, the console makes a random one each time it starts.
    pub token: Option<Setting>,
    /// Lets its holder look, and not act.
    pub viewer_token: Option<Setting>,
    /// Where people open the console, such as `https://handoff.example.com`. Notifications link to it.
    pub url: Option<Setting>,
    /// The header in which a sign-on proxy names the user, such as `X-Forwarded-Email`.
    pub user_header: Option<Located<String>>,
}

impl Console {
    /// The console's public address, which has no path: `url.join("cases/17")` is a case's page.
    pub fn url(&self) -> Result<Option<Url>, ConfigError> {
        let Some(setting) = &self.url else {
            return Ok(None);
        };
        let url = setting.http_url()?;
        if url.as_str() != format!("{}/", url.origin().ascii_serialization()) {
            return Err(setting.error(
                "the console needs a host of its own: write only https://host, or https://host:port",
            ));
        }
        Ok(Some(url))
    }
}
