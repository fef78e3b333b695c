//! When a mirror verifies and mends itself: on its schedule, and after every record has been read
//! again, which says nothing about the rows that the org lacks.

use std::collections::BTreeMap;
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::config::Start;
use handoff_core::failure::Failure;
use handoff_core::mirror::Progress;
use handoff_core::timing::scaled;
use jiff::Timestamp;
use tokio::time::sleep;

use super::super::verify::VerifyOptions;
use super::{Duty, LOOK_EVERY};
use crate::stages::store_failure;

/// Each try starts from the beginning, and spends API calls.
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LATEST_RETRY: Duration = Duration::from_hours(1);

impl Duty<'_> {
    pub(super) async fn verify_when_due(&self) {
        let mut backoff = Backoff::new(scaled(FIRST_RETRY), LATEST_RETRY);
        loop {
            sleep(scaled(LOOK_EVERY)).await;
            let failure = self.verify_if_due().await.err();
            self.update(|upkeep| {
                upkeep.verifying = None;
                upkeep.cannot_verify = failure.as_ref().map(|it| it.error.clone());
            });
            match failure {
                Some(Failure { error, .. }) => {
                    tracing::warn!(route = self.route.name, "cannot verify the mirror: {error}");
                    sleep(backoff.step()).await;
                }
                None => backoff.reset(),
            }
        }
    }

    async fn verify_if_due(&self) -> Result<(), Failure> {
        // NATS being away is reported elsewhere.
        let Ok(Some(marks)) = self.sweep_marks().await else {
            return Ok(());
        };
        let coverage = &self.verifier.tables.coverage;
        if coverage.route.start() != Start::Backfill {
            // What a source read before this route had it is no reason to fill the tables.
            self.update(|upkeep| {
                for (source, mark) in &marks {
                    upkeep
                        .swept
                        .entry(source.clone())
                        .or_insert_with(|| mark.clone());
                }
            });
        }
        let (is_ready, is_swept, since) = {
            let upkeep = self.upkeep.borrow();
            let is_swept = |(source, mark): (&String, &String)| upkeep.has_swept(source, mark);
            (
                upkeep.tables.is_some(),
                marks.iter().all(is_swept),
                upkeep.verified_at.unwrap_or(self.route.since),
            )
        };
        let every = coverage.verify_every;
        let is_due = !every.is_zero()
            && since
                .checked_add(every)
                .is_ok_and(|due| due <= Timestamp::now());
        if !is_ready || (is_swept && !is_due) || !self.all_programs_agree().await {
            return Ok(());
        }

        // Only a look at the values can take back an earlier report of differences.
        let state = self.journal.mirrors().get(&self.route.name).await;
        let was_equal = state
            .map_err(store_failure)?
            .last_report()
            .is_none_or(|it| it.is_equal());
        let swept_before = self.upkeep.borrow().swept.clone();
        self.verify(!is_due && was_equal).await?;
        self.update(|upkeep| {
            // A refill that ended meanwhile is owed a sweep of its own.
            if upkeep.swept == swept_before {
                upkeep.swept = marks;
            }
        });
        Ok(())
    }

    async fn verify(&self, only_ids: bool) -> Result<(), Failure> {
        let options = VerifyOptions {
            fix: true,
            allow_removals: false,
            only_ids,
            is_in_worker: true,
        };
        let show =
            |progress: &Progress| self.update(|upkeep| upkeep.verifying = Some(progress.clone()));
        let report = self
            .verifier
            .run(self.journal, self.route, options, &show)
            .await?;
        tracing::info!(
            route = self.route.name,
            found = report.found(),
            remaining = report.remaining(),
            "compared the mirror's {} with the org",
            if only_ids { "ids" } else { "rows" }
        );
        self.update(|upkeep| {
            if !only_ids {
                upkeep.verified_at = Some(report.at);
            }
            // Equal ids do not show that the mirror is equal.
            if !only_ids || !report.is_equal() {
                upkeep.report = Some(report.abridged());
            }
        });
        Ok(())
    }

    /// Each source's mark. `None` while one of them has not started, or has rows still to send.
    async fn sweep_marks(&self) -> handoff_journal::Result<Option<BTreeMap<String, String>>> {
        let mut marks = BTreeMap::new();
        for (source, _) in self.verifier.tables.coverage.sources() {
            let flow = self.flow(source);
            let position = flow.position().await?;
            let Some(position) = position.filter(|it| {
                it.reconciles
                    .is_idle_for(|only| self.route.is_addressed_by(only))
            }) else {
                return Ok(None);
            };
            marks.insert(
                source.to_owned(),
                position.reconciles.sweep_mark(self.route.names()),
            );
        }
        Ok(Some(marks))
    }
}
