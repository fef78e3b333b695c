//! `handoff transform`: the request that an event would make on a route. Nothing is sent.

mod differences;

use handoff_core::config::{Config, Route};
use handoff_core::{ChangeType, Envelope, Fields};
use handoff_journal::Journal;
use handoff_worker::Preview;
use jiff::Timestamp;
use serde_json::{Value, json};

pub use differences::differences;
pub use handoff_worker::Scope;

use crate::{Error, ErrorKind, Result};

/// The keys that an envelope's JSON leaves out when they have no value.
const OPTIONAL_KEYS: [&str; 3] = ["incomplete", "reason", "only"];

/// One of the file's routes, compiled so that events can be tried on it.
pub struct RoutePreview<'a> {
    config: &'a Config,
    name: &'a str,
    route: &'a Route,
    preview: Preview,
}

impl<'a> RoutePreview<'a> {
    pub fn new(config: &'a Config, name: &'a str) -> Result<Self> {
        let Some(route) = config.routes.get(name) else {
            let known = Vec::from_iter(config.routes.keys().map(|name| &**name)).join(", ");
            let message = format!("there is no route {name:?}; the routes are {known}");
            return Err(Error::new(ErrorKind::UnknownRoute, message));
        };
        Ok(Self {
            config,
            name,
            route,
            preview: Preview::new(route)?,
        })
    }

    /// An event of the route's first source, made from some of an envelope's keys. The other keys
    /// get the same values on every run, so that the request is the same too.
    pub fn sample_event(&self, given: Fields) -> Result<Envelope> {
        let invalid = |error| Error::wrap(ErrorKind::BadRequest, error);
        let mut whole: Fields =
            serde_json::from_value(json!(self.blank_event())).map_err(invalid)?;
        if let Some(record_id @ Value::String(_)) = given.get("recordId") {
            whole.insert("sequenceKey".to_owned(), record_id.clone());
        }
        for (key, value) in given {
            if !whole.contains_key(&key) && !OPTIONAL_KEYS.contains(&key.as_str()) {
                return Err(Error::bad_request(format!(
                    "it has no key {key:?}; field values go under \"fields\""
                )));
            }
            whole.insert(key, value);
        }
        serde_json::from_value(whole.into()).map_err(invalid)
    }

    fn blank_event(&self) -> Envelope {
        let source = self.route.sources().next().unwrap_or_default();
        let objects = self
            .config
            .sources
            .get(source)
            .map(|source| source.objects());
        let entity = objects.into_iter().flatten().next().unwrap_or_default();
        Envelope {
            commit_timestamp: Timestamp::UNIX_EPOCH,
            received_at: Timestamp::UNIX_EPOCH,
            ..Envelope::new("sample".to_owned(), source, "", &entity, ChangeType::Update)
        }
    }

    /// The event at a sequence of the journal. Unless `scope` has a `$remembered` already, it gets
    /// what the route remembers of the event's record today.
    pub async fn journaled_event(
        &self,
        journal: &Journal,
        sequence: u64,
        scope: &mut Scope,
    ) -> Result<Envelope> {
        let Some(mut envelope) = journal.events().get(sequence).await? else {
            return Err(Error::not_found(format!(
                "the journal has no event at sequence {sequence}"
            )));
        };
        journal.events().restore_blob(&mut envelope).await?;
        if let Some(record_id) = &envelope.record_id
            && scope.remembered.is_null()
        {
            let remembered = journal.memory().get(self.name, record_id).await?;
            scope.remembered = remembered.values.into();
        }
        Ok(envelope)
    }

    /// The fields that a worker would read from the record before it sent this update.
    pub fn lacking(&self, envelope: &Envelope) -> Vec<&str> {
        self.preview.lacking(envelope)
    }

    /// The request that the event would make, or null if the route drops it. It is a conflict if
    /// the route's expressions fail on this event.
    pub async fn request(&self, envelope: &Envelope, scope: &Scope) -> Result<Value> {
        let request = self.preview.request(envelope, scope).await;
        request.map_err(|failure| match failure.excerpt {
            Some(excerpt) => Error::conflict(format!("{}: {excerpt}", failure.error)),
            None => Error::conflict(failure.error),
        })
    }
}
