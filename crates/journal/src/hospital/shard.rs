//! The hospital as a shard's owner writes it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::HeaderMap;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use handoff_core::hospital::{Case, Parked};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{HospitalStore, MARKER, Stubs, case_key, is_marker};
use crate::events::Blobs;
use crate::format::{encode, to_json};
use crate::nats::{FencedWrites, fenced_on};
use crate::{Error, Journal, Lease, Outage, Result};

const CONCURRENT_REQUESTS: usize = 32;

/// One route's parked events and cases in one shard, for that shard's owner.
///
/// The owner writes a marker message, and each event is parked on condition that this marker is
/// still the last. The next owner removes the marker before it reads what is parked. So an owner
/// that has been replaced cannot park an event that its successor would not see.
pub struct HospitalShard {
    journal: Journal,
    route: String,
    shard: u32,
    lease: Lease,
    /// The marker's sequence. The marker is written only when the first event is parked, so that a
    /// hospital which is full can still be taken over.
    marker: OnceCell<u64>,
    parks: FencedWrites,
    stubs: Stubs,
    /// The highest id that this owner knows of. A stream that has lost its end gives ids out again.
    last_id: AtomicU64,
    /// A lone server's id at the takeover.
    server_id: Option<String>,
}

/// Where the parked events and their stubs disagree.
pub struct Stock {
    /// The stubs of the events that the hospital has lost, oldest first, with their ids.
    pub lost: Vec<(u64, Parked)>,
    /// The ids of the parked events that have no stub.
    pub without_stub: BTreeSet<u64>,
}

impl HospitalShard {
    /// Fences off the previous owner. Nothing that it tries to park after this is stored.
    pub async fn take_over(
        journal: &Journal,
        route: &str,
        shard: u32,
        lease: &Lease,
    ) -> Result<Self> {
        let hospital = Self {
            journal: journal.clone(),
            route: route.to_owned(),
            shard,
            lease: lease.clone(),
            marker: OnceCell::new(),
            parks: FencedWrites::default(),
            stubs: Stubs::new(&journal.0.installation, route, shard),
            last_id: AtomicU64::new(0),
            server_id: journal.0.installation.connection.lone_server_id(),
        };
        let stream = &hospital.store().stream;
        if let Some(marker) = stream.last(&hospital.subject(MARKER)).await? {
            lease.check()?;
            stream.purge(&marker.subject, Some(marker.sequence)).await?;
        }
        Ok(hospital)
    }

    /// Call it once, before anything is parked, with the ids of all that is.
    pub async fn take_stock(&self, parked: &BTreeSet<u64>) -> Result<Stock> {
        if !parked.is_empty() {
            self.stubs.fence(&self.lease).await?;
        }
        let stubs = self.stubs.ids().await?;
        let lost: Vec<(u64, Parked)> = stream::iter(&stubs - parked)
            .map(|id| self.stub(id))
            .buffered(CONCURRENT_REQUESTS)
            .try_filter_map(future::ok)
            .try_collect()
            .await?;

        let last_lost = lost.last().map_or(0, |(id, _)| *id);
        // Uses up the lost events' ids, which their stubs and cases still have.
        if last_lost > 0 && self.store().usage().await?.last_sequence < last_lost {
            while self.write_marker().await? < last_lost {
                self.lease.check()?;
            }
        }
        let last_id = parked.last().copied().unwrap_or(0).max(last_lost);
        self.last_id.store(last_id, Ordering::Relaxed);
        let without_stub = parked - &stubs;
        Ok(Stock { lost, without_stub })
    }

    /// The journal sequence through which the stock's events may have been delivered already.
    ///
    /// The server records a removal later in its files than the message. If damage takes that record,
    /// the event or its stub is back at the server's next start. `None` if there has been no start.
    pub async fn may_be_delivered_through(&self) -> Result<Option<u64>> {
        let Some(now) = self.store().installation.connection.lone_server_id() else {
            return Ok(None);
        };
        if self.stubs.checked_on().await?.is_none_or(|it| it == now) {
            return Ok(None);
        }
        let consumer = self.journal.consumers().consumer(&self.route, self.shard);
        Ok(consumer.state().await?.map(|state| state.floor()))
    }

    /// Makes the stubs agree with the parked events, once the lost ones are parked again.
    pub async fn settle_stock(&self, stock: Stock) -> Result<()> {
        for (id, stub) in stock.lost {
            self.forget(id, &stub.envelope.sequence_key).await?;
        }
        stream::iter(stock.without_stub)
            .map(|id| self.write_stub(id))
            .buffer_unordered(CONCURRENT_REQUESTS)
            .try_for_each(future::ok)
            .await?;
        self.lease.check()?;
        match self.server_id.clone() {
            Some(server_id) => self.stubs.mark_checked(server_id).await,
            None => Ok(()),
        }
    }

    async fn stub(&self, id: u64) -> Result<Option<(u64, Parked)>> {
        Ok(self.stubs.get(id).await?.map(|stub| (id, stub)))
    }

    async fn write_stub(&self, id: u64) -> Result<()> {
        match self.parked(id).await? {
            Some(parked) => self.stubs.put(id, &parked, &self.lease).await,
            None => Ok(()),
        }
    }

    /// The event with this id, if this route has parked it in this shard.
    pub async fn parked(&self, id: u64) -> Result<Option<Parked>> {
        let message = self.store().stream.at(id).await?;
        let prefix = self.subject("");
        let own = message.filter(|it| it.subject.starts_with(&prefix) && !is_marker(&it.subject));
        own.map(|message| message.decode()).transpose()
    }

    /// Whether an event that is not parked should be.
    pub async fn is_lost(&self, id: u64) -> Result<bool> {
        Ok(self.stubs.get(id).await?.is_some())
    }

    /// How many events the server counts as parked.
    pub async fn count(&self) -> Result<u64> {
        let mut counts = self.store().stream.subjects(&self.subject("*")).await?;
        counts.retain(|subject, _| !is_marker(subject));
        Ok(counts.values().sum())
    }

    /// Stores a lost event's case under the id that the event has now, unless it has one there.
    pub async fn move_case(&self, case: Case, id: u64) -> Result<Case> {
        self.lease.check()?;
        let cases = &self.store().cases;
        let old_key = case_key(&self.route, self.shard, case.id);
        let moved = Case { id, ..case };
        let create = |stored: Option<&Case>| stored.is_none().then(|| moved.clone());
        let stored = cases
            .update(&case_key(&self.route, self.shard, id), create)
            .await?;
        cases.delete(&old_key).await?;
        stored.ok_or(Error::Conflict)
    }

    /// Deletes what is left of a lost event, once it is parked again or no longer needed.
    async fn forget(&self, id: u64, sequence_key: &str) -> Result<()> {
        self.lease.check()?;
        if self.store().stream.has_corrupt(id).await? {
            let names = &self.store().installation.names;
            let subject = names.parked(&self.route, self.shard, sequence_key);
            self.stubs.mark_miscounted(id, subject).await?;
        }
        self.stubs.delete(id).await
    }

    /// Parks an event, and returns its id. An envelope that is too large is shrunk in place.
    ///
    /// After [`Error::Unavailable`] the event may or may not be parked. To find out, take over
    /// again and read what is there.
    pub async fn park(&self, parked: &mut Parked) -> Result<u64> {
        self.lease.check()?;
        let marker = *self.marker.get_or_try_init(|| self.write_marker()).await?;
        // If the lease ended meanwhile, the marker may have been stored after the next takeover.
        self.lease.check()?;

        let installation = &self.store().installation;
        let reserved = to_json(&parked.setback)?.len();
        let blobs = Blobs::new(installation);
        blobs.fit(&mut parked.envelope, reserved).await?;

        let key = &parked.envelope.sequence_key;
        let subject = installation.names.parked(&self.route, self.shard, key);
        let headers = fenced_on(&self.subject(MARKER), marker);
        let stream = &self.store().stream;
        let last_id = self.last_id.load(Ordering::Relaxed);
        let write = stream.publish(subject, headers, encode(parked)?);
        let id = self.parks.send(write).await?.sequence;
        if id <= last_id {
            stream.remove(id).await?;
            return Err(Outage::Shrunk(stream.name.clone()).into());
        }
        self.last_id.fetch_max(id, Ordering::Relaxed);
        self.stubs.put(id, parked, &self.lease).await?;
        Ok(id)
    }

    /// Removes a parked event. It is no error if the event is already gone.
    pub async fn remove(&self, id: u64) -> Result<()> {
        self.lease.check()?;
        self.stubs.delete(id).await?;
        self.lease.check()?;
        self.store().stream.remove(id).await
    }

    /// Removes an erased event, with its case and its stub.
    pub async fn overwrite(&self, id: u64) -> Result<()> {
        self.lease.check()?;
        if self.case(id).await?.is_some() {
            let key = case_key(&self.route, self.shard, id);
            self.store().cases.delete(&key).await?;
        }
        // The id of an event that was lost may be another's by now.
        if self.parked(id).await?.is_some() {
            self.store().stream.overwrite(id).await?;
        }
        self.stubs.delete(id).await
    }

    /// The first event that was parked after the one with this id, and its own id.
    pub async fn parked_after(&self, id: u64) -> Result<Option<(u64, Parked)>> {
        self.store().parked_after(id, &self.subject("*")).await
    }

    /// The first case that was written after a revision, and its own revision. The case is `None`
    /// if that write deleted it.
    pub async fn case_after(&self, revision: u64) -> Result<Option<(u64, Option<Case>)>> {
        let cases = &self.store().cases;
        let filter = cases.subject(&format!("{}.{}.*", self.route, self.shard));
        let Some(message) = cases.stream.first_after(revision, &filter).await? else {
            return Ok(None);
        };
        Ok(Some((message.sequence, message.decode_entry()?)))
    }

    /// The revision of the last write to any route's cases.
    pub async fn newest_revision(&self) -> Result<u64> {
        self.store().revision().await
    }

    pub async fn case(&self, id: u64) -> Result<Option<Case>> {
        let key = case_key(&self.route, self.shard, id);
        self.store().cases.get(&key).await
    }

    /// Changes a case, starting from `fresh` if none is stored, and returns it as it then is. A
    /// closed case is never changed, and expires after `keep`. It is written again all the same: a
    /// crash can have kept its open version too, which would outlast it.
    pub async fn change_case(
        &self,
        fresh: &Case,
        keep: Duration,
        change: impl Fn(&mut Case),
    ) -> Result<Case> {
        let changed = |stored: Option<&Case>| {
            let mut case = stored.unwrap_or(fresh).clone();
            if !case.state.is_closed() {
                change(&mut case);
            }
            self.lease.is_held().then_some(case)
        };
        let key = case_key(&self.route, self.shard, fresh.id);
        let stored = self.store().update_case(&key, keep, changed).await?;
        self.lease.check()?;
        stored.value.ok_or(Error::Fenced)
    }

    async fn write_marker(&self) -> Result<u64> {
        let subject = self.subject(MARKER);
        let payload = encode(&json!({"tenure": self.lease.tenure()}))?;
        let stream = &self.store().stream;
        let stored = stream.publish(subject, HeaderMap::new(), payload).await?;
        Ok(stored.sequence)
    }

    fn subject(&self, last_token: &str) -> String {
        let names = &self.store().installation.names;
        names.hospital(&self.route, Some(self.shard), last_token)
    }

    fn store(&self) -> &HospitalStore {
        self.journal.hospital()
    }
}
