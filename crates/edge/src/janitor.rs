//! Retention: records how far the routes are, and purges what all of them are done with.

use std::time::Duration;

use handoff_core::config::{Config, ConfigError};
use handoff_core::position::{OVERLAP, before};
use handoff_journal::{Error, Health, Journal, Survey};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::archive::Archive;

/// Above this fill, delivered events go whatever their age.
pub const CROWDED: f64 = 0.8;
const MEASURE_EVERY: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(10);
const PURGE_EVERY: Duration = Duration::from_mins(5);
/// The server stores nothing while it purges, so it gets a little at a time.
const PURGE_STEP: u64 = 10_000;

pub struct Janitor {
    retention: SignedDuration,
    archive: Option<Archive>,
}

impl Janitor {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let directory = config
            .journal
            .archive
            .as_ref()
            .map(|directory| directory.path())
            .transpose()?;
        let retention = config
            .journal
            .retention
            .0
            .try_into()
            .unwrap_or(SignedDuration::MAX);
        Ok(Self {
            retention,
            archive: directory.map(Archive),
        })
    }

    pub(crate) async fn run(&self, journal: &Journal, health: &Health, fill: watch::Sender<f64>) {
        let notice = health.reporter(handoff_journal::Component::program("retention"));
        let (mut next_survey, mut next_purge) = (Instant::now(), Instant::now());
        loop {
            let round = async {
                fill.send_replace(journal.events().usage().await?.fill());
                let now = Instant::now();
                if *fill.borrow() > CROWDED || now >= next_purge {
                    self.sweep(journal, Timestamp::now()).await?;
                    (next_survey, next_purge) = (now + SURVEY_EVERY, now + PURGE_EVERY);
                } else if now >= next_survey {
                    record_floors(journal).await?;
                    next_survey = now + SURVEY_EVERY;
                }
                Ok::<(), Error>(())
            };
            match round.await {
                Ok(()) => notice.clear(),
                Err(error) => notice.raise(error),
            }
            sleep(MEASURE_EVERY).await;
        }
    }

    /// Purges what may go at the time `now`.
    pub async fn sweep(&self, journal: &Journal, now: Timestamp) -> Result<(), Error> {
        let survey = record_floors(journal).await?;
        let is_crowded = survey.usage.fill() > CROWDED;
        // The newest events always stay: a server that restarts forgets the ids of those that were purged.
        let age = if is_crowded {
            OVERLAP
        } else {
            self.retention.max(OVERLAP)
        };
        let mut through = journal
            .events()
            .stored_before(before(now, age), survey.delivered())
            .await?;
        while let Some((first, stored)) = journal
            .events()
            .oldest()
            .await?
            .filter(|(first, _)| *first <= through)
        {
            let last = through.min(first + PURGE_STEP - 1);
            if let Some(archive) = &self.archive {
                let events = journal.events().headings(first..=last).await?;
                archive
                    .write(journal.id(), stored, &events, &survey)
                    .await?;
            }
            // A replay or a new route may have come to need these since the sweep began.
            through = through.min(journal.retention().survey().await?.delivered());
            let last = last.min(through);
            journal.retention().purge_events(last).await?;
            journal.retention().purge_positions(last).await?;
        }
        journal.retention().purge_positions(through).await?;
        // In a full journal, an envelope may have been waiting long for the message that refers to it.
        if is_crowded {
            Ok(())
        } else {
            journal.retention().expire_blobs(now).await
        }
    }
}

async fn record_floors(journal: &Journal) -> Result<Survey, Error> {
    let survey = journal.retention().survey().await?;
    for (route, floors) in &survey.routes {
        if journal.routes().floors(route).await? != *floors {
            journal
                .routes()
                .record_floors(route, floors.clone())
                .await?;
        }
    }
    Ok(survey)
}
