//! `remember.seed`: links a record to the one in the target that its own fields name.

use handoff_core::config;
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, field};
use handoff_journal::{Memory, Seed};
use serde_json::Value;

use super::memory::RecordMemory;
use super::records::Records;
use super::{store_failure, writeback};

/// A route's remembered names, each with the field that seeds it.
#[derive(Clone)]
pub struct Seeds {
    route: String,
    fields: Vec<(String, String)>,
}

/// The record that fields belong to.
pub struct Owner<'a> {
    /// `None` if it is not a Salesforce record.
    pub object: Option<&'a str>,
    pub id: &'a str,
    /// Somebody has just changed a seed field.
    pub is_corrected: bool,
}

impl Seeds {
    pub fn of(name: &str, route: &config::Route) -> Self {
        let seeds = route.remember.iter().flat_map(|remember| &remember.seed);
        Self {
            route: name.to_owned(),
            fields: seeds
                .map(|(name, field)| (name.clone(), field.to_string()))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(_, field)| field.as_str())
    }

    /// Whether somebody other than Handoff has changed a seed field.
    pub fn are_corrected_by(&self, event: &Envelope) -> bool {
        let is_changed = |seed: &str| {
            event
                .changed
                .iter()
                .any(|name| name.eq_ignore_ascii_case(seed))
        };
        self.fields().any(is_changed) && !writeback::is_ours(event)
    }

    /// Takes note of what Handoff has written to the record.
    pub fn note_written(&self, written: &Fields, memory: &mut Memory) {
        for (name, seed_field) in &self.fields {
            if let Some(value) = field(written, seed_field) {
                memory.seeds.insert(name.clone(), Seed::of(value));
            }
        }
    }

    /// Links the event's record, or links it anew if a seed field has been corrected. With `reread`,
    /// it looks for a correction that the event does not show.
    ///
    /// It gives the failure that sending the event would be, if the seeds are another record's.
    pub async fn apply(
        &self,
        records: &Records,
        event: &Envelope,
        reread: bool,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Failure>, Failure> {
        let Some(id) = event.record_id.as_deref() else {
            let seeds = self.values_in(&event.fields);
            memory
                .current
                .values
                .extend(seeds.map(|(name, _, value)| (name.clone(), value.clone())));
            return Ok(None);
        };
        let can_read = records.can_read(event);
        let owner = Owner {
            object: can_read.then_some(&event.entity),
            id,
            is_corrected: self.are_corrected_by(event),
        };
        if !can_read {
            return self.adopt(records, &owner, &event.fields, memory).await;
        }
        if memory.current.expires.is_some() {
            self.give_up_taken_link(records, &owner, memory).await?;
        }
        // An event may be old, or a replay. So it can give a first link, but only the record as it
        // is now can replace one. Even a CREATE that lacks the field may be of a record that has it.
        let is_enough = |(name, seed_field): &(String, String)| {
            let shown = field(&event.fields, seed_field);
            let known = &memory.current;
            if known.values.contains_key(name) {
                !reread && shown.is_none_or(|value| !is_news(value, name, seed_field, known))
            } else {
                shown.is_some() && !known.seeds.contains_key(name)
            }
        };
        if self.fields.iter().all(is_enough)
            && self
                .adopt(records, &owner, &event.fields, memory)
                .await?
                .is_none()
        {
            return Ok(None);
        }
        let Some(fields) = records.of_event(event, memory.fresh_read, memory).await? else {
            return Ok(None);
        };
        let fields = self
            .fields()
            .filter_map(|name| Some((name.to_owned(), field(&fields, name)?.clone())))
            .collect();
        let conflict = self.adopt(records, &owner, &fields, memory).await?;
        // The target has nothing of a clone that was never sent, so there is nothing to delete.
        Ok(conflict.filter(|_| event.change_type != ChangeType::Delete))
    }

    /// While a record was deleted, another may have taken its link, as in a merge. An undelete or a
    /// replay must not then write over that one.
    async fn give_up_taken_link(
        &self,
        records: &Records,
        owner: &Owner<'_>,
        memory: &mut RecordMemory<'_>,
    ) -> Result<(), Failure> {
        let linked_by = |(name, field): &(String, String)| {
            Some((field.clone(), memory.current.values.get(name)?.clone()))
        };
        let fields = self.fields.iter().filter_map(linked_by).collect();
        if self
            .rightful_owner(records, owner, &fields, memory)
            .await?
            .is_some()
        {
            memory.current.forget();
            memory.current.seeds.clear();
            memory.current.written.clear();
            memory.save().await?;
        }
        Ok(())
    }

    /// Each seed that is not empty, as its name, its field and its value.
    fn values_in<'a>(
        &'a self,
        fields: &'a Fields,
    ) -> impl Iterator<Item = (&'a String, &'a str, &'a Value)> {
        self.fields.iter().filter_map(|(name, seed_field)| {
            let value = field(fields, seed_field).filter(|value| !value.is_null())?;
            Some((name, seed_field.as_str(), value))
        })
    }

    /// Remembers the seeds in `fields` that are news, unless they are another record's.
    pub async fn adopt(
        &self,
        records: &Records,
        owner: &Owner<'_>,
        fields: &Fields,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Failure>, Failure> {
        let known = &memory.current;
        let mut news = Fields::new();
        for (name, seed_field, value) in self.values_in(fields) {
            let is_overridden =
                known.seeds.get(name) == Some(&Seed::Overridden) && !owner.is_corrected;
            if !is_overridden && is_news(value, name, seed_field, known) {
                news.insert(name.clone(), value.clone());
            }
        }
        if !news.is_empty()
            && let Some(other) = self.rightful_owner(records, owner, fields, memory).await?
        {
            return Ok(Some(self.conflict(&other)));
        }
        let known = &mut memory.current;
        if news.keys().any(|name| known.values.contains_key(name)) {
            // The other values were those of another record in the target.
            known
                .values
                .retain(|name, _| self.fields.iter().any(|(seeded, _)| seeded == name));
            known.link += 1;
        }
        known.values.extend(news);
        for (name, _, value) in self.values_in(fields) {
            known.seeds.insert(name.clone(), Seed::of(value));
        }
        Ok(None)
    }

    /// Of the records that have the same seeds, the one that the route has linked by them or,
    /// failing that, the oldest. `None` if that is the owner itself.
    async fn rightful_owner(
        &self,
        records: &Records,
        owner: &Owner<'_>,
        fields: &Fields,
        memory: &RecordMemory<'_>,
    ) -> Result<Option<String>, Failure> {
        let seeds = Vec::from_iter(self.values_in(fields));
        let Some(object) = owner.object.filter(|_| seeds.len() == self.fields.len()) else {
            return Ok(None);
        };
        let shard = memory.shard;
        let wanted = Vec::from_iter(seeds.iter().map(|(_, field, value)| (*field, *value)));
        let mut is_older = true;
        for row in records.holding(object, &wanted, &shard.lease).await? {
            if row.id == owner.id {
                is_older = false;
                continue;
            }
            let other = shard
                .journal
                .memory()
                .get(&self.route, &row.id)
                .await
                .map_err(store_failure)?;
            let is_linked = seeds.iter().all(|(name, _, value)| {
                other.values.get(*name).map(Seed::of) == Some(Seed::of(value))
            });
            // A record lets go of its link once the route has seen that it is deleted.
            if is_linked && other.expires.is_none()
                || other.values.is_empty() && is_older && !row.deleted
            {
                return Ok(Some(row.id));
            }
        }
        Ok(None)
    }

    fn conflict(&self, other: &str) -> Failure {
        let fields = Vec::from_iter(self.fields()).join(" and ");
        Failure::permanent(format!(
            "another record has the same {fields}, as a clone's original would; clear or correct it in Salesforce"
        ))
        .quoting(&format!("the other record is {other}"))
    }
}

/// Whether a seed field's value is neither what is remembered nor what the field is known to hold.
fn is_news(value: &Value, name: &str, seed_field: &str, known: &Memory) -> bool {
    let seed = Seed::of(value);
    let remembered = known.values.get(name);
    let is_known = match known.seeds.get(name) {
        Some(last) => *last == seed,
        None => remembered.is_some() && writeback::has_written(known, seed_field, value),
    };
    !value.is_null() && !is_known && remembered.map(Seed::of) != Some(seed)
}
