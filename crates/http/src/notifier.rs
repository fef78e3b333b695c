//! Sends notifications to a chat webhook.

use std::time::Duration;

use handoff_core::config::{ConfigError, Notify, NotifyFormat};
use handoff_core::failure::Failure;
use handoff_core::notification::Digest;
use serde_json::json;

use crate::{Client, Method, Settings};

/// Posts digests to the webhook in the `notify` section.
pub struct Notifier {
    client: Client,
    format: NotifyFormat,
    installation: String,
}

impl Notifier {
    pub fn new(settings: &Notify, installation: &str) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &settings.headers,
            variables: &[],
            auth: None,
            ca_file: settings.ca_file.as_ref(),
            timeout: Duration::from_secs(10),
            reply_limit: 4096,
        })?;
        Ok(Self {
            client,
            format: settings.format,
            installation: installation.to_owned(),
        })
    }

    pub async fn send(&self, digest: &Digest) -> Result<(), Failure> {
        let text = format!("Handoff {}\n{}", self.installation, digest.text());
        let body = match self.format {
            // Unescaped, an error's text could mention a whole channel or pass for a link.
            NotifyFormat::Slack => {
                json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")})
            }
            NotifyFormat::Json => json!({"name": self.installation, "text": text, "news": digest}),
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
