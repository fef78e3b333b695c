//! The request that an event would make, worked out without any network or secret.

use handoff_core::config::{self, ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, Fields};
use handoff_http::{Escape, Template, escape_in_header, escape_in_url};
use serde_json::{Value, json};

use crate::stages::mapping::Mapping;
use crate::stages::{Scope, VARIABLES};
use crate::target::http::requests::{Requests, has_body};
use crate::target::nats;

pub struct Preview {
    route: config::Route,
    mapping: Mapping,
    shape: Shape,
}

enum Shape {
    Http { requests: Requests<Template>, headers: Vec<(String, Template)> },
    Nats(Template),
    Body,
}

impl Preview {
    /// Compiles the route's jq. Variables stay as they are written, so that nothing secret is needed or shown.
    pub fn new(route: &config::Route) -> Result<Self, ConfigError> {
        let shown = |setting: &Setting, escape: Escape| Template::compile(&setting.as_written(), &VARIABLES, escape);
        let shape = match &route.to {
            config::Target::Http(http) => {
                let headers =
                    http.headers.iter().map(|(name, value)| Ok((name.clone(), shown(value, escape_in_header)?)));
                let mut headers: Vec<(String, Template)> = headers.collect::<Result<_, ConfigError>>()?;
                // A fixed header says nothing about the mapping, and may be a key that is written in the file.
                headers.retain(|(_, template)| !template.is_fixed());
                Shape::Http { requests: Requests::compile(http, |url| shown(url, escape_in_url))?, headers }
            }
            config::Target::Nats(target) => Shape::Nats(nats::subject(&target.subject.as_written())?),
            _ => Shape::Body,
        };
        Ok(Self { route: route.clone(), mapping: Mapping::compile(route)?, shape })
    }

    /// Null if the route drops the event.
    pub async fn request(&self, envelope: &Envelope, scope: &Scope) -> Result<Value, Failure> {
        if !self.route.concerns(envelope) || !self.mapping.wants(envelope, scope).await? {
            return Ok(Value::Null);
        }
        let body = self.mapping.body(envelope, scope).await?.unwrap_or_else(|| json!(envelope));
        let variables = scope.variables();
        Ok(match &self.shape {
            Shape::Http { requests, headers } => {
                let (method, url) = requests.choose(envelope, &variables).await?;
                let mut request = json!({"method": method.as_str(), "url": url.render(envelope, &variables).await?});
                let mut rendered = Fields::new();
                for (name, template) in headers {
                    rendered.insert(name.clone(), template.render(envelope, &variables).await?.into());
                }
                if !rendered.is_empty() {
                    request["headers"] = rendered.into();
                }
                if has_body(method) {
                    request["body"] = body;
                }
                request
            }
            Shape::Nats(subject) => json!({"subject": subject.render(envelope, &variables).await?, "body": body}),
            Shape::Body => json!({"body": body}),
        })
    }
}
