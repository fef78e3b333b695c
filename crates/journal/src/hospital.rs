//! Parked events and their cases: as the shard's owner writes them, and as operators read and mark them.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::HeaderMap;
use handoff_core::hospital::{Case, Parked};
use serde_json::json;

use crate::stream::{Message, encode, fenced_on, to_json};
use crate::{Bucket, Error, Journal, Lease, Result};

pub(crate) const MARKER: &str = "owner";

/// One route's share of the hospital in one shard, held by that shard's owner.
pub struct HospitalShard {
    journal: Journal,
    route: String,
    shard: u32,
    lease: Lease,
    /// Every park is fenced on this. It is written at the first, so that a full hospital can still be taken over.
    marker: tokio::sync::OnceCell<u64>,
}

impl HospitalShard {
    /// Removes the last owner's marker, after which nothing that it still tries to park is stored.
    pub async fn take_over(
        journal: &Journal,
        route: &str,
        shard: u32,
        lease: &Lease,
    ) -> Result<Self> {
        let taken = Self {
            journal: journal.clone(),
            route: route.to_owned(),
            shard,
            lease: lease.clone(),
            marker: Default::default(),
        };
        if let Some(marker) = journal.0.hospital.last(&taken.subject(MARKER)).await? {
            lease.check()?;
            journal
                .0
                .hospital
                .purge(&marker.subject, Some(marker.sequence))
                .await?;
        }
        Ok(taken)
    }

    /// Parks the event and gives its id. After `Unavailable` it may be parked or not: take over again to know.
    pub async fn park(&self, parked: &mut Parked) -> Result<u64> {
        let stream = &self.journal.0.hospital;
        let write_marker = || async {
            let marker = encode(&json!({"tenure": self.lease.tenure()}))?;
            stream
                .publish(self.subject(MARKER), HeaderMap::new(), marker)
                .await
                .map(|stored| stored.sequence)
        };
        self.lease.check()?;
        let marker = *self.marker.get_or_try_init(write_marker).await?;
        // A marker that was written late, by an owner that has been replaced, must not be used.
        self.lease.check()?;
        self.journal
            .events()
            .fit(&mut parked.envelope, to_json(&parked.setback)?.len())
            .await?;
        let subject =
            self.journal
                .0
                .names
                .parked(&self.route, self.shard, &parked.envelope.sequence_key);
        match stream
            .publish(
                subject,
                fenced_on(&self.subject(MARKER), marker),
                encode(parked)?,
            )
            .await
        {
            Err(Error::Conflict) => Err(Error::Fenced),
            stored => Ok(stored?.sequence),
        }
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        self.lease.check()?;
        self.journal.0.hospital.delete(id).await
    }

    /// The next event in parking order, with its id.
    pub async fn parked_after(&self, id: u64) -> Result<Option<(u64, Parked)>> {
        self.journal
            .hospital()
            .parked_after(id, &self.subject("*"))
            .await
    }

    /// The next case to have been written after a revision, with its own.
    pub async fn case_after(&self, revision: u64) -> Result<Option<(u64, Option<Case>)>> {
        let cases = &self.journal.0.cases;
        let filter = cases.subject(&format!("{}.{}.*", self.route, self.shard));
        let Some(message) = cases.stream.after(revision, &filter).await? else {
            return Ok(None);
        };
        Ok(Some((
            message.sequence,
            if message.is_empty() {
                None
            } else {
                Some(message.decode()?)
            },
        )))
    }

    /// The revision of the newest case of any route.
    pub async fn newest_revision(&self) -> Result<u64> {
        Ok(self.journal.0.cases.stream.state().await?.last_sequence)
    }

    pub async fn case(&self, id: u64) -> Result<Option<Case>> {
        self.journal
            .0
            .cases
            .get(&case_key(&self.route, self.shard, id))
            .await
    }

    /// Changes a case, starting from `fresh` if there is none. Once closed it is left alone, and expires after `keep`.
    pub async fn change_case(
        &self,
        fresh: &Case,
        keep: Duration,
        change: impl Fn(&mut Case),
    ) -> Result<Case> {
        let changed = |stored: Option<&Case>| {
            let mut case = Some(stored.unwrap_or(fresh).clone())
                .filter(|case| !case.state.is_closed() && self.lease.is_held())?;
            change(&mut case);
            Some(case)
        };
        let key = case_key(&self.route, self.shard, fresh.id);
        let case = self
            .journal
            .0
            .cases
            .update(&key, expiry(keep), changed)
            .await?;
        self.lease.check()?;
        case.ok_or(Error::Fenced)
    }

    fn subject(&self, last: &str) -> String {
        self.journal.0.names.hospital(&self.route, self.shard, last)
    }
}

impl crate::HospitalStore {
    /// Open and closed cases, of one route or all.
    pub async fn cases(&self, route: Option<&str>) -> Result<Vec<Case>> {
        self.0
            .cases
            .list(&format!("{}.*.*", route.unwrap_or("*")))
            .await
    }

    pub async fn case(&self, id: u64) -> Result<Option<Case>> {
        self.0.cases.get(&format!("*.*.{id}")).await
    }

    /// The case as it is now. Cheaper than finding it by id.
    pub async fn reread_case(&self, case: &Case) -> Result<Option<Case>> {
        self.0
            .cases
            .get(&case_key(&case.route, case.shard, case.id))
            .await
    }

    /// An operator's revision-checked write. `change` gives the case to store, or `None` to leave it.
    pub async fn mark_case(
        &self,
        case: &Case,
        keep: Duration,
        mut change: impl FnMut(&Case) -> Option<Case>,
    ) -> Result<Option<Case>> {
        self.0
            .cases
            .update(
                &case_key(&case.route, case.shard, case.id),
                expiry(keep),
                |stored| change(stored?),
            )
            .await
    }

    pub async fn parked(&self, id: u64) -> Result<Option<Parked>> {
        self.0
            .hospital
            .at(id)
            .await?
            .map(|message| self.read_parked(&message))
            .transpose()
    }

    /// Up to `limit` of the events parked under a case's key, its own included, with their ids, in parking order.
    pub async fn parked_with(&self, case: &Case, limit: usize) -> Result<Vec<(u64, Parked)>> {
        let (subject, mut events) = (self.parked_subject(case), Vec::<(u64, Parked)>::new());
        while events.len() < limit {
            match self
                .parked_after(events.last().map_or(0, |(id, _)| *id), &subject)
                .await?
            {
                Some(event) => events.push(event),
                None => break,
            }
        }
        Ok(events)
    }

    /// How many events are parked on each subject of the hospital.
    pub async fn parked_counts(&self) -> Result<BTreeMap<String, u64>> {
        let mut counts = self
            .0
            .hospital
            .subjects(&self.0.names.subjects("hospital"))
            .await?;
        counts.retain(|subject, _| !subject.ends_with(MARKER));
        Ok(counts)
    }

    /// The journal sequence of each event that a route has parked.
    pub async fn parked_sequences(&self, route: &str) -> Result<Vec<u64>> {
        let mut sequences = Vec::new();
        for shard in 0..self.shards() {
            let (filter, mut last) = (self.0.names.hospital(route, shard, "*"), 0);
            while let Some((id, parked)) = self.parked_after(last, &filter).await? {
                sequences.push(parked.journal_sequence);
                last = id;
            }
        }
        Ok(sequences)
    }

    pub fn parked_subject(&self, case: &Case) -> String {
        self.0
            .names
            .parked(&case.route, case.shard, &case.sequence_key)
    }

    pub(crate) async fn parked_after(
        &self,
        mut id: u64,
        filter: &str,
    ) -> Result<Option<(u64, Parked)>> {
        while let Some(message) = self.0.hospital.after(id, filter).await? {
            if !message.subject.ends_with(MARKER) {
                return Ok(Some((message.sequence, self.read_parked(&message)?)));
            }
            id = message.sequence;
        }
        Ok(None)
    }

    pub(crate) fn read_parked(&self, message: &Message) -> Result<Parked> {
        let parked: Parked = message.decode()?;
        Ok(if parked.journal_id == self.id() {
            parked
        } else {
            Parked {
                journal_sequence: 0,
                ..parked
            }
        })
    }
}

/// A new hospital stream must begin after this, since cases can outlive the last one.
pub(crate) async fn last_case_id(cases: &Bucket) -> Result<Option<u64>> {
    let keys = cases.keys("*.*.*").await?;
    Ok(keys
        .iter()
        .filter_map(|key| key.rsplit('.').next()?.parse::<u64>().ok())
        .max())
}

fn expiry(keep: Duration) -> impl Fn(&Case) -> Option<Duration> {
    move |case| case.state.is_closed().then_some(keep)
}

fn case_key(route: &str, shard: u32, id: u64) -> String {
    format!("{route}.{shard}.{id}")
}
