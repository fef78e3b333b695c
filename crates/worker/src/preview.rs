//! What a route would do with an event, worked out without any network or secret.

use handoff_core::config::{self, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope};

use serde::Serialize;
use serde_json::{Value, json};

use crate::scope::Scope;
use crate::stages::completion::Completion;
use crate::stages::mapping::Mapping;
use crate::stages::named::Named;

use crate::targets::{self, RequestPreview};

/// A route's filter, transform and request, for `handoff transform`.
pub struct Preview {
    route: config::Route,
    mapping: Mapping,
    completion: Completion,
    request: Box<dyn RequestPreview>,
}

/// A request as an operator may see it. A target that is not called over HTTP has only a body.
#[derive(Debug, Serialize)]
pub struct ShownRequest {
    pub method: Option<String>,
    pub url: Option<String>,
    pub body: Option<String>,
}

impl Preview {
    /// Compiles the route's jq. Variables stay as they are written, so no secret is needed or shown.
    pub fn new(route: &config::Route) -> Result<Self, ConfigError> {
        let request = targets::preview(route)?;
        Ok(Self {
            route: route.clone(),
            mapping: Mapping::compile(route)?,
            completion: Completion::new(route, &Named::by(route)?.fields),
            request,
        })
    }

    /// The fields that a worker would read from the record before it sent this update.
    pub fn lacking(&self, envelope: &Envelope) -> Vec<&str> {
        let mut names = self.completion.lacking(envelope);
        names
            .retain(|_| envelope.change_type == ChangeType::Update && envelope.record_id.is_some());
        names
    }

    /// The request that the event would make, or null if the route drops it.
    pub async fn request(&self, envelope: &Envelope, scope: &Scope) -> Result<Value, Failure> {
        if !self.route.concerns(envelope) || !self.mapping.wants(envelope, scope).await? {
            return Ok(Value::Null);
        }
        let body = self.mapping.body(envelope, scope).await?;
        let body = body.unwrap_or_else(|| json!(envelope));
        self.request.show(envelope, scope, body).await
    }

    /// The same without secrets and, unless `has_values`, without field values.
    pub async fn shown_request(
        &self,
        envelope: &Envelope,
        scope: &Scope,
        has_values: bool,
    ) -> Result<Option<ShownRequest>, Failure> {
        let request = self.request(envelope, scope).await?;
        if request.is_null() {
            return Ok(None);
        }
        let body = request
            .get("body")
            .filter(|_| has_values)
            .map(|body| match body {
                Value::String(text) => text.clone(),
                value => format!("{value:#}"),
            });
        Ok(Some(ShownRequest {
            method: request["method"].as_str().map(str::to_owned),
            url: self.request.shown_url(envelope, scope, has_values).await,
            body: body.map(|body| handoff_http::shown_body(&self.route.to, &body)),
        }))
    }
}
