//! What a mirror knows of each object, and when it asks Salesforce and PostgreSQL again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handoff_core::Envelope;
use handoff_core::config::{ApiName, Config, Deletes, Located};
use handoff_core::failure::Failure;
use handoff_salesforce::{Describe, FieldType, Org, Selection};
use tokio::sync::Mutex;

use super::super::database::Database;
use super::layout;
use super::table::Table;
use crate::targets::contract::Context;

/// Old events can hold a removed field or its former type, and each describe is an API call.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(15);

pub(super) struct Tables {
    database: Arc<Database>,
    config: Arc<Config>,
    org: Org,
    deletes: Deletes,
    derived: Vec<String>,
    /// By source, since each has its own exclusions, and object.
    objects: Mutex<HashMap<(String, String), Object>>,
}

struct Object {
    describe: Arc<Describe>,
    types: HashMap<String, FieldType>,
    /// Fields whose values a new describe did not explain, and when.
    unexplained: HashMap<String, Instant>,
    table: Option<Arc<Table>>,
}

impl Tables {
    pub fn new(
        database: Arc<Database>,
        deletes: Deletes,
        derived: &[Located<ApiName>],
        context: &Context<'_>,
    ) -> Self {
        let derived = derived.iter().map(|name| name.to_string()).collect();
        Self {
            database,
            config: context.config.clone(),
            org: context.org.clone(),
            deletes,
            derived,
            objects: Mutex::default(),
        }
    }

    /// The event's table, with a column for each of its fields that is mirrored.
    pub async fn fit_for(&self, envelope: &Envelope) -> Result<Arc<Table>, Failure> {
        let mut objects = self.objects.lock().await;
        let key = (envelope.source.clone(), envelope.entity.clone());
        let object = match objects.get_mut(&key) {
            Some(object) if !object.is_surprised_by(envelope) => object,
            known => {
                let earlier = known
                    .map(|object| object.unexplained.clone())
                    .unwrap_or_default();
                self.org.forget_describe(&envelope.entity).await;
                let object = Object::new(
                    self.org.describe(&envelope.entity).await?,
                    earlier,
                    envelope,
                );
                objects.entry(key).insert_entry(object).into_mut()
            }
        };
        if let Some(table) = &object.table {
            return Ok(table.clone());
        }
        let table = self.provide(&envelope.source, &object.describe).await?;
        object.table = Some(table.clone());
        Ok(table)
    }

    /// Forgets what is known of a table, so that it is looked at again before its next use.
    pub async fn forget(&self, envelope: &Envelope, table: &Arc<Table>) {
        let key = (envelope.source.clone(), envelope.entity.clone());
        if let Some(object) = self.objects.lock().await.get_mut(&key) {
            object.table.take_if(|known| Arc::ptr_eq(known, table));
        }
    }

    /// Fails if `derived` names a field that none of the route's objects has.
    pub async fn check_derived(&self) -> Result<(), Failure> {
        let route = self
            .config
            .routes
            .get(self.database.identity.route.as_str());
        let sources = route
            .iter()
            .flat_map(|route| route.sources())
            .filter_map(|name| self.config.sources.get(name));
        let objects: Vec<String> = sources.flat_map(|source| source.objects()).collect();
        let mut unknown = self.derived.clone();
        for object in &objects {
            let describe = self.org.describe(object).await?;
            unknown.retain(|name| describe.field(name).is_none());
        }
        match unknown.first().filter(|_| !objects.is_empty()) {
            Some(name) => Err(Failure::permanent(format!(
                "{} has no field {name}; correct derived",
                objects.join(" or ")
            ))),
            None => Ok(()),
        }
    }

    async fn provide(&self, source: &str, describe: &Describe) -> Result<Arc<Table>, Failure> {
        let source = self.config.sources.get(source);
        let selection = source
            .map(|source| Selection::of(source))
            .unwrap_or_default();
        let is_asked_for = |field: &str| {
            self.derived
                .iter()
                .any(|name| name.eq_ignore_ascii_case(field))
        };
        let fields: Vec<_> = describe
            .selected(&selection)
            .filter(|field| !field.is_derived || is_asked_for(&field.name))
            .collect();
        let in_events = self.org.event_fields(describe).await?;
        let table = Table::provide(
            &self.database,
            &describe.name,
            &fields,
            in_events,
            self.deletes,
        )
        .await;
        Ok(Arc::new(table.map_err(|refusal| {
            refusal.while_doing(&format!("prepare the table of {}", describe.name))
        })?))
    }
}

impl Object {
    fn new(
        describe: Arc<Describe>,
        unexplained: HashMap<String, Instant>,
        envelope: &Envelope,
    ) -> Self {
        let types = describe
            .fields
            .iter()
            .map(|field| (field.name.clone(), field.field_type))
            .collect();
        let mut object = Self {
            describe,
            types,
            unexplained,
            table: None,
        };
        for name in object.misfits(envelope).collect::<Vec<_>>() {
            if !object.types.contains_key(name) {
                tracing::warn!(
                    "{}.{name} is in an event but not in describe, and is not mirrored",
                    envelope.entity
                );
            }
            object.unexplained.insert(name.clone(), Instant::now());
        }
        object
    }

    /// Whether the event has a field, or a type of value, that a new describe might explain.
    fn is_surprised_by(&self, envelope: &Envelope) -> bool {
        self.misfits(envelope).any(|name| {
            self.unexplained
                .get(name)
                .is_none_or(|at| at.elapsed() > ASK_AGAIN_AFTER)
        })
    }

    /// The event's fields that the describe lacks, or gives another type.
    fn misfits<'a>(&self, envelope: &'a Envelope) -> impl Iterator<Item = &'a String> {
        let fits = |name, value| {
            self.types
                .get(name)
                .is_some_and(|field_type| layout::fits(*field_type, value))
        };
        envelope
            .fields
            .iter()
            // A User's events have lists of names, which no describe will explain.
            .filter(move |(name, value)| !value.is_array() && !fits(*name, value))
            .map(|(name, _)| name)
    }
}
