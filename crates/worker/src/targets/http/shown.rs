//! A failed request, as its case shows it.

use std::sync::Arc;

use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::FailedRequest;
use handoff_core::text::printable;
use handoff_http::{Client, ShownUrl};
use serde_json::{Value, json};

use super::super::contract::Context;
use super::super::delivery::Delivery;
use super::requests::{Requests, has_body};
use crate::scope::VARIABLES;

/// These keep a case small.
const URL_CHARS: usize = 1000;
const BODY_CHARS: usize = 2000;

pub(super) struct ShownRequests {
    config: Arc<Config>,
    requests: Requests<ShownUrl>,
    /// The route looks up records whose values are kept out of NATS.
    has_private_lookup: bool,
}

impl ShownRequests {
    pub fn compile(settings: &config::Http, context: &Context<'_>) -> Result<Self, ConfigError> {
        let config = context.config;
        let lookups = context
            .route
            .lookups
            .keys()
            .filter_map(|name| config.lookups.get(name)?.salesforce.as_ref());
        let mut carriers = lookups.flat_map(|lookup| {
            config
                .sources
                .iter()
                .filter(|(_, source)| source.may_carry(&lookup.object))
        });
        Ok(Self {
            has_private_lookup: carriers.any(|(name, _)| !config.cases_hold_values(name)),
            config: config.clone(),
            requests: Requests::compile(settings, |url| ShownUrl::compile(url, &VARIABLES))?,
        })
    }

    pub async fn show(&self, client: &Client, delivery: &Delivery) -> Option<FailedRequest> {
        let envelope = &delivery.envelope;
        let variables = delivery.scope.variables();
        let (method, url) = self.requests.choose(envelope, &variables).await.ok()?;
        let has_values =
            self.config.cases_hold_values(&envelope.source) && !self.has_private_lookup;
        let url = if has_values {
            url.filled(envelope, &variables).await
        } else {
            url.unfilled()
        };
        let body = (has_values && has_body(method)).then(|| match json!(delivery) {
            Value::String(text) => text,
            value => value.to_string(),
        });
        Some(FailedRequest {
            method: method.to_string(),
            url: printable(&url, URL_CHARS),
            // A character takes up to four bytes.
            body: body.map(|body| printable(&client.redact(&body, 4 * BODY_CHARS), BODY_CHARS)),
        })
    }
}
