//! A message as the broker gives it, and the event that it becomes.

use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_core::{Fields, keys};
use handoff_journal::Outgoing;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Serialize;
use serde_json::Value;

use crate::error::SourceError;
use crate::messages::{Fallbacks, Mapper, RAW_BYTES, headers, json};
use crate::source::Context;

/// What acknowledges one delivery of a message.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lock {
    pub message_id: String,
    pub lock_id: String,
}

/// One delivery of a message.
pub struct Message {
    pub lock: Lock,
    /// Set by the service. All are strings.
    headers: Value,
    /// Set by the publisher.
    properties: Value,
    /// Only its start, if it is over the limit.
    body: String,
    body_bytes: usize,
}

impl Message {
    /// `None` if this element of a reply is not a message.
    pub fn read(element: &[u8]) -> Option<Self> {
        let mut message = handoff_core::json::read(element, json::READ_DEPTH).ok()?;
        let mut take = |key| message.get_mut(key).map(Value::take).unwrap_or_default();
        let mut headers = take("headers");
        let lock_id = headers.as_object_mut()?.shift_remove("lockId")?;
        let mut body = match take("body") {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let body_bytes = body.len();
        if json::check_size(body_bytes).is_err() {
            body = body[..body.floor_char_boundary(RAW_BYTES)].to_owned();
        }
        Some(Self {
            lock: Lock {
                message_id: headers["messageId"].as_str()?.to_owned(),
                lock_id: lock_id.as_str()?.to_owned(),
            },
            headers,
            properties: take("properties"),
            body,
            body_bytes,
        })
    }

    pub fn parsed_body(&self) -> Result<Value, Failure> {
        json::check_size(self.body_bytes)?;
        json::parse(self.body.as_bytes())
    }

    pub fn time_to_live(&self) -> Option<Duration> {
        self.header("ttl").parse().ok().map(Duration::from_millis)
    }

    /// Also gives the message's [identity](Self::identity).
    pub async fn event(
        &self,
        context: &Context,
        mapper: &Mapper,
    ) -> Result<(Outgoing, String), SourceError> {
        let mut body = self.parsed_body();
        let own_key = self.identity(context, body.as_mut().ok());
        let properties = self.lowercase_properties();
        let created = DateTimeParser::new().parse_timestamp(self.header("created"));
        let fallbacks = Fallbacks {
            correlation_id: headers::correlation_id(&properties)
                .or(properties["mule_correlation_id"].as_str())
                .or(Some(&self.lock.message_id)),
            time: created.unwrap_or_else(|_| Timestamp::now()),
        };
        let envelope = match mapper.map(body, &[&self.headers, &self.properties]).await? {
            Ok(mapped) => {
                let key = match &mapped.id {
                    Some(id) => keys::digest([context.name.as_str(), id]),
                    None => own_key.clone(),
                };
                mapper.envelope(key, mapped, fallbacks)
            }
            Err(problem) => {
                mapper.unreadable(own_key.clone(), problem, self.body.as_bytes(), fallbacks)
            }
        };
        let traceparent = headers::traceparent(&properties);
        Ok((
            Outgoing {
                envelope,
                dedupe: true,
                traceparent,
            },
            own_key,
        ))
    }

    /// A digest of all that a redelivery has in common with the first delivery. The id would not
    /// do, since publishers choose it and may use it again.
    fn identity(&self, context: &Context, parsed_body: Option<&mut Value>) -> String {
        let excluded = &context.settings.exclude;
        // An excluded value could be guessed from a digest whose other parts are delivered.
        let redacted = parsed_body
            .filter(|_| !excluded.is_empty())
            .and_then(|body| json::clean(body, excluded).ok().map(|()| body.to_string()));
        let mut properties = self.properties.clone();
        properties.sort_all_objects();
        keys::digest([
            context.name.as_str(),
            &self.lock.message_id,
            self.header("created"),
            self.header("messageGroupId"),
            &properties.to_string(),
            redacted.as_deref().unwrap_or(&self.body),
        ])
    }

    fn header(&self, name: &str) -> &str {
        self.headers[name].as_str().unwrap_or_default()
    }

    fn lowercase_properties(&self) -> Value {
        let properties = self.properties.as_object().into_iter().flatten();
        let lowercase = properties.map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
        Fields::from_iter(lowercase).into()
    }
}
