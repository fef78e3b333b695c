//! Gives an event the fields that its route's `when` names and that no event carries. The condition
//! would otherwise see null for ever. Other fields stay absent, which says that they did not change.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use handoff_core::config::{self, Record};
use handoff_core::failure::{Class, Failure};
use handoff_core::{ChangeType, Envelope, lock};

use super::memory::RecordMemory;
use super::record_reads::Need;
use super::records::Records;
use super::store_failure;

pub struct FilterFields {
    names: BTreeSet<String>,
    /// By object. It is asked once, so that a route which needs no reads never waits for the org.
    uncarried: Mutex<HashMap<String, Arc<[Uncarried]>>>,
}

struct Uncarried {
    name: String,
    /// A name that comes as its parts is read only when one of them comes.
    parts: Vec<String>,
}

impl FilterFields {
    pub fn new(route: &config::Route, named: &BTreeSet<String>) -> Self {
        let names = named.iter().filter(|_| route.record == Record::Completed);
        Self {
            names: names.cloned().collect(),
            uncarried: Mutex::default(),
        }
    }

    pub async fn apply(
        &self,
        records: &Records,
        event: &mut Arc<Envelope>,
        need: Need,
        memory: &mut RecordMemory<'_>,
    ) -> Result<(), Failure> {
        let is_partial = matches!(
            event.change_type,
            ChangeType::Create | ChangeType::Update | ChangeType::Undelete
        );
        let has = |name: &String| event.fields.contains_key(name);
        if !is_partial || self.names.iter().all(has) || !records.can_read(event) {
            return Ok(());
        }
        let uncarried = Box::pin(self.uncarried(records, &event.entity, memory)).await?;
        let is_due =
            |it: &&Uncarried| !has(&it.name) && (it.parts.is_empty() || it.parts.iter().any(has));
        let wanted = Vec::from_iter(uncarried.iter().filter(is_due).map(|it| &it.name));
        if !wanted.is_empty()
            && let Some(record) = Box::pin(records.of_event(event, need, memory)).await?
        {
            let values = wanted
                .into_iter()
                .filter_map(|name| Some((name.clone(), record.get(name)?.clone())));
            Arc::make_mut(event).fields.extend(values);
        }
        Ok(())
    }

    async fn uncarried(
        &self,
        records: &Records,
        object: &str,
        memory: &RecordMemory<'_>,
    ) -> Result<Arc<[Uncarried]>, Failure> {
        if let Some(known) = lock(&self.uncarried).get(object) {
            return Ok(known.clone());
        }
        let mut found = Vec::new();
        match records.org.describe(object).await {
            // Nothing could be read of such an object, so `when` gets the event as it is.
            Err(error) if error.class() == Class::Permanent => {}
            describe => {
                let describe = describe?;
                let in_events = records.org.event_fields(&describe).await?;
                let named = describe
                    .fields
                    .iter()
                    .filter(|field| self.names.contains(&field.name));
                found.extend(
                    named
                        .filter(|field| in_events.is_known() && !in_events.carries(field))
                        .map(|field| Uncarried {
                            name: field.name.clone(),
                            parts: describe
                                .parts_of(field)
                                .map(|part| part.name.clone())
                                .collect(),
                        }),
                );
            }
        }
        for field in &found {
            let store = memory.shard.journal.memory();
            let noted = store.note_read_for_filter(memory.route, &field.name);
            noted.await.map_err(store_failure)?;
        }
        let found = Arc::<[_]>::from(found);
        lock(&self.uncarried).insert(object.to_owned(), found.clone());
        Ok(found)
    }
}
