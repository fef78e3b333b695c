//! What every route is done with, and removing it.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::jetstream::object_store::ObjectInfo;
use base64::prelude::{BASE64_URL_SAFE, Engine};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use handoff_core::Envelope;
use handoff_core::position::{OVERLAP, before};
use jiff::Timestamp;
use serde_json::json;

use crate::stream::Stream;
use crate::{ConsumerState, Error, Result, RouteRecord, StreamState};

const CONCURRENT_READS: usize = 16;
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

/// How far the routes have got, at one moment.
pub struct Survey {
    pub usage: StreamState,
    /// Each recorded route, with the sequence through which each of its shards is done.
    pub routes: Vec<(RouteRecord, Vec<u64>)>,
}

pub struct Journaled {
    pub sequence: u64,
    pub envelope: Envelope,
}

impl Survey {
    /// The sequence through which every route is done. With no routes, nothing has been delivered.
    pub fn delivered(&self) -> u64 {
        let floors = self.routes.iter().flat_map(|(_, floors)| floors);
        floors
            .min()
            .map_or(0, |floor| self.usage.last_sequence.min(*floor))
    }

    /// Roughly the part of the journal's limit that is taken by what some route still needs.
    pub fn undelivered_fill(&self) -> f64 {
        let held = (self.usage.last_sequence - self.delivered()).min(self.usage.messages);
        self.usage.fill() * held as f64 / self.usage.messages.max(1) as f64
    }
}

impl crate::RetentionStore {
    pub async fn survey(&self) -> Result<Survey> {
        // First, because an idle consumer vouches only for what was stored before it was asked.
        let usage = self.events().usage().await?;
        let mut routes = Vec::new();
        for route in self
            .routes()
            .list()
            .await?
            .into_iter()
            .filter(|route| !route.removed)
        {
            let mut floors = self.routes().floors(&route).await?;
            for (shard, consumer) in self.consumers().list(&route).await? {
                if let Some(floor) = floors.get_mut(shard as usize) {
                    *floor = self
                        .done_through(&route, shard, &consumer, usage.last_sequence)
                        .await?;
                }
            }
            routes.push((route, floors));
        }
        Ok(Survey { usage, routes })
    }

    /// An ack floor can lie far behind the next event that its consumer wants.
    pub(crate) async fn done_through(
        &self,
        route: &RouteRecord,
        shard: u32,
        consumer: &ConsumerState,
        last: u64,
    ) -> Result<u64> {
        let is_idle =
            consumer.backlog() == 0 && self.consumers().is_current(consumer, route, shard);
        let next = if is_idle {
            None
        } else {
            self.events()
                .next_wanted(route, shard, consumer.floor())
                .await?
        };
        Ok(next.map_or(last, |(sequence, _)| last.min(sequence - 1)))
    }

    /// A route that has yet to finish an event of the source, or that has events parked.
    pub async fn busy_route(&self, source: &str) -> Result<Option<String>> {
        let last = self
            .0
            .journal
            .last(&self.0.names.source(source))
            .await?
            .map_or(0, |event| event.sequence);
        // In this order, which is the order in which an event moves.
        let (survey, parked) = (self.survey().await?, self.hospital().parked_counts().await?);
        let mut readers = survey
            .routes
            .into_iter()
            .filter(|(route, _)| route.sources.iter().any(|name| name == source));
        let busy = readers.find(|(route, floors)| {
            let has_parked = parked
                .keys()
                .any(|subject| subject.split('.').nth(2) == Some(&route.name));
            has_parked || floors.iter().any(|floor| *floor < last)
        });
        Ok(busy.map(|(route, _)| route.name))
    }

    pub async fn purge_events(&self, through: u64) -> Result<()> {
        self.0
            .journal
            .purge(&self.0.names.subjects("journal"), Some(through))
            .await
    }

    /// Each source's last position stays, however old.
    pub async fn purge_positions(&self, through: u64) -> Result<()> {
        for source in self.positioned_sources().await? {
            let subject = self.0.names.position(&source);
            if let Some(last) = self.0.journal.last(&subject).await? {
                self.0
                    .journal
                    .purge(&subject, Some(through.min(last.sequence - 1)))
                    .await?;
            }
        }
        Ok(())
    }

    /// Removes the stored envelopes that neither the journal nor the hospital refers to any more.
    pub async fn expire_blobs(&self, now: Timestamp) -> Result<()> {
        // An envelope is stored after it is received, and a source's events are journaled in the order received.
        let mut horizon = now;
        for source in self.positioned_sources().await? {
            if let Some(oldest) = self
                .0
                .journal
                .after(0, &self.0.names.source(&source))
                .await?
            {
                horizon = horizon.min(oldest.decode::<Envelope>()?.received_at);
            }
        }
        let horizon = before(horizon, OVERLAP).as_second();
        let store = self.events().blobs().await?;
        let listing = async {
            let objects = store.list().await.map_err(Error::unavailable)?;
            objects
                .try_collect::<Vec<ObjectInfo>>()
                .await
                .map_err(Error::unavailable)
        };
        let mut old = tokio::time::timeout(LISTING_TIMEOUT, listing)
            .await
            .map_err(Error::unavailable)??;
        old.retain(|object| {
            object
                .modified
                .is_some_and(|modified| modified.unix_timestamp() < horizon)
        });

        let (hospital, mut after) = (self.0.names.subjects("hospital"), 0);
        while !old.is_empty()
            && let Some((id, parked)) = self.hospital().parked_after(after, &hospital).await?
        {
            old.retain(|object| parked.envelope.blob.as_ref() != Some(&object.name));
            after = id;
        }
        // The client's own delete would leave a marker for every object, for ever.
        let bucket = self.0.names.store("blobs");
        let objects = Stream {
            connection: self.0.connection.clone(),
            name: format!("OBJ_{bucket}"),
        };
        for object in old {
            objects
                .purge(&format!("$O.{bucket}.C.{}", object.nuid), None)
                .await?;
            objects
                .purge(
                    &format!("$O.{bucket}.M.{}", BASE64_URL_SAFE.encode(&object.name)),
                    None,
                )
                .await?;
        }
        Ok(())
    }

    /// Every source that has ever written, whether or not the file still has it.
    pub(crate) async fn positioned_sources(&self) -> Result<Vec<String>> {
        let subjects = self
            .0
            .journal
            .subjects(&self.0.names.subjects("position"))
            .await?;
        Ok(subjects
            .keys()
            .filter_map(|subject| subject.rsplit('.').next())
            .map(str::to_owned)
            .collect())
    }
}

impl crate::EventStore {
    /// The sequence of the route's first event in a shard after `floor`, and when it was stored.
    pub(crate) async fn next_wanted(
        &self,
        route: &RouteRecord,
        shard: u32,
        floor: u64,
    ) -> Result<Option<(u64, Timestamp)>> {
        let mut firsts = Vec::new();
        for source in &route.sources {
            firsts.extend(
                self.0
                    .journal
                    .after(floor, &self.0.names.events(shard, source))
                    .await?,
            );
        }
        Ok(firsts
            .iter()
            .map(|event| (event.sequence, event.time))
            .min())
    }

    /// The last sequence that was stored before a time, at most `last`.
    pub async fn stored_before(&self, time: Timestamp, last: u64) -> Result<u64> {
        let newer = self
            .0
            .journal
            .get(json!({"start_time": time, "next_by_subj": ">"}))
            .await?;
        Ok(newer.map_or(last, |newer| last.min(newer.sequence - 1)))
    }

    /// The sequence of the oldest event, and when it was stored.
    pub async fn oldest(&self) -> Result<Option<(u64, Timestamp)>> {
        let oldest = self
            .0
            .journal
            .after(0, &self.0.names.subjects("journal"))
            .await?;
        Ok(oldest.map(|event| (event.sequence, event.time)))
    }

    /// The events in a range, without their values.
    pub async fn headings(&self, sequences: RangeInclusive<u64>) -> Result<Vec<Journaled>> {
        let reads = stream::iter(sequences).map(|sequence| async move {
            let message = self.0.journal.at(sequence).await?;
            let event =
                message.filter(|message| message.subject.split('.').nth(1) == Some("journal"));
            let Some(envelope) = event.map(|event| event.decode::<Envelope>()).transpose()? else {
                return Ok(None);
            };
            Ok(Some(Journaled {
                sequence,
                envelope: Envelope {
                    fields: Default::default(),
                    raw: None,
                    ..envelope
                },
            }))
        });
        reads
            .buffered(CONCURRENT_READS)
            .try_filter_map(future::ok)
            .try_collect()
            .await
    }
}
