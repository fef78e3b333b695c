//! Reading and changing a lane's parked events and cases, in NATS and in its index together.

use std::time::Duration;

use handoff_core::hospital::{Case, Decision, Note, Parked, Resolution};
use handoff_journal::{Error, Result};
use jiff::Timestamp;

use super::retry_reporter::keep_trying;
use super::session::Session;

/// How long the closed case of a task that simply succeeded stays. It has nothing to audit.
const KEEP_UNEVENTFUL: Duration = Duration::from_secs(60);

/// Each step is repeated until it works or the session ends.
#[derive(Clone, Copy)]
pub(super) struct ParkedEvents<'a>(pub &'a Session<'a>);

/// All that is stored of one parked event.
pub(super) struct Stored {
    pub parked: Parked,
    /// A blank one, if the event has no case.
    pub case: Case,
    pub note: Note,
}

impl ParkedEvents<'_> {
    /// An event that was removed is taken out of the index. One that is lost ends the session, and
    /// the next parks it again.
    pub async fn read(self, id: u64) -> Result<Option<Stored>> {
        let Session {
            lane,
            hospital,
            notes,
            ..
        } = self.0;
        let read_both = || async { tokio::try_join!(hospital.parked(id), hospital.case(id)) };
        let (Some(parked), case) = self.keep_trying(read_both).await? else {
            if self.keep_trying(|| hospital.is_lost(id)).await? {
                return Err(Error::Missing(format!("parked event {id}")));
            }
            self.0.index().remove(id);
            return Ok(None);
        };
        let note = notes.get(&parked.envelope.event_key).await?;
        let case = case.unwrap_or_else(|| {
            let target = lane.route.settings.to.kind();
            let mut case = Case::new(
                id,
                &lane.route.name,
                lane.shard.number,
                target,
                &parked,
                Timestamp::now(),
            );
            // A replayed event starts from what was decided about it before.
            if let Some(Decision::Replace(replacement)) = &note.decision {
                case.replacement = Some(replacement.clone());
            }
            case
        });
        Ok(Some(Stored { parked, case, note }))
    }

    /// Ends the session if the hospital has fewer events than the index. Only the retry loop may
    /// call it, since nothing must be removed meanwhile.
    pub async fn check_count(self) -> Result<()> {
        let expected = self.0.index().ids().len() as u64;
        if expected > 0
            && self
                .0
                .hospital
                .count()
                .await
                .is_ok_and(|count| count < expected)
        {
            return Err(Error::Missing("a parked event".to_owned()));
        }
        Ok(())
    }

    /// Stores what a replay is to do with the event.
    pub async fn decide(
        self,
        sequence: u64,
        event_key: &str,
        mut note: Note,
        decision: Decision,
    ) -> Result<()> {
        if note.decision.as_ref() == Some(&decision) {
            return Ok(());
        }
        note.decision = Some(decision);
        self.0.notes.put(sequence, event_key, &note).await
    }

    pub async fn resolve(self, case: &Case, resolution: Resolution) -> Result<()> {
        if !case.history.is_empty() {
            tracing::info!(
                route = case.route,
                correlationId = case.correlation_id,
                "case {} is resolved: {resolution}",
                case.id
            );
        }
        self.change(case, |case| case.resolve(resolution, Timestamp::now()))
            .await?;
        Ok(())
    }

    /// Changes the stored case, or stores `case` with the change if there is none.
    pub async fn change(self, case: &Case, change: impl Fn(&mut Case)) -> Result<Case> {
        let Session { lane, hospital, .. } = self.0;
        let is_uneventful = case.history.is_empty() && case.request.is_none();
        let keep = if is_uneventful {
            KEEP_UNEVENTFUL
        } else {
            lane.route.config.hospital.keep_closed.0
        };
        let case = self
            .keep_trying(|| hospital.change_case(case, keep, &change))
            .await?;
        self.0.index().observe(&case);
        Ok(case)
    }

    pub async fn remove(self, id: u64) -> Result<()> {
        self.keep_trying(|| self.0.hospital.remove(id)).await?;
        self.0.index().remove(id);
        Ok(())
    }

    pub async fn keep_trying<T, F: Future<Output = Result<T>>>(
        self,
        step: impl Fn() -> F,
    ) -> Result<T> {
        keep_trying(self.0.lane, "cases", &self.0.end, step).await
    }
}
