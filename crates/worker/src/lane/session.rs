//! What a lane's two loops share: its part of the hospital, and the index of what is parked there.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{StreamExt, TryStreamExt, stream};
use handoff_core::config::HospitalPayload;
use handoff_core::erasure::Erasures;
use handoff_core::failure::{Class, FailedRequest};
use handoff_core::hospital::{Parked, ParkedIndex, Setback};
use handoff_core::{Envelope, Incomplete, keys};
use handoff_journal::{HospitalShard, Result};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Lane;
use super::notes::Notes;
use super::pacing::Pacing;
use super::restore::mend_hospital;
use super::retry_reporter::keep_trying;
use crate::holds::Holder;

const CONCURRENT_WRITES: usize = 32;

/// Lasts from one reading of the hospital until the lane stops, or an error leaves the index in doubt.
pub(super) struct Session<'a> {
    pub lane: &'a Lane,
    pub hospital: HospitalShard,
    pub notes: Notes<'a>,
    /// `handoff erase` restarts the lanes, so these stay current.
    pub erasures: Arc<Erasures>,
    pub opened: Instant,
    index: Arc<Mutex<ParkedIndex>>,
    pub holder: Arc<Holder>,
    /// By id, the requests of parked failures, until their cases are opened.
    failed_requests: Mutex<HashMap<u64, Box<FailedRequest>>>,
    /// Wakes the retry loop when something has been parked for it.
    pub index_changed: Notify,
    pub pacing: Pacing,
    /// Asks both loops to finish what they have in flight, and end.
    pub end: CancellationToken,
}

impl<'a> Session<'a> {
    /// Fences the last owner out of the hospital, and reads what it has left. Also gives the
    /// revision up to which the index knows the cases.
    pub async fn open(lane: &'a Lane) -> Result<(Self, u64)> {
        let shard = &lane.shard;
        let hospital =
            HospitalShard::take_over(&shard.journal, &lane.route.name, shard.number, &shard.lease)
                .await?;
        let erasures = shard.journal.erasures().current().await?;
        lane.route.pipeline.abandon_erased(&erasures);
        let end = lane.stop.child_token();
        let (notes, inherited) = Notes::load(lane, end.clone()).await?;
        let mut index = ParkedIndex::new(lane.route.settings.rules().policy, shard.journal.id());
        for hold in inherited.holds {
            index.add_hold(&hold, Timestamp::now());
        }
        let index = Arc::new(Mutex::new(index));
        let holder = Arc::new(Holder {
            index: index.clone(),
            store: notes.store.clone(),
            settle: notes.settle(),
            end: end.clone(),
        });
        let session = Self {
            lane,
            hospital,
            notes,
            erasures,
            opened: Instant::now(),
            index,
            holder,
            failed_requests: Mutex::default(),
            index_changed: Notify::new(),
            pacing: Pacing::default(),
            end,
        };
        let (revision, erased) = session.load().await?;
        Box::pin(mend_hospital(&session, erased)).await?;
        if inherited.has_died {
            session.doubt_parked().await?;
            session.notes.mark_idle().await?;
        }
        Ok((session, revision))
    }

    /// Call it once both loops have ended without an error.
    pub async fn close(&self) -> Result<()> {
        if self.notes.has_called() {
            self.notes.mark_idle().await?;
        }
        Ok(())
    }

    /// An owner that died may have been sending any parked event that was due.
    async fn doubt_parked(&self) -> Result<()> {
        let now = Timestamp::now();
        let sendable = self.index().sendable(now);
        let holds = stream::iter(sendable).map(|(key, event)| async move {
            self.notes.doubt(event);
            self.hold_key(&key, event, now).await
        });
        holds
            .buffer_unordered(CONCURRENT_WRITES)
            .try_collect()
            .await
    }

    /// An owner that died may have begun a call for this event, at any time until `since`.
    pub async fn doubt(&self, event: &Envelope, since: Timestamp) -> Result<()> {
        self.notes.doubt(keys::number(&event.event_key));
        self.hold(event, since).await
    }

    /// Keeps the key's later events back until a call for this event can no longer be running.
    pub async fn hold(&self, event: &Envelope, began: Timestamp) -> Result<()> {
        self.hold_key(&event.sequence_key, keys::number(&event.event_key), began)
            .await
    }

    async fn hold_key(&self, sequence_key: &str, event: u64, began: Timestamp) -> Result<()> {
        match self.holder.place(sequence_key, event, began) {
            Some(hold) => {
                keep_trying(self.lane, "notes", &self.end, || self.holder.store(&hold)).await
            }
            None => Ok(()),
        }
    }

    pub fn index(&self) -> MutexGuard<'_, ParkedIndex> {
        handoff_core::lock(&self.index)
    }

    /// Runs one of the two loops. If it fails, the other is asked to end.
    pub async fn end_on_error(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        work.await.inspect_err(|_| self.end.cancel())
    }

    /// Fills the index. Gives the revision up to which it knows the cases, and the erased events,
    /// which it leaves out.
    async fn load(&self) -> Result<(u64, BTreeMap<u64, Parked>)> {
        let newest_revision = self.hospital.newest_revision().await?;
        let mut erased = BTreeMap::new();
        let mut last_id = 0;
        while let Some((id, parked)) = self.hospital.parked_after(last_id).await? {
            if self.erasures.taints(&parked) {
                erased.insert(id, parked);
            } else {
                self.index().park(id, &parked);
            }
            last_id = id;
        }
        if last_id == 0 {
            // With nothing parked, no stored case matters.
            return Ok((newest_revision, erased));
        }
        Ok((self.read_cases(0).await?, erased))
    }

    /// Indexes every case that was written after `revision`, and gives the last one's revision.
    pub async fn read_cases(&self, mut revision: u64) -> Result<u64> {
        while let Some((next, case)) = self.hospital.case_after(revision).await? {
            if let Some(case) = case {
                self.index().observe(&case);
            }
            revision = next;
        }
        Ok(revision)
    }

    /// Stores an event in the hospital, without its values if the configuration says so.
    /// Gives its id.
    pub async fn park(&self, parked: &mut Parked) -> Result<u64> {
        if self.lane.route.config.hospital.payload == HospitalPayload::Ids {
            parked.envelope.shed_fields(Incomplete::Ids);
            parked.envelope.raw = None;
        }
        parked.after_erasure = self.erasures.of_event(&parked.envelope);
        let id = self.hospital.park(parked).await?;
        if let Some(Setback::Failed { failure, .. }) = &mut parked.setback {
            handoff_core::lock(&self.failed_requests)
                .extend(failure.request.take().map(|request| (id, request)));
        }
        self.index().park(id, parked);
        Ok(id)
    }

    /// Gives a parked event's setback its request again, if this session parked it.
    pub fn with_request(&self, id: u64, mut setback: Setback) -> Setback {
        if let Setback::Failed { failure, .. } = &mut setback {
            failure.request = handoff_core::lock(&self.failed_requests).remove(&id);
        }
        setback
    }

    /// Takes the target's words out of a setback, where the configuration keeps values out of NATS.
    pub fn redact(&self, source: &str, mut setback: Setback) -> Setback {
        if !self.lane.route.pipeline.keeps_answers(source) {
            setback.withhold_answer();
        }
        setback
    }
}

/// An outage normally opens no case. But if the target already has the event, only a case can
/// record that and keep it from being sent again. This gives the setback for such a case.
pub(super) fn needing_a_case(mut setback: Setback) -> Option<Setback> {
    let Setback::Failed {
        failure,
        progress: Some(_),
        ..
    } = &mut setback
    else {
        return None;
    };
    failure.class = Class::Retryable;
    Some(setback)
}
