//! Gives an event the fields that its route names and it lacks. jq would read those as null, and
//! the target would take that to mean that they were cleared.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use handoff_core::config::{self, Config, Record};
use handoff_core::failure::Failure;
use handoff_core::hospital::Edit;
use handoff_core::{ChangeType, Envelope, lock};

use super::memory::RecordMemory;
use super::record_reads::Need;
use super::records::Records;

pub struct Completion {
    names: BTreeSet<String>,

    /// Each object and name that was no field when it was last needed.
    unknown: Mutex<HashSet<(String, String)>>,
}

impl Completion {
    pub fn new(route: &config::Route, named: &BTreeSet<String>) -> Self {
        let names = named.iter().filter(|_| route.record == Record::Completed);
        Self {
            names: names.cloned().collect(),
            unknown: Mutex::default(),
        }
    }

    /// The names that have been read as null for every one of the route's objects.
    pub fn unknown_fields(&self, config: &Config, route: &config::Route) -> Vec<String> {
        let sources = route.sources().filter_map(|name| config.sources.get(name));
        let objects: Vec<String> = sources
            .flat_map(|source| source.objects())
            .chain(route.entities.iter().map(ToString::to_string))
            .filter(|object| route.takes(object))
            .collect();
        let unknown = lock(&self.unknown);
        let is_unknown = |name: &&String| {
            let lacks =
                |object: &String| unknown.contains(&(object.to_lowercase(), (*name).clone()));
            !objects.is_empty() && objects.iter().all(lacks)
        };
        self.names.iter().filter(is_unknown).cloned().collect()
    }

    /// The names that an event lacks, and that its record may have.
    pub fn lacking<'a>(&'a self, event: &Envelope) -> Vec<&'a str> {
        let is_partial = matches!(
            event.change_type,
            ChangeType::Create | ChangeType::Update | ChangeType::Undelete
        );
        let names = self
            .names
            .iter()
            .filter(|name| is_partial && !event.fields.contains_key(*name));
        names.map(String::as_str).collect()
    }

    /// False if an update cannot be completed, because its record is gone for good.
    pub async fn apply(
        &self,
        records: &Records,
        event: &mut Arc<Envelope>,
        need: Need,
        edit: Option<&Edit>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<bool, Failure> {
        let mut lacking = self.lacking(event);
        lacking
            .retain(|name| edit.is_none_or(|edit| !edit.unset.iter().any(|unset| unset == name)));
        if lacking.is_empty() || !records.can_read(event) {
            return Ok(true);
        }
        let is_update = event.change_type == ChangeType::Update;
        let describe = Box::pin(records.org.describe(&event.entity)).await?;
        let selection = records.selection(&event.source);
        let mut in_events = None;
        if !is_update {
            in_events = Some(Box::pin(records.org.event_fields(&describe)).await?);
        }
        let mut wanted = Vec::new();
        for field in describe.selected(&selection) {
            // A create leaves out only what is empty, and what events never carry.
            if lacking.contains(&field.name.as_str())
                && in_events.is_none_or(|it| !it.carries(field))
            {
                wanted.push(&field.name);
            }
        }
        for name in lacking {
            let is_field = describe.field(name).is_some_and(|field| field.name == name);
            self.note(&event.entity, name, is_field);
        }
        if wanted.is_empty() {
            return Ok(true);
        }
        let Some(record) = Box::pin(records.of_event(event, need, memory)).await? else {
            return Ok(!is_update);
        };
        let values = wanted
            .into_iter()
            .filter_map(|name| Some((name.clone(), record.get(name)?.clone())));
        Arc::make_mut(event).fields.extend(values);
        Ok(true)
    }

    fn note(&self, object: &str, name: &str, is_field: bool) {
        let mut unknown = lock(&self.unknown);
        let entry = (object.to_lowercase(), name.to_owned());
        if is_field {
            unknown.remove(&entry);
        } else if unknown.insert(entry) {
            tracing::warn!(
                "{object} has no field {name} that the user can read, so jq gets null for it"
            );
        }
    }
}
