//! One verification: what all its objects share, and how it calls the org and the edge.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::failure::{Class, Failure};
use handoff_core::lock;
use handoff_core::mirror::{Progress, Step};
use handoff_core::position::{Reason, Run, Scope};
use handoff_core::timing::scaled;
use handoff_journal::{Journal, RouteRecord};
use handoff_salesforce::Org;

use tokio::time::sleep;

use super::catch_up::{Awaited, Flow, Obstacle};
use super::{Verifier, VerifyOptions};
use crate::stages::store_failure;

/// The source's position carries a run's ids in every batch.
const IDS_PER_RUN: usize = 1000;
const TRIES: usize = 4;
const LOOK_AT_USAGE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Pass<'a> {
    pub verifier: &'a Verifier,
    pub journal: &'a Journal,
    pub route: &'a RouteRecord,
    pub options: VerifyOptions,
    pub progress: Mutex<Progress>,
    pub on_progress: &'a (dyn Fn(&Progress) + Sync),
    /// Set once the mirror has failed to catch up. Nothing is waited for after that.
    pub behind: OnceLock<String>,
}

impl Pass<'_> {
    pub fn org(&self) -> &Org {
        &self.verifier.tables.org
    }

    pub fn note(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.progress);
        change(&mut progress);
        (self.on_progress)(&progress);
    }

    pub fn step(&self, step: Step) {
        self.note(|progress| progress.step = step);
    }

    pub fn flow<'a>(&'a self, source: &'a str) -> Flow<'a> {
        Flow {
            journal: self.journal,
            route: self.route,
            source,
        }
    }

    /// See [`Flow::catch_up`].
    pub async fn catch_up(
        &self,
        source: &str,
        object: &str,
        awaited: Awaited,
    ) -> Result<(), Failure> {
        if self.behind.get().is_some() {
            return Ok(());
        }
        self.step(Step::WaitingForDelivery);
        let caught_up = self.flow(source).catch_up(object, awaited).await;
        match caught_up.map_err(store_failure)? {
            Some(Obstacle::OfObject(cause)) => Err(Failure::permanent(cause)),
            Some(Obstacle::OfRoute(obstacle)) if self.options.fix => Err(Failure::outage(format!(
                "the mirror cannot be mended now: {obstacle}"
            ))),
            Some(Obstacle::OfRoute(obstacle)) => {
                self.behind.get_or_init(|| obstacle);
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Has the edge read these records again for this route, and waits until they are delivered.
    pub async fn mend(
        &self,
        source: &str,
        object: &str,
        reason: Reason,
        ids: &[String],
    ) -> Result<(), Failure> {
        let (sources, route) = (self.journal.sources(), &self.route.name);
        for ids in ids.chunks(IDS_PER_RUN) {
            self.step(Step::Mending);
            let run = Run {
                object: Some(object.to_owned()),
                only: Some(route.clone()),
                ..Run::new(reason, Scope::Ids(ids.to_vec()), None)
            };
            let requested = if self.options.is_in_worker {
                sources.request_reconcile_for(route, source, &run).await
            } else {
                sources.request_reconcile(source, &run).await
            };
            requested.map_err(store_failure)?;
            self.catch_up(source, object, Awaited::Reconciles).await?;
        }
        Ok(())
    }

    /// Makes a call once `salesforce.api_share` allows it.
    pub async fn ask_org<T, F>(&self, call: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, handoff_salesforce::Error>>,
    {
        let share = self.verifier.tables.coverage.config.api_share();
        while retrying(|| self.org().is_still_past(share)).await? {
            self.step(Step::WaitingForApiCalls);
            sleep(LOOK_AT_USAGE_EVERY).await;
        }
        retrying(call).await
    }
}

/// A verification can take hours, so it outlasts a short outage.
pub(super) async fn retrying<T, E: Into<Failure>, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, E>>,
{
    let mut backoff = Backoff::new(scaled(Duration::from_secs(2)), Duration::from_secs(30));
    for _ in 1..TRIES {
        let outcome = call().await.map_err(E::into);
        match outcome {
            Err(failure) if failure.class != Class::Permanent => sleep(backoff.step()).await,
            outcome => return outcome,
        }
    }
    call().await.map_err(E::into)
}
