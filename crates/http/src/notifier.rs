//! Sends notifications to a chat webhook.

use std::time::Duration;

use handoff_core::config::{Config, ConfigError, Notify, NotifyFormat};
use handoff_core::failure::Failure;
use handoff_core::notification::Digest;
use reqwest::Url;
use serde_json::json;

use crate::{Client, Method, Settings};

/// Posts digests to the webhook in the `notify` section.
pub struct Notifier {
    client: Client,
    format: NotifyFormat,
    installation: String,
    console: Option<Url>,
}

impl Notifier {
    pub fn new(settings: &Notify, config: &Config) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &settings.headers,
            variables: &[],
            auth: None,
            ca_file: settings.ca_file.as_ref(),
            client_certificate: None,
            timeout: Duration::from_secs(10),
            reply_limit: 4096,
        })?;
        Ok(Self {
            client,
            format: settings.format,
            installation: config.name.to_string(),
            console: config.console.url()?,
        })
    }

    pub async fn check(&self) -> Result<String, Failure> {
        self.client.check().await
    }

    pub async fn send(&self, digest: &Digest) -> Result<(), Failure> {
        let console = self.console.as_ref();
        let text = format!("Handoff {}\n{}", self.installation, digest.text(console));
        let body = match self.format {
            // Unescaped, an error's text could mention a whole channel or pass for a link.
            NotifyFormat::Slack => {
                json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")})
            }
            NotifyFormat::Json => {
                let mut news = json!(digest);
                for (index, item) in digest.items().iter().enumerate() {
                    if let Some(link) = item.link(console) {
                        news["items"][index]["url"] = link.as_str().into();
                    }
                }
                json!({"name": self.installation, "text": text, "news": news})
            }
        };
        let url = self.client.url(&body, &[]).await?;
        let headers = self.client.headers(&body, &[]).await?;
        let reply = self
            .client
            .send(Method::POST, &url, headers, Some(body.to_string().into()))
            .await?;
        if reply.status.is_success() {
            Ok(())
        } else {
            Err(reply.failure())
        }
    }
}
