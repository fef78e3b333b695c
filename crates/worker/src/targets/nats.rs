//! An acknowledged JetStream publish for each event.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError, Secret, Setting};
use handoff_core::failure::Failure;
use handoff_journal::{Connection, Error, Names};
use handoff_jq::Template;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::Kind;
use super::contract::{Answer, Context, Description, Reply, RequestPreview, Target};
use super::delivery::{Delivery, HEADERS};
use super::driver::{Driver, drive};
use crate::scope::{Scope, VARIABLES};

const LONGEST_VALUE: usize = 256;

impl Kind for config::NatsTarget {
    fn build(&self, context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        let subject = compile_subject(&self.subject)?;
        check_subject(&subject, self, context)?;
        let server = self.server.as_ref().map(|server| {
            let url = server
                .url
                .as_ref()
                .ok_or_else(|| server.error("server needs a url"))?;
            Ok((url.secret()?, server.value.clone()))
        });
        Ok(drive(Nats {
            subject,
            server: server.transpose()?,
            connection: OnceCell::new(),
        }))
    }

    fn jq(&self) -> Result<super::Jq, ConfigError> {
        Ok(super::Jq {
            over_envelope: self.subject.placeholders()?,
            ..Default::default()
        })
    }

    fn preview(&self) -> Result<Box<dyn RequestPreview>, ConfigError> {
        Ok(Box::new(NatsPreview(compile_subject(
            &self.subject.as_written(),
        )?)))
    }

    fn describe(&self) -> Description {
        Description {
            headers: HEADERS.to_vec(),
            ..Description::default()
        }
    }
}

struct Nats {
    subject: Template,
    /// Without one, it publishes on the journal's connection.
    server: Option<(Secret, config::Nats)>,
    connection: OnceCell<Connection>,
}

struct Message {
    subject: String,
    payload: Vec<u8>,
    delivery: Arc<Delivery>,
}

#[async_trait]
impl Target for Nats {
    type Item = Message;

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Message, Failure> {
        let variables = delivery.scope.variables();
        Ok(Message {
            subject: self.subject.render(&delivery.envelope, &variables).await?,
            payload: delivery.json()?,
            delivery: delivery.clone(),
        })
    }

    async fn send(&self, messages: &[&Message]) -> Result<Vec<Reply>, Failure> {
        let mut replies = Vec::new();
        for message in messages {
            replies.push(Ok(Answer::Accepted(self.publish(message).await?)));
        }
        Ok(replies)
    }
}

impl Nats {
    async fn publish(&self, message: &Message) -> Result<Value, Failure> {
        let delivery = &message.delivery;
        let connection = self.connection(delivery).await?;
        let id = delivery.message_id();
        let headers = delivery.headers();
        let published = connection.publish(
            message.subject.clone(),
            &id,
            &headers,
            message.payload.clone(),
        );
        match published.await {
            Ok(stored) => Ok(json!({"stream": stored.stream, "sequence": stored.sequence})),
            // Perhaps only this event's subject has no stream. If none has, the breaker finds out.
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

    async fn connection<'a>(&'a self, delivery: &'a Delivery) -> Result<&'a Connection, Failure> {
        let Some((urls, settings)) = &self.server else {
            return Ok(delivery.shard.journal.connection());
        };
        let open = || Connection::open(urls, None, settings, "handoff-worker");
        let connection = self.connection.get_or_try_init(open).await;
        connection.map_err(|error| Failure::outage(error.to_string()))
    }
}

struct NatsPreview(Template);

#[async_trait]
impl RequestPreview for NatsPreview {
    async fn show(
        &self,
        envelope: &Envelope,
        scope: &Scope,
        body: Value,
    ) -> Result<Value, Failure> {
        let subject = self.0.render(envelope, &scope.variables()).await?;
        Ok(json!({"subject": subject, "body": body}))
    }
}

fn compile_subject(setting: &Setting) -> Result<Template, ConfigError> {
    Template::compile(setting, &VARIABLES, escape)
}

/// Makes sure that no event can choose a subject of the server's or of Handoff's.
fn check_subject(
    subject: &Template,
    settings: &config::NatsTarget,
    context: &Context<'_>,
) -> Result<(), ConfigError> {
    let refuse = |why| Err(settings.subject.error(why));
    let start = subject.start();
    if !start.contains('.') && !subject.is_fixed() {
        return refuse(
            "an event cannot choose a subject's first part; write it as orders.{{ .entity }}",
        );
    }
    let sample = subject.sample("x");
    if sample.starts_with(['$', '_']) || !sample.split('.').all(is_token) {
        return refuse(
            "a subject is parts joined by dots, with no spaces or wildcards, and no $ or _ first",
        );
    }
    let own_prefixes = Names(context.config.name.to_string()).own_prefixes();
    let may_be_own =
        |own: String| start.starts_with(&own) || !subject.is_fixed() && own.starts_with(start);
    if settings.server.is_none() && own_prefixes.into_iter().any(may_be_own) {
        return refuse("this could be one of Handoff's own subjects; begin it with something else");
    }
    Ok(())
}

fn is_token(text: &str) -> bool {
    let is_special = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '.' | '*' | '>');
    !text.is_empty() && !text.contains(is_special)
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
