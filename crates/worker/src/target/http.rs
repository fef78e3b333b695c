//! A request for each event.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError};
use handoff_core::failure::{Class, Failure, class_of_status};
use handoff_core::text::causes;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::{Context, Delivery, Target};

pub(super) struct Http {
    client: reqwest::Client,
    url: url::Url,
    retry_on: Vec<u16>,
    success_on: Vec<u16>,
}

impl Http {
    pub fn new(settings: &config::Http, context: &Context<'_>) -> Result<Self, ConfigError> {
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let name = HeaderName::try_from(name).map_err(|error| value.error(error))?;
            headers.insert(name, HeaderValue::try_from(value.resolve()?).map_err(|error| value.error(error))?);
        }
        let client = reqwest::Client::builder().default_headers(headers).timeout(settings.timeout.0);
        Ok(Self {
            client: client
                .redirect(reqwest::redirect::Policy::none())
                .build()
                .map_err(|error| settings.url.error(error))?,
            url: settings.url.http_url()?,
            retry_on: context.route.retry_on.clone(),
            success_on: context.route.success_on.clone(),
        })
    }
}

#[async_trait]
impl Target for Http {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure> {
        let request = self.client.post(self.url.clone()).header("Content-Type", "application/json");
        let request = request
            .header("Idempotency-Key", &delivery.envelope.event_key)
            .header("Handoff-Sequence", delivery.sequence);
        let response = request.body(delivery.json()?).send().await.map_err(|error| {
            Failure::new(
                if error.is_connect() { Class::Outage } else { Class::Retryable },
                causes(&error.without_url()),
            )
        })?;
        let status = response.status();
        let class = match status.as_u16() {
            code if self.retry_on.contains(&code) => Class::Retryable,
            code if status.is_success() || self.success_on.contains(&code) => return Ok(Value::Null),
            code => class_of_status(code),
        };
        Err(Failure::new(class, format!("HTTP {status}")).quoting(&response.text().await.unwrap_or_default()))
    }
}
