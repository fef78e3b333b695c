//! An acknowledged JetStream publish for each event.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError, Secret, Setting};
use handoff_core::failure::Failure;
use handoff_core::keys;
use handoff_journal::{Connection, Error, Names};
use handoff_jq::Template;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Context, Delivery, Target};
use crate::batch::while_held;
use crate::stages::VARIABLES;

const LONGEST_VALUE: usize = 256;

pub(super) struct Nats {
    route: String,
    subject: Template,
    /// Without one, it publishes where the journal is.
    server: Option<(Secret, config::Nats)>,
    connection: OnceCell<Connection>,
}

impl Nats {
    pub fn new(settings: &config::NatsTarget, context: &Context<'_>) -> Result<Self, ConfigError> {
        let subject = subject(&settings.subject)?;
        let (start, sample) = (subject.start(), subject.sample("x"));
        if !start.contains('.') && !subject.is_fixed() {
            return Err(settings.subject.error(
                "an event cannot choose a subject's first part; write it as orders.{{ .entity }}",
            ));
        }
        if sample.starts_with(['$', '_']) || !sample.split('.').all(is_token) {
            return Err(settings
                .subject
                .error("a subject is parts joined by dots, with no spaces or wildcards, and no $ or _ first"));
        }
        let own_prefixes = Names(context.config.name.to_string()).own_prefixes();
        let may_be_own =
            |own: String| start.starts_with(&own) || !subject.is_fixed() && own.starts_with(start);
        if settings.server.is_none() && own_prefixes.into_iter().any(may_be_own) {
            return Err(settings.subject.error(
                "this could be one of Handoff's own subjects; begin it with something else",
            ));
        }
        let server = settings.server.as_ref().map(|server| {
            let url = server
                .url
                .as_ref()
                .ok_or_else(|| server.error("server needs a url"))?;
            Ok((url.secret()?, server.value.clone()))
        });
        Ok(Self {
            route: context.name.to_owned(),
            subject,
            server: server.transpose()?,
            connection: OnceCell::new(),
        })
    }
}

pub(crate) fn subject(setting: &Setting) -> Result<Template, ConfigError> {
    Template::compile(setting, &VARIABLES, escape)
}

fn is_token(text: &str) -> bool {
    !text.is_empty()
        && !text
            .contains(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '.' | '*' | '>'))
}

/// A value is always exactly one part of the subject.
fn escape(_before: &str, value: &str) -> Result<String, &'static str> {
    if !(1..=LONGEST_VALUE).contains(&value.len()) {
        return Err("is empty or over 256 bytes, and a part of a subject cannot be");
    }
    let escaped = value.bytes().map(|byte| match byte {
        b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    Ok(escaped.collect())
}

#[async_trait]
impl Target for Nats {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure> {
        let subject = self
            .subject
            .render(&delivery.envelope, &delivery.variables())
            .await?;
        let connection = match &self.server {
            Some((urls, settings)) => {
                let connected = self
                    .connection
                    .get_or_try_init(|| Connection::open(urls, None, settings, "handoff-worker"));
                connected
                    .await
                    .map_err(|error| Failure::outage(error.to_string()))?
            }
            None => delivery.journal.connection(),
        };
        // Two routes may publish one event to one stream, which must keep both.
        let id = keys::digest([self.route.as_str(), &delivery.envelope.event_key]);
        let mut headers = delivery.headers();
        headers.push(("Idempotency-Key", delivery.envelope.event_key.clone()));
        while_held(&delivery.lease).await;
        match connection
            .publish(subject, &id, &headers, delivery.json()?)
            .await
        {
            Ok(stored) => Ok(json!({"stream": stored.stream, "sequence": stored.sequence})),
            // It may be only this subject that no stream takes. If it is all of them, the breaker finds out.
            Err(error @ Error::Unavailable(_))
                if connection.is_connected() && !self.subject.is_fixed() =>
            {
                Err(Failure::retryable(error.to_string()))
            }
            Err(error @ (Error::Unavailable(_) | Error::Full(_))) => {
                Err(Failure::outage(error.to_string()))
            }
            Err(error) => Err(Failure::permanent(error.to_string())),
        }
    }
}
