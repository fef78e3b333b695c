//! Reads one object's records in few API calls.
//!
//! Before each call, the journal's last sequence is noted. What the call returns is newer than every
//! event up to there, so it is kept for a while, and serves those events on every route.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::failure::Failure;
use handoff_core::timing::scaled;
use handoff_core::usage::API_RESERVE_FROM;
use handoff_core::{ChangeType, Envelope, lock};
use handoff_journal::Journal;
use handoff_salesforce::{Current, Org, Selection};
use jiff::Timestamp;
use moka::future::Cache;
use tokio::time::{Instant, sleep_until};

use super::store_failure;
use crate::batch::{BatchLimits, Batcher};
use crate::shard::OwnedShard;

/// API calls are rationed, so a short wait for other shards is worth it.
const BATCH: BatchLimits = BatchLimits {
    size: 2000,
    linger: Duration::from_millis(10),
    more_lingers: 0,
    calls: 1,
};
/// Past `api_share`, an object is read this seldom.
const THRIFTY_EVERY: Duration = Duration::from_secs(10);
/// Past `api_share`, a call also reads the records of this many of the journal's next entries.
const READ_AHEAD: u64 = 2000;
const KEPT_FOR: Duration = Duration::from_secs(60);
const KEPT_BYTES: u64 = 64 << 20;
/// What a field takes in memory, beside its name and its text.
const FIELD_BYTES: usize = 128;

/// Which reads will do.
#[derive(Clone, Copy)]
pub struct Need {
    pub begun_after: Instant,
    pub newer_than: Option<Journaled>,
}

/// When an event was journaled. Its time counts too, since a journal that is restored or rebuilt uses
/// sequences again.
#[derive(Clone, Copy)]
pub struct Journaled {
    pub sequence: u64,
    pub received_at: Timestamp,
}

impl Need {
    /// No read that has begun already.
    pub fn fresh() -> Self {
        Self {
            begun_after: Instant::now(),
            newer_than: None,
        }
    }

    fn is_met_by(&self, read: &Read) -> bool {
        let is_newer =
            |event: Journaled| event.sequence <= read.through && event.received_at <= read.began_at;
        self.begun_after < read.began && self.newer_than.is_none_or(is_newer)
    }
}

/// The latest reads of all objects, by source and record id.
#[derive(Clone)]
pub struct Recent(Cache<(String, String), Read>);

#[derive(Clone)]
struct Read {
    state: Arc<Current>,
    began: Instant,
    /// The same moment by the calendar, to compare with other programs' times.
    began_at: Timestamp,
    /// The journal's last sequence when it began.
    through: u64,
    schema_generation: u64,
}

/// The reads of one source's object.
pub struct ObjectReads {
    reader: Arc<Reader>,
    calls: Batcher<Wanted, Result<Arc<Current>, Failure>>,
    /// The reconciles and the field names for which the object has been described afresh.
    described_for: tokio::sync::Mutex<HashSet<String>>,
}

struct Reader {
    org: Org,
    source: String,
    entity: String,
    selection: Selection,
    api_share: u8,
    recent: Recent,
    /// Rises when the object may have new fields, which earlier reads lack.
    schema_generation: AtomicU64,
    last_call: Mutex<Option<Instant>>,
}

struct Wanted {
    id: String,
    need: Need,
    journal: Journal,
}

impl Recent {
    pub fn new() -> Self {
        let bytes = |_: &(String, String), read: &Read| {
            let mut bytes = FIELD_BYTES * 2;
            if let Current::Found(row) = &*read.state {
                for (name, value) in &row.fields {
                    bytes += FIELD_BYTES + name.len() + value.as_str().map_or(0, str::len);
                }
            }
            bytes.try_into().unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(KEPT_BYTES).weigher(bytes);
        let cache = cache.eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(cache.time_to_live(KEPT_FOR).build())
    }
}

impl ObjectReads {
    pub fn new(config: &Config, org: &Org, recent: &Recent, source: &str, entity: &str) -> Self {
        let reader = Arc::new(Reader {
            org: org.clone(),
            source: source.to_owned(),
            entity: entity.to_owned(),
            selection: Selection::for_routes(config, source, entity),
            api_share: config.api_share(),
            recent: recent.clone(),
            schema_generation: AtomicU64::new(0),
            last_call: Mutex::default(),
        });
        let caller = reader.clone();
        let calls = Batcher::spawn(BATCH, move |wanted| caller.clone().answer(wanted));
        Self {
            reader,
            calls,
            described_for: Default::default(),
        }
    }

    pub async fn read(
        &self,
        id: &str,
        need: Need,
        shard: &OwnedShard,
    ) -> Result<Arc<Current>, Failure> {
        if let Some(state) = self.reader.recall(id, need).await {
            return Ok(state);
        }
        let last_call = *lock(&self.reader.last_call);
        if let Some(last_call) = last_call.filter(|_| self.reader.is_thrifty()) {
            sleep_until(last_call + scaled(THRIFTY_EVERY)).await;
        }
        let wanted = Wanted {
            id: id.to_owned(),
            need,
            journal: shard.journal.clone(),
        };
        self.calls.submit(wanted, &shard.lease).await?
    }

    /// Describes the object afresh for a reconcile's first row, and for a change to a field that the
    /// description lacks. A read would otherwise leave a new field out.
    pub async fn follow_schema(&self, envelope: &Envelope) -> Result<(), Failure> {
        /// Runs come and go for ever. Forgetting them costs one more call.
        const MOST_REMEMBERED: usize = 1000;
        let Reader { org, entity, .. } = &*self.reader;
        let mut described_for = self.described_for.lock().await;
        let describe = org.describe(entity).await?;
        let unknown = envelope
            .changed
            .iter()
            .filter(|name| describe.field(name).is_none());
        let run = (envelope.reason.is_some() && envelope.change_type == ChangeType::Refresh)
            .then_some(&envelope.correlation_id);
        let news = Vec::from_iter(
            unknown
                .chain(run)
                .filter(|it| !described_for.contains(*it))
                .cloned(),
        );
        if news.is_empty() {
            return Ok(());
        }
        org.describe_afresh(entity).await?;
        self.reader.schema_generation.fetch_add(1, Relaxed);
        if described_for.len() > MOST_REMEMBERED {
            described_for.clear();
        }
        described_for.extend(news);
        Ok(())
    }
}

impl Reader {
    fn key(&self, id: &str) -> (String, String) {
        (self.source.clone(), id.to_owned())
    }

    /// Once the reserve is reached no call is made, so there is nothing to save.
    fn is_thrifty(&self) -> bool {
        self.org.is_past(self.api_share) && !self.org.is_past(API_RESERVE_FROM)
    }

    async fn recall(&self, id: &str, need: Need) -> Option<Arc<Current>> {
        let read = self.recent.0.get(&self.key(id)).await?;
        (need.is_met_by(&read) && read.schema_generation == self.schema_generation.load(Relaxed))
            .then_some(read.state)
    }

    /// One result for each, in order. The call before may have read some of them meanwhile.
    async fn answer(self: Arc<Self>, wanted: Vec<Wanted>) -> Vec<Result<Arc<Current>, Failure>> {
        let mut recalled = Vec::new();
        let mut unread = Vec::new();
        for record in &wanted {
            let state = self.recall(&record.id, record.need).await;
            if state.is_none() {
                unread.push(record);
            }
            recalled.push(state);
        }
        let states = self.call(&unread).await;
        let result = |(record, recalled): (&Wanted, Option<_>)| match (recalled, &states) {
            (Some(state), _) => Ok(state),
            (None, Ok(states)) => Ok(states
                .get(&record.id)
                .cloned()
                .unwrap_or(Current::Unreadable.into())),
            (None, Err(failure)) => Err(failure.clone()),
        };
        wanted.iter().zip(recalled).map(result).collect()
    }

    async fn call(&self, wanted: &[&Wanted]) -> Result<HashMap<String, Arc<Current>>, Failure> {
        let mut states = HashMap::new();
        let Some(Wanted { journal, .. }) = wanted.first() else {
            return Ok(states);
        };
        let through = journal
            .events()
            .usage()
            .await
            .map_err(store_failure)?
            .last_sequence;
        let mut ids = BTreeSet::from_iter(wanted.iter().map(|record| record.id.clone()));
        if self.is_thrifty() {
            ids.extend(self.upcoming(wanted, journal, through).await?);
        }
        let ids = Vec::from_iter(ids);
        let (began, began_at) = (Instant::now(), Timestamp::now());
        let schema_generation = self.schema_generation.load(Relaxed);
        *lock(&self.last_call) = Some(began);
        let found = self
            .org
            .retrieve(&self.entity, &ids, &self.selection)
            .await?;
        for (id, state) in ids.into_iter().zip(found) {
            let state = Arc::new(state);
            if *state != Current::Unreadable {
                let read = Read {
                    state: state.clone(),
                    began,
                    began_at,
                    through,
                    schema_generation,
                };
                self.recent.0.insert(self.key(&id), read).await;
            }
            states.insert(id, state);
        }
        Ok(states)
    }

    /// The records of the object's events that follow the wanted ones in the journal.
    async fn upcoming(
        &self,
        wanted: &[&Wanted],
        journal: &Journal,
        last: u64,
    ) -> Result<Vec<String>, Failure> {
        let events = wanted.iter().filter_map(|record| record.need.newer_than);
        let sequences = events.map(|event| event.sequence);
        let Some(first) = sequences.min() else {
            return Ok(Vec::new());
        };
        let events = journal
            .events()
            .headings(first..=last.min(first + READ_AHEAD - 1))
            .await;
        let events = events
            .map_err(store_failure)?
            .into_iter()
            .map(|event| event.envelope);
        let own = events.filter(|it| {
            it.source == self.source
                && it.entity == self.entity
                && it.change_type != ChangeType::Delete
        });
        Ok(own.filter_map(|envelope| envelope.record_id).collect())
    }
}
