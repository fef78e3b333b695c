//! The request that an event would make, worked out without any network or secret.

use handoff_core::config::{self, ConfigError, Setting};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, Fields, Verdict};
use handoff_http::{Escape, Template, escape_in_header, escape_in_url};
use handoff_jq::Program;
use serde_json::{Value, json};

use crate::stages::mapping::Mapping;
use crate::stages::{Scope, VARIABLES, writeback};
use crate::targets::http::requests::{Requests, has_body};
use crate::targets::nats;

pub struct Preview {
    route: config::Route,
    mapping: Mapping,
    shape: Shape,
    /// Whether `when` gives the same answer today as it gave at delivery.
    is_repeatable: bool,
}

enum Shape {
    Http {
        requests: Requests<Template>,
        headers: Vec<(String, Template)>,
    },
    Nats(Template),
    Body,
}

impl Preview {
    /// Compiles the route's jq. Variables stay as they are written, so that nothing secret is needed or shown.
    pub fn new(route: &config::Route) -> Result<Self, ConfigError> {
        let shown = |setting: &Setting, escape: Escape| {
            Template::compile(&setting.as_written(), &VARIABLES, escape)
        };
        let shape = match &route.to {
            config::Target::Http(http) => {
                let headers = http
                    .headers
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), shown(value, escape_in_header)?)));
                let mut headers: Vec<(String, Template)> =
                    headers.collect::<Result<_, ConfigError>>()?;
                // A fixed header says nothing about the mapping, and may be a key that is written in the file.
                headers.retain(|(_, template)| !template.is_fixed());
                Shape::Http {
                    requests: Requests::compile(http, |url| shown(url, escape_in_url))?,
                    headers,
                }
            }
            config::Target::Nats(target) => {
                Shape::Nats(nats::subject(&target.subject.as_written())?)
            }
            _ => Shape::Body,
        };
        let mut is_repeatable = true;
        if let Some(when) = &route.when {
            let reads_clock = when
                .text(std::fs::read_to_string)?
                .split(|c: char| !c.is_alphanumeric())
                .any(|word| word == "now");
            is_repeatable = !reads_clock && Program::compile(when, &[]).is_ok();
        }
        Ok(Self {
            route: route.clone(),
            mapping: Mapping::compile(route)?,
            shape,
            is_repeatable,
        })
    }

    /// What the route's writeback and `when` made of a journaled event.
    pub async fn verdict(&self, envelope: &Envelope) -> Verdict {
        let mut envelope = envelope.clone();
        if self
            .route
            .writeback
            .as_ref()
            .is_some_and(|settings| writeback::is_echo(settings, &envelope))
        {
            return Verdict::Dropped("it only echoes the route's writeback");
        }
        if self.route.record == config::Record::Current {
            envelope.shed_fields(handoff_core::Incomplete::Ids);
        }
        match self.route.when {
            None => Verdict::Wanted,
            _ if envelope.incomplete.is_some() => {
                Verdict::Unknown("when saw the record as it was read at delivery")
            }
            _ if !self.is_repeatable => Verdict::Unknown("when depends on $remembered or the time"),
            _ => match self.mapping.wants(&envelope, &Scope::default()).await {
                Ok(true) => Verdict::Wanted,
                Ok(false) => Verdict::Dropped("the route's when drops it"),
                Err(_) => Verdict::Unknown("when fails on it now"),
            },
        }
    }

    /// Null if the route drops the event.
    pub async fn request(&self, envelope: &Envelope, scope: &Scope) -> Result<Value, Failure> {
        if !self.route.concerns(envelope) || !self.mapping.wants(envelope, scope).await? {
            return Ok(Value::Null);
        }
        let body = self
            .mapping
            .body(envelope, scope)
            .await?
            .unwrap_or_else(|| json!(envelope));
        let variables = scope.variables();
        Ok(match &self.shape {
            Shape::Http { requests, headers } => {
                let (method, url) = requests.choose(envelope, &variables).await?;
                let mut request = json!({"method": method.as_str(), "url": url.render(envelope, &variables).await?});
                let mut rendered = Fields::new();
                for (name, template) in headers {
                    rendered.insert(
                        name.clone(),
                        template.render(envelope, &variables).await?.into(),
                    );
                }
                if !rendered.is_empty() {
                    request["headers"] = rendered.into();
                }
                if has_body(method) {
                    request["body"] = body;
                }
                request
            }
            Shape::Nats(subject) => {
                json!({"subject": subject.render(envelope, &variables).await?, "body": body})
            }
            Shape::Body => json!({"body": body}),
        })
    }
}
