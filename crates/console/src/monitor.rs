//! The connection to NATS, and the latest status. Every page shares one reading.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::Config;
use handoff_journal::Journal;
use handoff_ops::hospital::CaseIndex;
use handoff_ops::status::{RouteStatus, Status, Watcher};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::Host;
use crate::error::{Error, Result};
use crate::history::History;

const READ_EVERY: Duration = Duration::from_secs(2);
const RECONNECT_EVERY: Duration = Duration::from_secs(1);
const STALE_AFTER: Duration = Duration::from_secs(12);

/// A way into NATS, and what it last said.
pub struct Live {
    pub journal: Journal,
    pub cases: CaseIndex,
    pub status: Status,
    pub history: History,
    began: Instant,
    ended: Instant,
}

/// A reading, or why there is none.
type Reading = Result<Arc<Live>, String>;

#[derive(Default)]
pub struct Monitor {
    /// `None` until the first attempt has ended.
    latest: watch::Sender<Option<Reading>>,
    hurry: Notify,
}

impl Live {
    pub fn route(&self, name: &str) -> Result<&RouteStatus> {
        let found = self.status.routes.iter().find(|route| route.name == name);
        found.ok_or_else(|| Error::not_found(format!("there is no route {name:?}")))
    }
}

impl Monitor {
    /// Fails rather than give a reading that may no longer be true.
    pub async fn live(&self) -> Result<Arc<Live>> {
        let mut latest = self.latest.subscribe();
        let reading = latest
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|it| it.clone());
        match reading.unwrap_or(Err(String::new())) {
            Ok(live) if !live.journal.connection().is_connected() => {
                Err(Error::unavailable("the connection to NATS is lost"))
            }
            Ok(live) if live.ended.elapsed() > STALE_AFTER => {
                Err(Error::unavailable("NATS has stopped answering"))
            }
            reading => reading.map_err(Error::unavailable),
        }
    }

    /// Waits for a reading that shows what has just been done.
    pub async fn catch_up(&self) {
        let now = Instant::now();
        let is_new =
            |reading: &Option<Reading>| !matches!(reading, Some(Ok(live)) if live.began < now);
        self.hurry.notify_one();
        drop(timeout(STALE_AFTER, self.latest.subscribe().wait_for(is_new)).await);
    }

    /// Never returns.
    pub async fn run(&self, config: &Config, host: &impl Host) {
        let mut history = History::default();
        loop {
            match host.journal().await {
                Ok(journal) => {
                    let cases = CaseIndex::new(&journal);
                    tokio::select! {
                        () = self.follow(config, host, &journal, &cases, &mut history) => {}
                        _ = cases.keep_current() => {}
                        () = journal.replaced() => {}
                    }
                }
                Err(cause) => self.fail(cause),
            }
            sleep(RECONNECT_EVERY).await;
        }
    }

    /// Returns when the connection is lost, since the server may come back at another address.
    async fn follow(
        &self,
        config: &Config,
        host: &impl Host,
        journal: &Journal,
        cases: &CaseIndex,
        history: &mut History,
    ) {
        let mut watcher = Watcher::new(config, journal);
        while journal.connection().is_connected() {
            let began = Instant::now();
            match watcher.read().await {
                Ok(mut status) => {
                    host.complete(&mut status);
                    history.add(&status);
                    self.latest.send_replace(Some(Ok(Arc::new(Live {
                        journal: journal.clone(),
                        cases: cases.clone(),
                        history: history.clone(),
                        status,
                        began,
                        ended: Instant::now(),
                    }))));
                }
                Err(error) => self.fail(error.to_string()),
            }
            drop(timeout(READ_EVERY, self.hurry.notified()).await);
        }
    }

    fn fail(&self, cause: String) {
        let earlier = self.latest.send_replace(Some(Err(cause.clone())));
        if !matches!(earlier, Some(Err(known)) if known == cause) {
            tracing::warn!("the console has nothing to show: {cause}");
        }
    }
}
