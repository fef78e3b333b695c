//! A failed request, as its case shows it.

use handoff_core::config::{self, ConfigError};
use handoff_core::failure::FailedRequest;
use handoff_core::text::printable;
use handoff_http::{Client, ShownUrl};

use super::super::contract::Context;
use super::super::delivery::Delivery;
use super::super::shown::CaseValues;
use super::requests::{Requests, has_body};
use crate::scope::VARIABLES;

/// This keeps a case small.
const URL_CHARS: usize = 1000;

pub(super) struct ShownRequests {
    requests: Requests<ShownUrl>,
    values: CaseValues,
}

impl ShownRequests {
    pub fn compile(settings: &config::Http, context: &Context<'_>) -> Result<Self, ConfigError> {
        Ok(Self {
            requests: Requests::compile(settings, |url| ShownUrl::compile(url, &VARIABLES))?,
            values: CaseValues::new(context),
        })
    }

    pub async fn show(&self, client: &Client, delivery: &Delivery) -> Option<FailedRequest> {
        let envelope = &delivery.envelope;
        let variables = delivery.scope.variables();
        let (method, url) = self.requests.choose(envelope, &variables).await.ok()?;
        let url = if self.values.are_allowed(envelope) {
            url.filled(envelope, &variables).await
        } else {
            url.unfilled()
        };
        let redact = |body: &str, limit| client.redact(body, limit);
        let body = self.values.body(delivery, redact);
        Some(FailedRequest {
            method: method.to_string(),
            url: printable(&url, URL_CHARS),
            body: body.filter(|_| has_body(method)),
        })
    }
}
