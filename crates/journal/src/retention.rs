//! Finding what every route has finished, and removing it.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::position::{OVERLAP, before};
use jiff::Timestamp;

use crate::consumers::Listing;
use crate::events::{Blobs, done_through};
use crate::installation::Installation;
use crate::names::JOURNAL;
use crate::nats::Stream;
use crate::{
    AuditStore, ConsumerStore, EventStore, HospitalStore, Result, RouteRecord, RouteStore,
    SourceStore, StreamState,
};

/// The only way in which events leave the journal. The server never drops any by itself.
///
/// The purges remove what they are told to. The caller must stay at or below
/// [`Survey::delivered`], or a route loses events, and must have [audited](AuditStore) that survey.
pub struct RetentionStore {
    installation: Arc<Installation>,
    journal: Stream,
    blobs: Blobs,
    events: EventStore,
    routes: RouteStore,
    consumers: ConsumerStore,
    hospital: HospitalStore,
    sources: SourceStore,
    audit: AuditStore,
}

/// How far the routes had got at one moment.
pub struct Survey {
    /// The journal stream's state, read before the routes'.
    pub usage: StreamState,
    /// Each route that is not removed, with the sequence through which it is done in each shard.
    pub routes: Vec<(RouteRecord, Vec<u64>)>,
}

/// Where a route still has events that it has not finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfinished {
    Backlog,
    Parked,
}

impl Survey {
    /// The sequence through which every route is done. With no routes, nothing has been delivered.
    pub fn delivered(&self) -> u64 {
        let floors = self.routes.iter().flat_map(|(_, floors)| floors);
        let lowest = floors.min().copied().unwrap_or(0);
        lowest.min(self.usage.last_sequence)
    }

    /// Roughly how full the journal is, from 0 to 1, counting only what some route still needs.
    pub fn undelivered_fill(&self) -> f64 {
        let usage = &self.usage;
        let undelivered = (usage.last_sequence - self.delivered()).min(usage.messages);
        usage.fill() * undelivered as f64 / usage.messages.max(1) as f64
    }
}

impl RetentionStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            journal: installation.stream(JOURNAL),
            blobs: Blobs::new(installation),
            events: EventStore::new(installation),
            routes: RouteStore::new(installation),
            consumers: ConsumerStore::new(installation),
            hospital: HospitalStore::new(installation),
            sources: SourceStore::new(installation),
            audit: AuditStore::new(installation),
        }
    }

    /// Finds how far every route has got. It never overstates that, since no replica is asked.
    pub async fn survey(&self) -> Result<Survey> {
        // First, because an idle consumer is done only with what was stored before it was asked.
        let usage = self.events.usage().await?;
        let records = self.routes.list_not_removed().await?;
        let newest = self.events.newest().await?;
        let mut consumers = self.consumers.listing().await?;
        let mut routes = Vec::new();
        for route in records {
            let floors = self
                .progress(&route, &mut consumers, usage.last_sequence, newest)
                .await?;
            routes.push((route, floors));
        }
        Ok(Survey { usage, routes })
    }

    /// For each shard, the sequence through which one route is done. `last` is the journal's last
    /// sequence, read before this call.
    pub async fn progress_of(&self, route: &RouteRecord, last: u64) -> Result<Vec<u64>> {
        let newest = self.events.newest().await?;
        let mut consumers = self.consumers.listing().await?;
        self.progress(route, &mut consumers, last, newest).await
    }

    /// For each shard, the sequence through which a route is done. Where the route has no consumer,
    /// that is the recorded floor. `newest` is the journal's newest event, read after `last`.
    async fn progress(
        &self,
        route: &RouteRecord,
        consumers: &mut Listing,
        last: u64,
        newest: u64,
    ) -> Result<Vec<u64>> {
        let mut floors = self.routes.floors(route).await?;
        for (shard, consumer) in consumers.take(route) {
            let Some(floor) = floors.get_mut(shard as usize) else {
                continue;
            };
            // A consumer counts its backlog in a replica, which may not have the newest events yet.
            let is_idle = *floor >= newest
                && consumer.backlog() == 0
                && self.consumers.has_current_sources(&consumer, route, shard);
            // The ack floor itself will not do: it can lie far behind the route's next event.
            let next = if is_idle {
                None
            } else {
                let ack_floor = consumer.floor();
                self.events.next_for_route(route, shard, ack_floor).await?
            };
            *floor = done_through(next, last);
        }
        Ok(floors)
    }

    /// Where the route has unfinished events up to this sequence, if it has any. Once those events
    /// have left the journal, they no longer count.
    pub async fn unfinished_through(
        &self,
        route: &RouteRecord,
        sequence: u64,
    ) -> Result<Option<Unfinished>> {
        let last = self.events.usage().await?.last_sequence;
        if self
            .events
            .oldest()
            .await?
            .is_none_or(|(oldest, _)| oldest > sequence)
        {
            return Ok(None);
        }
        // Read in the order in which an event moves, so that one which is moving is not missed.
        if self
            .progress_of(route, last)
            .await?
            .iter()
            .any(|done| *done < sequence)
        {
            return Ok(Some(Unfinished::Backlog));
        }
        let parked = self.hospital.parked_sequences(&route.name).await?;
        Ok(parked
            .iter()
            .any(|parked| *parked <= sequence)
            .then_some(Unfinished::Parked))
    }

    /// The name of a route that reads the source, and has yet to finish one of the source's events
    /// or has any events parked.
    pub async fn busy_route(&self, source: &str) -> Result<Option<String>> {
        // Read in the order in which an event moves, so that one which is moving is not missed.
        let filter = self.installation.names.source_events(source);
        let last_event = self.journal.last(&filter).await?;
        let survey = self.survey().await?;
        let parked = self.hospital.parked_by_route().await?;

        let last = last_event.map_or(0, |event| event.sequence);
        for (route, floors) in survey.routes {
            let reads_source = route.sources.iter().any(|name| name == source);
            let is_behind = floors.iter().any(|floor| *floor < last);
            if reads_source && (is_behind || parked.contains_key(&route.name)) {
                return Ok(Some(route.name));
            }
        }
        Ok(None)
    }

    /// Removes the events and positions up to and including a sequence, except each source's last
    /// position.
    pub async fn purge_events(&self, through: u64) -> Result<()> {
        let purge = async {
            let names = &self.installation.names;
            let events = names.all_events();
            let mut removed = self.journal.purge_counting(&events, Some(through)).await?;
            for source in self.sources.names().await? {
                let subject = names.position(&source);
                if let Some(last) = self.journal.last(&subject).await? {
                    let through = through.min(last.sequence - 1);
                    removed += self.journal.purge_counting(&subject, Some(through)).await?;
                }
            }
            Ok(removed)
        };
        self.audit.account_for(through, purge).await
    }

    /// Removes the oversize envelopes that neither the journal nor the hospital refers to any more.
    pub async fn expire_blobs(&self, now: Timestamp) -> Result<()> {
        // A blob is stored after its event is received. So one that is older than the receipt of
        // every event in the journal belongs to none of them. The overlap allows for clock skew.
        let oldest_receipt = self.oldest_receipt(now).await?;
        let cutoff = before(oldest_receipt, OVERLAP);
        let mut unused = self.blobs.stored_before(cutoff).await?;

        let filter = self.installation.names.whole_hospital();
        let mut last_id = 0;
        while !unused.is_empty()
            && let Some((id, parked)) = self.hospital.parked_after(last_id, &filter).await?
        {
            unused.retain(|blob| parked.envelope.blob.as_ref() != Some(&blob.name));
            last_id = id;
        }
        for blob in &unused {
            self.blobs.remove(blob).await?;
        }
        Ok(())
    }

    /// When the oldest event in the journal was received, or `now` if there is none. Only each
    /// source's first event is read, since a source's events are journaled in the order received.
    async fn oldest_receipt(&self, now: Timestamp) -> Result<Timestamp> {
        let mut oldest = now;
        for source in self.sources.names().await? {
            let filter = self.installation.names.source_events(&source);
            if let Some(first) = self.journal.first(&filter).await? {
                let envelope: Envelope = first.decode()?;
                oldest = oldest.min(envelope.received_at);
            }
        }
        Ok(oldest)
    }
}
