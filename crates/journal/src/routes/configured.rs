//! Bringing the routes' records into line with the configuration.

use std::collections::BTreeMap;

use handoff_core::config::{Config, Route, Start};
use handoff_core::keys;
use handoff_core::position::Position;
use handoff_core::timing::scaled;
use jiff::Timestamp;

use super::{RouteStore, key};
use crate::route_record::FilterRecord;
use crate::{Error, LEASE, Result, RouteRecord, SourceStore};

impl RouteStore {
    /// Records new routes and new sources of known routes. Every edge and worker does this when it
    /// starts, so several may be doing it at once.
    pub(crate) async fn record_all(&self, config: &Config) -> Result<()> {
        let journal_id = &self.installation.journal_id;
        let records = self.list().await?;
        self.refuse_renamed_sources(config, &records).await?;
        for record in &records {
            if record.journal_id != *journal_id {
                self.change(&record.name, |record| record.move_to_journal(journal_id))
                    .await?;
            }
        }
        for (name, route) in config.enabled_routes() {
            let stored = self.get(name).await?;
            let is_arriving =
                |it: &RouteRecord| !it.removed && it.renaming_to.as_deref() == Some(name);
            // The file is from after a rename, or from before one. Under this name the route would begin afresh.
            if records.iter().any(is_arriving) || self.has_moved(stored.as_ref()).await? {
                continue;
            }
            let record = self
                .record(name, route, stored.map(|it| it.generation))
                .await?;
            self.consumers.create_at_start(&record).await?;
        }
        self.note_filters(config, &Self::filter_hashes(config))
            .await?;
        self.drop_sources(config).await
    }

    /// By route. They depend on files, which may change while a program runs.
    pub fn filter_hashes(config: &Config) -> BTreeMap<String, String> {
        let routes = config.enabled_routes();
        let hashes = routes.filter_map(|(name, route)| {
            Some((
                name.to_string(),
                route.filter_hash(std::fs::read_to_string)?,
            ))
        });
        hashes.collect()
    }

    /// Records where in the journal a route's filter has changed, once every running program has
    /// this configuration. Workers need not restart the route for that, so its generation stays.
    pub async fn note_filters(
        &self,
        config: &Config,
        hashes: &BTreeMap<String, String>,
    ) -> Result<()> {
        for record in self.list().await? {
            let recorded = record.filter.as_ref().map(|filter| &filter.hash);
            let Some(hash) = hashes
                .get(&record.name)
                .filter(|hash| recorded != Some(hash))
            else {
                continue;
            };
            let after = match recorded {
                None => 0,
                Some(_) if !self.members.all_have_config(&config.hash).await? => continue,
                Some(_) => self.events.usage().await?.last_sequence,
            };
            let noted_after = match &record.filter {
                Some(filter) => filter.noted_after,
                None => {
                    let consumers = self.consumers.list(&record).await?;
                    consumers.values().map(|it| it.floor()).max().unwrap_or(0)
                }
            };
            let noted = |stored: Option<&RouteRecord>| {
                let mut stored = stored
                    .filter(|stored| stored.filter == record.filter)?
                    .clone();
                let hash = hash.clone();
                stored.filter = Some(FilterRecord {
                    hash,
                    after,
                    noted_after,
                });
                Some(stored)
            };
            self.state.update(&key(&record.name), noted).await?;
        }
        Ok(())
    }

    /// A source's position and backlog are stored under its name, so under another name it would
    /// start afresh, and its routes would drop what they have not delivered.
    async fn refuse_renamed_sources(&self, config: &Config, records: &[RouteRecord]) -> Result<()> {
        let sources = SourceStore::new(&self.installation);
        let read = records.iter().filter(|record| !record.removed);
        for old in read.flat_map(|record| &record.sources) {
            if config.sources.contains_key(old.as_str()) {
                continue;
            }
            let Some((position, _)) = sources.position::<Position>(old).await? else {
                continue;
            };
            for (new, source) in &config.sources {
                if source.origin.to_string() == position.topic
                    && sources.position::<Position>(new).await?.is_none()
                {
                    let why = format!(
                        "source {new} reads what {old} did, and a new name would lose the position \
                         and the undelivered events; call it {old} again or, to start afresh, \
                         keep {old} in the file with enabled: false"
                    );
                    return Err(source.error(why).into());
                }
            }
        }
        Ok(())
    }

    /// Takes from each route the sources that the configuration no longer gives it.
    ///
    /// It does so only once every running program has this configuration. During a rollout nothing
    /// says which one is the newer, and events that a route passes over never come again.
    pub async fn drop_sources(&self, config: &Config) -> Result<()> {
        let mut records = self.list_not_removed().await?;
        records.retain(|record| !has_just_gained_a_source(record));
        for (name, route) in config.enabled_routes() {
            let Some(record) = records.iter().find(|record| record.name == **name) else {
                continue;
            };
            let is_configured = |source: &String| route.sources().any(|listed| listed == source);
            if record.sources.iter().all(is_configured) {
                continue;
            }
            if self.members.all_have_config(&config.hash).await? {
                self.change(name, |record| record.sources.retain(is_configured))
                    .await?;
            }
        }
        Ok(())
    }

    /// Whether the record is that of a route which goes on under another name. It follows the records one
    /// by one, since a listing can miss a route that is being renamed.
    async fn has_moved(&self, record: Option<&RouteRecord>) -> Result<bool> {
        let Some(mut record) = record.filter(|it| it.removed).cloned() else {
            return Ok(false);
        };
        while record.removed
            && let Some(name) = &record.renaming_to
        {
            let is_later = |next: &RouteRecord| {
                next.id == record.id && next.former_names.len() > record.former_names.len()
            };
            match self.get(name).await?.filter(is_later) {
                Some(next) => record = next,
                None => break,
            }
        }
        Ok(!record.removed)
    }

    /// Makes a route's record, or adds sources to the one that it has. `generation` is that of the record
    /// as it was last read.
    async fn record(
        &self,
        name: &str,
        route: &Route,
        generation: Option<u64>,
    ) -> Result<RouteRecord> {
        let is_recorded = generation.is_some();
        let last_sequence = self.events.usage().await?.last_sequence;
        // If the state bucket has been lost, the route's consumers still have its id and its place.
        let surviving_id = if is_recorded {
            None
        } else {
            self.consumers.placed_for(name).await?
        };
        let new = self.new_record(name, route, last_sequence);
        let updated = |stored: Option<&RouteRecord>| match stored {
            // It has been removed just now, perhaps by a rename.
            Some(removed) if removed.removed && Some(removed.generation) != generation => None,
            Some(removed) if removed.removed => Some(RouteRecord {
                generation: removed.generation + 1,
                ..new.clone()
            }),
            Some(stored) => stored.with_sources(&new.sources, last_sequence),
            // The record was lost just now. The caller must start again, and ask the consumers.
            None if is_recorded => None,
            None => Some(self.first_record(new.clone(), surviving_id.as_deref())),
        };
        let record = self.state.update(&key(name), updated).await?;
        record.filter(|it| !it.removed).ok_or(Error::Conflict)
    }

    /// The record of a route that is added now, and starts where its configuration says.
    fn new_record(&self, name: &str, route: &Route, last_sequence: u64) -> RouteRecord {
        let reads_all = route.start() == Start::Earliest;
        RouteRecord {
            name: name.to_owned(),
            id: keys::random_id(),
            since: Timestamp::now(),
            start: if reads_all { 0 } else { last_sequence },
            journal_id: self.installation.journal_id.clone(),
            sources: route.sources().map(str::to_owned).collect(),
            backfill: route.start() == Start::Backfill,
            joined: BTreeMap::new(),
            widened: None,
            filter: None,
            paused: false,
            replaying: false,
            removed: false,
            former_names: Vec::new(),
            renaming_to: None,
            generation: 0,
        }
    }

    /// A route with no record is not always new: it may be as old as the journal, or its record may
    /// have been lost. Then it must not skip the events that are already there.
    fn first_record(&self, mut record: RouteRecord, surviving_id: Option<&str>) -> RouteRecord {
        if self.installation.first_routes.contains(&record.name) {
            record.start = 0;
        }
        if let Some(id) = surviving_id {
            record.id = id.to_owned();
            record.start = 0;
        }
        record
    }
}

/// A program adds its sources before it is listed as running. So for a moment, a source can belong
/// to a configuration that no listed program has.
fn has_just_gained_a_source(record: &RouteRecord) -> bool {
    let is_recent = |time: Timestamp| time + scaled(LEASE) >= Timestamp::now();
    record.widened.is_some_and(is_recent)
}
