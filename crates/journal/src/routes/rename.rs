//! Copying all that a route has stored to another name.

use std::collections::BTreeMap;

use async_nats::HeaderMap;
use futures_util::future::try_join_all;
use handoff_core::hospital::Case;

use super::{RouteStore, key};
use crate::format::encode;
use crate::hospital::{is_marker, stub_in_key};
use crate::names::{CASES, HOSPITAL};
use crate::nats::Message;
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
        self.erase(name).await?;

        let last = self.events.usage().await?.last_sequence;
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

        let record = |stored: Option<&RouteRecord>| match stored {
            Some(stored) if !stored.removed => None,
            _ => Some(RouteRecord {
                generation: stored.map_or(0, |stored| stored.generation) + 1,
                ..new.clone()
            }),
        };
        match self.state.update(&key(name), record).await? {
            Some(stored) if stored.id == old.id => Ok(ids),
            _ => Err(Error::Conflict),
        }
    }

    async fn copy_parked(&self, old: &str, new: &str, shard: u32) -> Result<NewIds> {
        let hospital = self.installation.stream(HOSPITAL);
        let subject = |route, key: &str| self.installation.names.hospital(route, Some(shard), key);
        let mut ids = NewIds::new();
        let mut id = 0;
        while let Some(parked) = hospital.first_after(id, &subject(old, "*")).await? {
            id = parked.sequence;
            if let Some((_, key)) = parked.subject.rsplit_once('.')
                && !is_marker(key)
            {
                let copy = hospital.publish(subject(new, key), HeaderMap::new(), parked.payload);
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
            state.copy(&key, &entry, HeaderMap::new()).await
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
                .copy(&CaseKey::of(&case).to_string(), &entry, HeaderMap::new())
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
