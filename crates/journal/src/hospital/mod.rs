//! Parked events and their cases.

mod census;
mod key;
mod shard;
mod stubs;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use handoff_core::hospital::{Case, Parked, key_hash};

pub use self::census::{CaseChange, Census, OpenCase};
pub use self::key::CaseKey;
pub use self::shard::{HospitalShard, Stock};
pub(crate) use self::stubs::{Stubs, stub_in_key};
use crate::installation::Installation;
use crate::names::{self, CASES, HOSPITAL, STATE};
use crate::nats::{Bucket, Entry, Stream};
use crate::{Connection, Names, Result, StreamState};

/// The last token of the subject of an owner's marker. See [`HospitalShard`].
pub(crate) const MARKER: &str = "owner";
/// After each batch of a scan the server counts the matches that are left, which is cheap for this.
const EVERY_SUBJECT: &str = ">";
/// In a larger count, a damaged message too many does not matter.
const MOST_RECOUNTED: u64 = 100;

/// Stands for the events that one route has parked under one key. For use in memory only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId(u64);

/// The hospital of all routes, as operators see it.
///
/// Parked events are in a stream, and an event's id is its sequence there. Cases are in a bucket,
/// and a case has the id of the event that failed. Only a shard's owner parks and removes events,
/// through a [`HospitalShard`]. An operator writes a request into a case, and the owner acts on it.
pub struct HospitalStore {
    installation: Arc<Installation>,
    stream: Stream,
    cases: Bucket,
}

impl HospitalStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            stream: installation.stream(HOSPITAL),
            cases: installation.bucket(CASES),
        }
    }

    /// How much the stream of parked events holds, and may hold.
    pub async fn usage(&self) -> Result<StreamState> {
        self.stream.state().await
    }

    /// The same for the cases.
    pub async fn case_usage(&self) -> Result<StreamState> {
        self.cases.stream.state().await
    }

    /// The open and closed cases of one route, or of all.
    pub async fn cases(&self, route: Option<&str>) -> Result<Vec<Case>> {
        let route = route.unwrap_or("*");
        self.cases.list(&format!("{route}.*.*")).await
    }

    /// Calls `visit` with each open and closed case in one shard or in all, and with its revision. For
    /// reports only, since a replica may answer.
    pub async fn each_case(
        &self,
        shard: Option<u32>,
        mut visit: impl FnMut(u64, Case),
    ) -> Result<()> {
        let filter = shard.map_or(EVERY_SUBJECT.to_owned(), |shard| {
            self.cases.subject(&format!("*.{shard}.*"))
        });
        let scan = self.cases.stream.scan(0, &filter, |message| {
            if let Some(case) = message.decode_entry()? {
                visit(message.sequence, case);
            }
            Ok(())
        });
        scan.await.map(drop)
    }

    pub async fn case(&self, id: u64) -> Result<Option<Case>> {
        self.cases.get(&format!("*.*.{id}")).await
    }

    /// This is cheaper than finding a case by its id.
    pub async fn case_at(&self, key: &CaseKey) -> Result<Option<Case>> {
        self.cases.get(&key.to_string()).await
    }

    /// Changes a case for an operator, and returns it as it then is, with its revision. `None` if
    /// it is gone.
    ///
    /// `change` gets the stored case, and returns the one to store, or `None` to leave it. It is
    /// called again if another program writes first. A closed case expires after `keep`.
    pub async fn mark_case(
        &self,
        key: &CaseKey,
        keep: Duration,
        mut change: impl FnMut(&Case) -> Option<Case>,
    ) -> Result<Option<(Case, u64)>> {
        let key = key.to_string();
        let stored = self.update_case(&key, keep, |case| change(case?)).await?;
        Ok(stored.value.map(|case| (case, stored.revision)))
    }

    /// The parked event with this id.
    pub async fn parked(&self, id: u64) -> Result<Option<Parked>> {
        let message = self.stream.at(id).await?;
        message.map(|message| message.decode()).transpose()
    }

    /// Whether a case's event is parked, or will be parked again if it has been lost.
    pub async fn has_event(&self, case: &CaseKey) -> Result<bool> {
        let stubs = Stubs::new(&self.installation, &case.route, case.shard);
        Ok(self.parked(case.id).await?.is_some() || stubs.get(case.id).await?.is_some())
    }

    /// The first `limit` events that are parked under a key, with their ids, in the order in which
    /// they were parked.
    pub async fn parked_with(
        &self,
        route: &str,
        shard: u32,
        sequence_key: &str,
        limit: usize,
    ) -> Result<Vec<(u64, Parked)>> {
        let subject = self.installation.names.parked(route, shard, sequence_key);
        let mut events = Vec::new();
        let mut last_id = 0;
        while events.len() < limit
            && let Some((id, parked)) = self.parked_after(last_id, &subject).await?
        {
            events.push((id, parked));
            last_id = id;
        }
        Ok(events)
    }

    /// Calls `visit` with each event that is parked in one shard or in all, and with its id and its
    /// route. For reports only, since a replica may answer.
    pub async fn each_parked(
        &self,
        shard: Option<u32>,
        mut visit: impl FnMut(u64, &str, Parked),
    ) -> Result<()> {
        let filter = shard.map_or(EVERY_SUBJECT.to_owned(), |_| {
            self.installation.names.hospital("*", shard, "*")
        });
        let scan = self.stream.scan(0, &filter, |message| {
            if !is_marker(&message.subject) {
                let route = names::hospital_route(&message.subject);
                visit(message.sequence, route, message.decode()?);
            }
            Ok(())
        });
        scan.await?;
        Ok(())
    }

    /// How many events are parked under each key. Keys with none are left out.
    pub async fn queue_lengths(&self) -> Result<HashMap<QueueId, u64>> {
        let filter = self.installation.names.whole_hospital();
        let counts = self.parked_counts(&filter).await?.into_iter();
        Ok(counts
            .map(|(subject, count)| (QueueId(key_hash(&subject)), count))
            .collect())
    }

    /// How many events are parked under a case's key, its own among them.
    pub async fn queue_length(&self, case: &Case) -> Result<u64> {
        let counts = self.parked_counts(&self.parked_subject(case)).await?;
        Ok(counts.values().sum())
    }

    pub fn queue_of(&self, case: &Case) -> QueueId {
        QueueId(key_hash(&self.parked_subject(case)))
    }

    /// How many events are parked on each matching subject.
    async fn parked_counts(&self, filter: &str) -> Result<BTreeMap<String, u64>> {
        let mut counts = self.stream.subjects(filter).await?;
        counts.retain(|subject, _| !is_marker(subject));
        if counts.is_empty() {
            return Ok(counts);
        }
        for subject in stubs::miscounted_subjects(&self.installation.bucket(STATE)).await? {
            if counts
                .get(&subject)
                .is_some_and(|count| *count <= MOST_RECOUNTED)
            {
                let count = self.count_by_reading(&subject).await?;
                counts.insert(subject, count);
            }
        }
        counts.retain(|_, count| *count > 0);
        Ok(counts)
    }

    async fn count_by_reading(&self, subject: &str) -> Result<u64> {
        let (mut count, mut last_id) = (0, 0);
        while let Some(message) = self.stream.first_after(last_id, subject).await? {
            (count, last_id) = (count + 1, message.sequence);
        }
        Ok(count)
    }

    /// How many events each route has parked. Routes with none are left out.
    pub(crate) async fn parked_by_route(&self) -> Result<BTreeMap<String, u64>> {
        let mut by_route = BTreeMap::new();
        let filter = self.installation.names.whole_hospital();
        for (subject, count) in self.parked_counts(&filter).await? {
            let route = names::hospital_route(&subject).to_owned();
            *by_route.entry(route).or_default() += count;
        }
        Ok(by_route)
    }

    /// The journal sequence of each event that a route has parked.
    pub async fn parked_sequences(&self, route: &str) -> Result<Vec<u64>> {
        let mut sequences = Vec::new();
        for shard in 0..self.installation.shards {
            let filter = self.installation.names.hospital(route, Some(shard), "*");
            let mut last_id = 0;
            while let Some((id, parked)) = self.parked_after(last_id, &filter).await? {
                sequences.push(parked.journal_sequence);
                last_id = id;
            }
        }
        Ok(sequences)
    }

    /// Whether a route has parked any event of this key.
    pub async fn holds_key(&self, route: &str, sequence_key: &str) -> Result<bool> {
        let shard = handoff_core::keys::shard(sequence_key, self.installation.shards);
        let subject = self.installation.names.parked(route, shard, sequence_key);
        Ok(self.stream.last(&subject).await?.is_some())
    }

    /// The subject that the events of a case's key are parked on.
    fn parked_subject(&self, case: &Case) -> String {
        let names = &self.installation.names;
        names.parked(&case.route, case.shard, &case.sequence_key)
    }

    /// The first matching event that was parked after the one with this id, and its own id.
    pub(crate) async fn parked_after(
        &self,
        mut id: u64,
        filter: &str,
    ) -> Result<Option<(u64, Parked)>> {
        while let Some(message) = self.stream.first_after(id, filter).await? {
            id = message.sequence;
            if !is_marker(&message.subject) {
                return Ok(Some((id, message.decode()?)));
            }
        }
        Ok(None)
    }

    /// Deletes a route's parked events and cases.
    pub(crate) async fn erase(&self, route: &str) -> Result<()> {
        stubs::erase(&self.installation.bucket(STATE), route).await?;
        // Once the markers are gone, nothing more can be parked.
        for last_token in [MARKER, "*"] {
            let filter = self.installation.names.hospital(route, None, last_token);
            self.stream.purge_present(&filter).await?;
        }
        self.cases.remove(&format!("{route}.>")).await
    }

    async fn update_case(
        &self,
        key: &str,
        keep: Duration,
        change: impl FnMut(Option<&Case>) -> Option<Case>,
    ) -> Result<Entry<Case>> {
        let ttl = |case: &Case| case.state.is_closed().then_some(keep);
        self.cases.update_with_ttl(key, ttl, change).await
    }
}

/// The highest id that any case or stub has.
pub(crate) async fn last_known_id(connection: &Connection, names: &Names) -> Result<Option<u64>> {
    let keys = Bucket::new(connection, names, CASES).keys("*.*.*").await?;
    let of_cases = keys
        .iter()
        .filter_map(|key| key.rsplit('.').next()?.parse::<u64>().ok());
    let of_stubs = stubs::last_id(&Bucket::new(connection, names, STATE)).await?;
    Ok(of_cases.chain(of_stubs).max())
}

fn case_key(route: &str, shard: u32, id: u64) -> String {
    format!("{route}.{shard}.{id}")
}

pub(crate) fn is_marker(subject: &str) -> bool {
    subject.ends_with(MARKER)
}
