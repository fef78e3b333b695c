//! Retention: records how far the routes are, audits the journal, and purges the events that all
//! routes are done with.

mod archive;
mod damage;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use handoff_core::config::{Config, ConfigError, Name};
use handoff_core::lock;
use handoff_core::position::{OVERLAP, before};
use handoff_journal::{AuditMark, Component, Health, Journal, Survey};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::source::Source;
use archive::Archive;
use damage::DamageReporter;

/// When the journal is fuller than this, delivered events are purged without waiting for
/// `journal.retention`.
pub const CROWDED: f64 = 0.8;
const MEASURE_EVERY: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_mins(5);
/// The server stores nothing while it purges, so it gets a little at a time.
const PURGE_STEP: u64 = 10_000;

/// Purges the journal of events that are delivered and old, after archiving them if asked to.
pub struct Janitor {
    retention: SignedDuration,
    archive: Option<Archive>,
    damage: DamageReporter,
    last_audit: Mutex<Option<AuditMark>>,
}

/// Why a sweep stopped. What it had not purged stays in the journal.
#[derive(Debug, thiserror::Error)]
pub enum SweepError {
    #[error(transparent)]
    Journal(#[from] handoff_journal::Error),
    #[error(
        "nothing is purged, since journal.archive ({}) is not writable: {cause}",
        directory.display()
    )]
    Archive {
        directory: PathBuf,
        #[source]
        cause: std::io::Error,
    },
}

/// When the janitor's slower jobs are next due.
struct Due {
    survey: Instant,
    sweep: Instant,
}

impl Janitor {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let archive = match &config.journal.archive {
            Some(setting) => Some(Archive {
                directory: setting.path()?,
            }),
            None => None,
        };
        let retention = SignedDuration::try_from(config.journal.retention.0);
        Ok(Self {
            retention: retention.unwrap_or(SignedDuration::MAX),
            archive,
            damage: DamageReporter::new(config),
            last_audit: Mutex::default(),
        })
    }

    pub(crate) fn with_sources(mut self, sources: Vec<(Name, Arc<dyn Source>)>) -> Self {
        self.damage.sources = sources;
        self
    }

    /// Runs until it is dropped, and keeps `fill` up to date with how full the journal is.
    pub(crate) async fn run(&self, journal: &Journal, health: &Health, fill: watch::Sender<f64>) {
        let reporter = health.reporter(Component::program("retention"));
        let mut due = Due {
            survey: Instant::now(),
            sweep: Instant::now(),
        };
        loop {
            match self.tick(journal, health, &fill, &mut due).await {
                Ok(()) => reporter.clear(),
                Err(error) => reporter.raise(error),
            }
            sleep(MEASURE_EVERY).await;
        }
    }

    async fn tick(
        &self,
        journal: &Journal,
        health: &Health,
        fill: &watch::Sender<f64>,
        due: &mut Due,
    ) -> Result<(), SweepError> {
        let usage = journal.events().usage().await?;
        let measured = usage.fill();
        let is_audit_urgent = *lock(&self.last_audit) != Some(journal.audit().mark(&usage));
        fill.send_replace(measured);
        let now = Instant::now();
        if measured > CROWDED || now >= due.sweep {
            self.sweep_reporting(journal, health, Timestamp::now())
                .await?;
            due.survey = now + SURVEY_EVERY;
            due.sweep = now + SWEEP_EVERY;
        } else if now >= due.survey || is_audit_urgent {
            let survey = self.survey(journal, health).await?;
            // Idle sources still store positions. A floor that has passed only those is not stored.
            record_floors(journal, &survey, journal.events().newest().await?).await?;
            due.survey = now + SURVEY_EVERY;
        }
        Ok(())
    }

    /// Finds how far the routes are, and reports what the journal has lost.
    async fn survey(&self, journal: &Journal, health: &Health) -> Result<Survey, SweepError> {
        let survey = journal.retention().survey().await?;
        let previous = *lock(&self.last_audit);
        let audit = journal.audit().examine(&survey, previous).await?;
        for hole in &audit.holes {
            self.damage.report(hole, journal, health).await?;
        }
        let mark = audit.mark;
        journal.audit().conclude(audit).await?;
        *lock(&self.last_audit) = Some(mark);
        Ok(survey)
    }

    /// Purges what may go at the time `now`.
    pub async fn sweep(&self, journal: &Journal, now: Timestamp) -> Result<(), SweepError> {
        self.sweep_reporting(journal, &Health::default(), now).await
    }

    async fn sweep_reporting(
        &self,
        journal: &Journal,
        health: &Health,
        now: Timestamp,
    ) -> Result<(), SweepError> {
        let survey = self.survey(journal, health).await?;
        record_floors(journal, &survey, u64::MAX).await?;
        let is_crowded = survey.usage.fill() > CROWDED;
        // The newest events always stay. A server that restarts forgets the ids of purged events,
        // and would no longer recognise their repeats.
        let age = if is_crowded {
            OVERLAP
        } else {
            self.retention.max(OVERLAP)
        };
        let cutoff = before(now, age);
        let mut through = journal
            .events()
            .stored_before(cutoff, survey.delivered())
            .await?;
        while let Some((first, stored)) = journal.events().oldest().await?
            && first <= through
        {
            let last = through.min(first + PURGE_STEP - 1);
            if let Some(archive) = &self.archive {
                let events = journal.events().headings(first..=last).await?;
                let written = archive.write(journal.id(), stored, &events, &survey).await;
                written.map_err(|cause| SweepError::Archive {
                    directory: archive.directory.clone(),
                    cause,
                })?;
            }
            // A replay or a new route may have come to need these since the sweep began.
            let delivered = journal.retention().survey().await?.delivered();
            through = through.min(delivered);
            let last = last.min(through);
            journal.retention().purge_events(last).await?;
        }
        // Only positions are left to go.
        journal.retention().purge_events(through).await?;
        // A blob is written before the message that refers to it. In a full journal, that message
        // may still be waiting for room.
        if !is_crowded {
            journal.retention().expire_blobs(now).await?;
            journal.audit().tidy().await?;
        }
        Ok(())
    }
}

/// Stores how far each route has got in each shard, unless its floors have only risen, and had
/// reached `far_enough` before.
async fn record_floors(
    journal: &Journal,
    survey: &Survey,
    far_enough: u64,
) -> Result<(), SweepError> {
    let is_as_good = |(old, new): (&u64, &u64)| old == new || (far_enough..*new).contains(old);
    let routes = journal.routes();
    for (route, floors) in &survey.routes {
        let recorded = routes.floors(route).await?;
        if !recorded.iter().zip(floors).all(is_as_good) {
            routes.record_floors(route, floors.clone()).await?;
        }
    }
    Ok(())
}
