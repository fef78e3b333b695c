//! The hospital as a shard's owner writes it.

use std::time::Duration;

use async_nats::HeaderMap;
use handoff_core::hospital::{Case, Parked};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{HospitalStore, MARKER, case_key};
use crate::events::Blobs;
use crate::format::{encode, to_json};
use crate::nats::fenced_on;
use crate::{Error, Journal, Lease, Result};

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
        };
        let stream = &hospital.store().stream;
        if let Some(marker) = stream.last(&hospital.subject(MARKER)).await? {
            lease.check()?;
            stream.purge(&marker.subject, Some(marker.sequence)).await?;
        }
        Ok(hospital)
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
        match stream.publish(subject, headers, encode(parked)?).await {
            Ok(stored) => Ok(stored.sequence),
            Err(Error::Conflict) => Err(Error::Fenced),
            Err(error) => Err(error),
        }
    }

    /// Removes a parked event. It is no error if the event is already gone.
    pub async fn remove(&self, id: u64) -> Result<()> {
        self.lease.check()?;
        self.store().stream.remove(id).await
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
        self.store().cases.last_revision().await
    }

    pub async fn case(&self, id: u64) -> Result<Option<Case>> {
        let key = case_key(&self.route, self.shard, id);
        self.store().cases.get(&key).await
    }

    /// Changes a case, starting from `fresh` if none is stored, and returns it as it then is. A
    /// closed case is never changed, and expires after `keep`.
    pub async fn change_case(
        &self,
        fresh: &Case,
        keep: Duration,
        change: impl Fn(&mut Case),
    ) -> Result<Case> {
        let changed = |stored: Option<&Case>| {
            let mut case = stored.unwrap_or(fresh).clone();
            if case.state.is_closed() || !self.lease.is_held() {
                return None;
            }
            change(&mut case);
            Some(case)
        };
        let key = case_key(&self.route, self.shard, fresh.id);
        let case = self.store().update_case(&key, keep, changed).await?;
        self.lease.check()?;
        case.ok_or(Error::Fenced)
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
