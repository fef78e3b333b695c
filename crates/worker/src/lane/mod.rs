//! One route on one shard. Its flow takes events from the journal, and its rounds tend those in the hospital. The two
//! run side by side, so a slow retry never holds up a healthy key, and they meet only in the ward.

mod flow;
mod rounds;
mod tell;

use std::sync::{Arc, Mutex, MutexGuard};

use handoff_core::Incomplete;
use handoff_core::backoff::Backoff;
use handoff_core::config::HospitalPayload;
use handoff_core::hospital::{Parked, ParkedIndex, Setback};
use handoff_journal::{
    AckWatermark, Error, Health, HospitalShard, Journal, Lease, Result, RouteRecord,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::route::Route;

pub(crate) struct Lane {
    pub journal: Journal,
    pub route: Arc<Route>,
    pub record: RouteRecord,
    pub shard: u32,
    pub lease: Lease,
    pub finished: AckWatermark,
    pub health: Health,
    pub stop: CancellationToken,
}

/// A lane's work from one reading of the hospital until it stops, or no longer knows what the hospital holds.
struct Shift<'a> {
    lane: &'a Lane,
    hospital: HospitalShard,
    ward: Mutex<ParkedIndex>,
    ward_changed: Notify,
    /// Asks both halves to finish what they have in flight.
    end: CancellationToken,
}

/// One part of a lane, as it keeps trying something and tells the health why it must.
struct Patience<'a> {
    lane: &'a Lane,
    reporter: handoff_journal::Reporter,
    pace: Backoff,
    has_failed: bool,
}

impl Lane {
    pub async fn run(self) {
        let shifts = async {
            let mut patience = Patience::new(&self, "");
            while let Err(error) = self.shift(&mut patience).await {
                if !patience.wait_out(&error, &self.stop).await {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = self.lease.lost() => {}
            () = shifts => {}
        }
    }

    async fn shift(&self, patience: &mut Patience<'_>) -> Result<()> {
        let shift = Shift {
            lane: self,
            hospital: HospitalShard::take_over(
                &self.journal,
                &self.route.name,
                self.shard,
                &self.lease,
            )
            .await?,
            ward: Mutex::new(ParkedIndex::new(self.route.settings.rules().policy)),
            ward_changed: Notify::new(),
            end: self.stop.child_token(),
        };
        let Some(revision) = self
            .stop
            .run_until_cancelled(shift.load())
            .await
            .transpose()?
        else {
            return Ok(());
        };
        let inherited = shift.ward().newest();
        let (flow, rounds) = tokio::join!(
            shift.until_error(shift.flow(inherited, patience)),
            shift.until_error(shift.rounds(revision))
        );
        flow.and(rounds)
    }

    /// Drops from a setback what the configuration keeps out of NATS.
    fn discreet(&self, source: &str, mut setback: Setback) -> Setback {
        if !self.route.keeps_answers(source) {
            setback.withhold_answer();
        }
        setback
    }
}

impl Shift<'_> {
    fn ward(&self) -> MutexGuard<'_, ParkedIndex> {
        handoff_core::lock(&self.ward)
    }

    async fn until_error(&self, half: impl Future<Output = Result<()>>) -> Result<()> {
        half.await.inspect_err(|_| self.end.cancel())
    }

    /// Fills the ward, and gives the revision through which it knows the cases.
    async fn load(&self) -> Result<u64> {
        let newest = self.hospital.newest_revision().await?;
        let mut last = 0;
        while let Some((id, parked)) = self.hospital.parked_after(last).await? {
            self.ward().park(id, &parked);
            last = id;
        }
        if last == 0 {
            Ok(newest)
        } else {
            self.read_cases(0).await
        }
    }

    /// Takes note of every case written after a revision, and gives the last.
    async fn read_cases(&self, mut revision: u64) -> Result<u64> {
        while let Some((next, case)) = self.hospital.case_after(revision).await? {
            case.inspect(|case| self.ward().observe(case));
            revision = next;
        }
        Ok(revision)
    }

    async fn park(&self, parked: &mut Parked) -> Result<()> {
        if self.lane.route.config.hospital.payload == HospitalPayload::Ids {
            parked.envelope.shed_fields(Incomplete::Ids);
            parked.envelope.raw = None;
        }
        let id = self.hospital.park(parked).await?;
        self.ward().park(id, parked);
        Ok(())
    }
}

impl<'a> Patience<'a> {
    fn new(lane: &'a Lane, part: &str) -> Self {
        let component = handoff_journal::Component::lane(&lane.route.name, lane.shard);
        let reporter = lane.health.reporter(match part.strip_prefix(", ") {
            Some(part) => component.part(part),
            None => component,
        });
        Self {
            lane,
            reporter,
            pace: Backoff::default(),
            has_failed: false,
        }
    }

    /// Waits before another try. False if it is time to stop instead.
    async fn wait_out(&mut self, error: &Error, stop: &CancellationToken) -> bool {
        // The worker reports a lost connection once for all its lanes, and a single miss is routine in an election.
        if std::mem::replace(&mut self.has_failed, true)
            && self.lane.journal.connection().is_connected()
        {
            let advice = if matches!(error, Error::Full(_)) {
                "; close some cases, or raise hospital.max_bytes"
            } else {
                ""
            };
            self.reporter.raise(format!("{error}{advice}"));
        }
        stop.run_until_cancelled(tokio::time::sleep(self.pace.step()))
            .await
            .is_some()
    }

    fn succeeded(&mut self) {
        if std::mem::take(&mut self.has_failed) {
            self.reporter.clear();
            self.pace.reset();
        }
    }
}
