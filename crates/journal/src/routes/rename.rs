//! Copying all that a route has stored to another name.

use std::collections::BTreeMap;

use async_nats::HeaderMap;
use futures_util::future::try_join_all;
use handoff_core::hospital::Case;
use serde_json::json;

use super::{RouteStore, key};
use crate::format::encode;
use crate::hospital::{MARKER, is_marker, stub_in_key};
use crate::names::{CASES, HOSPITAL};
use crate::nats::{Message, fenced_on};
use crate::{CaseKey, Error, LossStore, MirrorStore, Result, RouteRecord};

/// Each parked event's id, and the id of its copy.
type NewIds = BTreeMap<u64, u64>;

impl RouteStore {
    /// Makes a route named `name` that goes on where `old` is, which workers must have stopped.
    /// Its record is written last, so a copy that is cut short counts for nothing. Gives the new
    /// id of each case that has one.
    pub async fn copy(&self, old: &RouteRecord, name: &str) -> Result<BTreeMap<u64, u64>> {
        let mut new = RouteRecord {
            name: name.to_owned(),
            renaming_to: None,
            ..old.clone()
        };
        new.former_names.push(old.name.clone());
        let cleared = self.clear_name(old, name).await?.ok_or(Error::Conflict)?;
        new.generation = cleared + 1;

        let last = self.events.end().await?;
        let standings = self.standings(old, last).await?;
        let floors = standings.iter().map(|shard| shard.done_through);
        self.floors.put(&new, floors.collect()).await?;
        let shards = 0..self.installation.shards;
        let parked = shards.map(|shard| self.copy_parked(&old.name, name, shard));
        let mut ids = NewIds::from_iter(try_join_all(parked).await?.into_iter().flatten());
        self.copy_memory(&old.name, name, &ids).await?;
        self.copy_cases(&old.name, name, &mut ids).await?;
        LossStore::new(&self.installation).readdress(name).await?;
        MirrorStore::new(&self.installation)
            .copy_report(&old.name, name)
            .await?;

        let record = |stored: Option<&RouteRecord>| {
            let is_still_clear = stored.is_some_and(|it| it.removed && it.generation == cleared);
            is_still_clear.then(|| new.clone())
        };
        match self.state.update(&key(name), record).await? {
            Some(stored) if stored.id == old.id && !stored.removed => Ok(ids),
            _ => Err(Error::Conflict),
        }
    }

    /// Deletes all that is stored under a name that `route` is to get, unless a route has it. It
    /// first writes a removed record there, so that an earlier copy's record can no longer land.
    /// Gives that record's generation.
    pub async fn clear_name(&self, route: &RouteRecord, name: &str) -> Result<Option<u64>> {
        let fenced = |stored: Option<&RouteRecord>| match stored {
            Some(stored) => stored.removed.then(|| RouteRecord {
                generation: stored.generation + 1,
                ..stored.clone()
            }),
            None => Some(RouteRecord {
                name: name.to_owned(),
                removed: true,
                renaming_to: None,
                ..route.clone()
            }),
        };
        let stored = self.state.update(&key(name), fenced).await?;
        let Some(removed) = stored.filter(|stored| stored.removed) else {
            return Ok(None);
        };
        self.erase(name).await?;
        Ok(Some(removed.generation))
    }

    /// The copies are fenced on a marker, as an owner's events are, so that none lands after the
    /// next attempt has cleared the name.
    async fn copy_parked(&self, old: &str, new: &str, shard: u32) -> Result<NewIds> {
        let hospital = self.installation.stream(HOSPITAL);
        let subject = |route, key: &str| self.installation.names.hospital(route, Some(shard), key);
        let mut ids = NewIds::new();
        let mut id = 0;
        let mut marker = None;
        while let Some(parked) = hospital.first_after(id, &subject(old, "*")).await? {
            id = parked.sequence;
            if let Some((_, key)) = parked.subject.rsplit_once('.')
                && !is_marker(key)
            {
                let marker = match marker {
                    Some(marker) => marker,
                    None => {
                        let payload = encode(&json!({}))?;
                        let stored =
                            hospital.publish(subject(new, MARKER), HeaderMap::new(), payload);
                        *marker.insert(stored.await?.sequence)
                    }
                };
                let fence = fenced_on(&subject(new, MARKER), marker);
                let copy = hospital.publish(subject(new, key), fence, parked.payload);
                ids.insert(id, copy.await?.sequence);
            }
        }
        Ok(ids)
    }

    /// The next owner writes the stubs of the copies. The stub of an event that the hospital has lost
    /// is kept, so that the event is restored.
    async fn copy_memory(&self, old: &str, new: &str, ids: &NewIds) -> Result<()> {
        let state = &self.state;
        let prefix = format!("memory.{old}.");
        let is_wanted = |entry: &Message| {
            let key = state.key_of(entry);
            key.strip_prefix(&prefix).is_some_and(|rest| {
                !rest.starts_with("parked.")
                    || stub_in_key(key).is_some_and(|(_, id)| !ids.contains_key(&id))
            })
        };
        let copy = async |entry: Message| {
            let key = format!("memory.{new}.{}", &state.key_of(&entry)[prefix.len()..]);
            state.copy_over(&key, &entry).await
        };
        state.for_each_current_entry(is_wanted, copy).await
    }

    /// Leaves in `ids` only those of cases.
    async fn copy_cases(&self, old: &str, new: &str, ids: &mut NewIds) -> Result<()> {
        let cases = self.installation.bucket(CASES);
        let prefix = format!("{old}.");
        let is_wanted = |entry: &Message| cases.key_of(entry).starts_with(&prefix);
        let copy = async |mut entry: Message| {
            let mut case: Case = entry.decode()?;
            case.id = ids.get(&case.id).copied().unwrap_or(case.id);
            case.route = new.to_owned();
            entry.payload = encode(&case)?;
            cases
                .copy_over(&CaseKey::of(&case).to_string(), &entry)
                .await
        };
        cases.for_each_current_entry(is_wanted, copy).await?;
        let keys = cases.keys(&format!("{prefix}>")).await?;
        let keys = keys.iter().filter_map(|key| CaseKey::in_subject(key));
        *ids = keys
            .filter_map(|key| Some((key.id, *ids.get(&key.id)?)))
            .collect();
        Ok(())
    }
}
