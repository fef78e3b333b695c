//! Reading the captured events.

mod blobs;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use handoff_core::Envelope;
use jiff::Timestamp;

pub(crate) use self::blobs::Blobs;
use crate::installation::Installation;
use crate::names::{self, JOURNAL};
use crate::nats::Stream;
use crate::{AuditStore, Error, Result, RouteRecord, StreamState};

const CONCURRENT_READS: usize = 16;
const EVERY_SUBJECT: &str = ">";

/// Reads the journal stream, and never changes it.
///
/// An event is known by its sequence in the stream. Not every sequence is an event: sources'
/// positions are stored between them, and retention purges old ones. Searches and counts may be
/// answered by a replica that is a little behind, so they are for reports only.
pub struct EventStore {
    installation: Arc<Installation>,
    stream: Stream,
    blobs: Blobs,
}

/// An event, with its sequence in the journal.
pub struct Journaled {
    pub sequence: u64,
    pub envelope: Envelope,
}

/// The first event of a route's backlog in one shard.
#[derive(Clone, Copy)]
pub(crate) struct NextEvent {
    pub sequence: u64,
    pub stored_at: Timestamp,
}

impl EventStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            stream: installation.stream(JOURNAL),
            blobs: Blobs::new(installation),
        }
    }

    /// How much the journal stream holds, and may hold.
    pub async fn usage(&self) -> Result<StreamState> {
        self.stream.state().await
    }

    /// The event at a sequence. `None` if that is a position, or has been purged.
    pub async fn get(&self, sequence: u64) -> Result<Option<Envelope>> {
        match self.stream.at(sequence).await? {
            Some(message) if names::is_event(&message.subject) => message.decode().map(Some),
            _ => Ok(None),
        }
    }

    /// The events in a range of sequences, without their fields' values.
    pub async fn headings(&self, sequences: RangeInclusive<u64>) -> Result<Vec<Journaled>> {
        stream::iter(sequences)
            .map(|sequence| self.heading(sequence))
            .buffered(CONCURRENT_READS)
            .try_filter_map(future::ok)
            .try_collect()
            .await
    }

    async fn heading(&self, sequence: u64) -> Result<Option<Journaled>> {
        let Some(mut envelope) = self.get(sequence).await? else {
            return Ok(None);
        };
        envelope.fields = Default::default();
        envelope.raw = None;
        Ok(Some(Journaled { sequence, envelope }))
    }

    /// Puts back the fields of an envelope that was too large for one message. It leaves any other
    /// envelope as it is.
    pub async fn restore_blob(&self, envelope: &mut Envelope) -> Result<()> {
        self.blobs.restore(envelope).await
    }

    /// The sequence of the oldest event, and when it was stored.
    pub async fn oldest(&self) -> Result<Option<(u64, Timestamp)>> {
        let filter = self.installation.names.all_events();
        let oldest = self.stream.first(&filter).await?;
        Ok(oldest.map(|event| (event.sequence, event.time)))
    }

    /// The sequence of the newest event, or 0 if there is none.
    pub async fn newest(&self) -> Result<u64> {
        let filter = self.installation.names.all_events();
        let newest = self.stream.last(&filter).await?;
        Ok(newest.map_or(0, |event| event.sequence))
    }

    /// The last sequence that was stored before a time, or `last` if that is lower.
    pub async fn stored_before(&self, time: Timestamp, last: u64) -> Result<u64> {
        let newer = self.stream.first_since(time, EVERY_SUBJECT).await?;
        Ok(newer.map_or(last, |newer| last.min(newer.sequence - 1)))
    }

    /// The sequence and the time from which the journal still has every event. `None` if nothing
    /// has ever been purged.
    pub async fn horizon(&self) -> Result<Option<(u64, Timestamp)>> {
        let usage = self.usage().await?;
        // An erasure leaves holes too, which no replay should miss.
        let audit = AuditStore::new(&self.installation);
        if usage.messages == usage.last_sequence
            || usage.first_sequence == 1 && audit.has_purged_nothing().await?
        {
            return Ok(None);
        }
        // Retention keeps each source's last position, even when it purges the events after it.
        // So where there are gaps, the first position does not show where the journal is complete.
        let has_gaps = usage.first_sequence + usage.messages <= usage.last_sequence;
        let filter = if has_gaps {
            self.installation.names.all_events()
        } else {
            EVERY_SUBJECT.to_owned()
        };
        let horizon = match self.stream.first(&filter).await? {
            Some(first) => (first.sequence, first.time),
            None => (usage.last_sequence + 1, Timestamp::now()),
        };
        Ok(Some(horizon))
    }

    /// Calls `visit` with each event whose JSON has one of the strings in `texts`, with its sequence
    /// and when it was stored. `None` for the shard or the source means all of them. `reached` is
    /// given each sequence that is read.
    pub async fn search(
        &self,
        shard: Option<u32>,
        source: Option<&str>,
        texts: &BTreeSet<String>,
        mut reached: impl FnMut(u64),
        mut visit: impl FnMut(u64, Timestamp, Envelope),
    ) -> Result<()> {
        let filter = match (shard, source) {
            // After every batch the server counts the matches that are left. That is cheap only
            // for the whole stream or for one shard.
            (None, None) => EVERY_SUBJECT.to_owned(),
            _ => self.installation.names.events(shard, source),
        };
        let quote = |text: &String| serde_json::Value::from(text.as_str()).to_string();
        let quoted = Vec::from_iter(texts.iter().map(quote));
        let scan = self.stream.scan(0, &filter, |message| {
            let json = str::from_utf8(&message.payload).unwrap_or_default();
            reached(message.sequence);
            if !quoted.iter().any(|text| json.contains(text)) {
                return Ok(());
            }
            match message.decode() {
                Ok(envelope) => visit(message.sequence, message.time, envelope),
                // A position, or a message that somebody else put here.
                Err(Error::Unreadable { .. }) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        });
        scan.await?;
        Ok(())
    }

    /// How many events of the route's sources a shard holds after a sequence.
    pub async fn count_for_route(
        &self,
        route: &RouteRecord,
        shard: u32,
        sequence: u64,
    ) -> Result<u64> {
        let mut count = 0;
        for filter in self.installation.names.route_events(shard, &route.sources) {
            count += self.stream.count(sequence, &filter).await?;
        }
        Ok(count)
    }

    /// How many of a source's events follow a sequence.
    pub async fn count_for_source(&self, source: &str, sequence: u64) -> Result<u64> {
        let filter = self.installation.names.source_events(source);
        self.stream.count(sequence, &filter).await
    }

    /// The journal's last sequence, which its leader has confirmed.
    pub(crate) async fn end(&self) -> Result<u64> {
        self.stream.end_of(EVERY_SUBJECT).await
    }

    /// Whether the route has an event in this part of a shard. Unlike a count, it asks the leader.
    pub async fn has_for_route(
        &self,
        route: &RouteRecord,
        shard: u32,
        after: u64,
        through: u64,
    ) -> Result<bool> {
        let next = self.next_for_route(route, shard, after).await?;
        Ok(next.is_some_and(|next| next.sequence <= through))
    }

    /// The route's first event in a shard after a sequence.
    pub(crate) async fn next_for_route(
        &self,
        route: &RouteRecord,
        shard: u32,
        sequence: u64,
    ) -> Result<Option<NextEvent>> {
        let mut candidates = Vec::new();
        for filter in self.installation.names.route_events(shard, &route.sources) {
            candidates.extend(self.stream.first_after(sequence, &filter).await?);
        }
        let first = candidates.iter().min_by_key(|event| event.sequence);
        Ok(first.map(|event| NextEvent {
            sequence: event.sequence,
            stored_at: event.time,
        }))
    }
}

/// The sequence through which a route needs nothing more from a shard, given its next event there.
///
/// `last` is the journal's last sequence, and must have been read first: finding no next event says
/// nothing about those that were stored afterwards.
pub(crate) fn done_through(next: Option<NextEvent>, last: u64) -> u64 {
    next.map_or(last, |next| last.min(next.sequence - 1))
}
