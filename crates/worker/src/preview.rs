//! What a route would do with an event, worked out without any network or secret.

use handoff_core::config::{self, ConfigError};
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Incomplete, Verdict};
use handoff_jq::Program;
use serde::Serialize;
use serde_json::{Value, json};

use crate::scope::Scope;
use crate::stages::completion::Completion;
use crate::stages::mapping::Mapping;
use crate::stages::named::Named;
use crate::stages::writeback;
use crate::targets::{self, RequestPreview};

/// A route's filter, transform and request, for `handoff transform` and `handoff events show`.
pub struct Preview {
    route: config::Route,
    mapping: Mapping,
    completion: Completion,
    request: Box<dyn RequestPreview>,
    /// Whether `when` gives the same answer today as it gave at delivery.
    is_repeatable: bool,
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
        let mut is_repeatable = true;
        if let Some(when) = &route.when {
            let text = when.text(std::fs::read_to_string)?;
            let reads_clock = text
                .split(|c: char| !c.is_alphanumeric())
                .any(|word| word == "now");
            let reads_variables = Program::compile(when, &[]).is_err();
            is_repeatable = !reads_clock && !reads_variables;
        }
        Ok(Self {
            route: route.clone(),
            mapping: Mapping::compile(route)?,
            completion: Completion::new(route, &Named::by(route)?.fields),
            request,
            is_repeatable,
        })
    }

    /// Whether the route wanted a journaled event, as far as that can be told now.
    pub async fn verdict(&self, envelope: &Envelope) -> Verdict {
        if writeback::is_echo(&self.route, envelope) {
            return Verdict::Dropped("it only echoes the route's writeback");
        }
        if self.route.when.is_none() {
            return Verdict::Wanted;
        }
        let mut envelope = envelope.clone();
        if self.route.record == config::Record::Current {
            envelope.shed_fields(Incomplete::Ids);
        }
        if envelope.incomplete.is_some() {
            return Verdict::Unknown("when saw the record as it was read at delivery");
        }
        if !self.is_repeatable {
            return Verdict::Unknown("when depends on $remembered or the time");
        }
        match self.mapping.wants(&envelope, &Scope::default()).await {
            Ok(true) => Verdict::Wanted,
            Ok(false) => Verdict::Dropped("the route's when drops it"),
            Err(_) => Verdict::Unknown("when fails on it now"),
        }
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
