//! What is wrong in this program now, and the notifications that it has yet to send.

use std::collections::BTreeMap;
use std::fmt::Display;

use handoff_core::notification::{Digest, Notification};
use handoff_core::text::printable;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const LONGEST_CAUSE: usize = 600;
const RELOAD: &str = "reload";

/// The part of a program that a problem is in. Each component has one problem at most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    /// Its name for people, such as `source accounts, reconcile`. Code asks the other fields.
    pub about: String,
    /// The source that it works for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The route that it works for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The route's shard that it works on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
    /// Which of the source's or the shard's jobs it does, such as `reconcile`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
}

impl Component {
    /// A job that belongs to no source or route, such as `retention`.
    pub fn program(job: &str) -> Self {
        Self {
            about: job.to_owned(),
            source: None,
            route: None,
            shard: None,
            part: None,
        }
    }

    /// Taking up new settings. While this has a problem, the program runs on its earlier ones.
    pub fn reload() -> Self {
        Self::program(RELOAD)
    }

    pub fn is_reload(&self) -> bool {
        self.about.split(',').next() == Some(RELOAD)
    }

    pub fn source(name: &str) -> Self {
        Self {
            source: Some(name.to_owned()),
            ..Self::program(&format!("source {name}"))
        }
    }

    pub fn route(name: &str) -> Self {
        Self {
            route: Some(name.to_owned()),
            ..Self::program(&format!("route {name}"))
        }
    }

    /// One route on one shard.
    pub fn lane(route: &str, shard: u32) -> Self {
        Self {
            about: format!("route {route}, shard {shard}"),
            shard: Some(shard),
            ..Self::route(route)
        }
    }

    /// One of this component's jobs.
    pub fn part(self, part: &str) -> Self {
        Self {
            about: format!("{}, {part}", self.about),
            part: Some(part.to_owned()),
            ..self
        }
    }
}

/// Something that is stuck, as `handoff status` and `/readyz` show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    #[serde(flatten)]
    pub component: Component,
    pub cause: String,
    #[serde(with = "handoff_core::time")]
    pub since: Timestamp,
}

/// One program's problems and unsent notifications. Clones share them.
///
/// A problem is logged when it appears, changes or ends, not on every retry.
#[derive(Clone, Default)]
pub struct Health {
    problems: watch::Sender<BTreeMap<Component, Problem>>,
    notifications: watch::Sender<Digest>,
}

impl Health {
    /// Gives a component the means to report its problem.
    pub fn reporter(&self, component: Component) -> Reporter {
        Reporter {
            health: self.clone(),
            component,
        }
    }

    /// Queues a notification, which is sent if the file has a `notify` section.
    pub fn notify(&self, notification: Notification) {
        self.notifications
            .send_modify(|digest| digest.add(notification));
    }

    /// Completes once a notification is queued.
    pub async fn notified(&self) {
        drop(
            self.notifications
                .subscribe()
                .wait_for(|digest| !digest.is_empty())
                .await,
        );
    }

    /// Hands over the queued notifications, and empties the queue.
    pub fn take_notifications(&self) -> Digest {
        self.notifications.send_replace(Digest::default())
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.problems.borrow().values().cloned().collect()
    }
}

/// Reports one component's problem. Dropping it withdraws the problem, because the work that was
/// stuck is no longer this program's.
pub struct Reporter {
    health: Health,
    component: Component,
}

impl Reporter {
    /// The component is stuck for this reason, until [`Reporter::clear`].
    pub fn raise(&self, cause: impl Display) {
        let cause = printable(&cause.to_string(), LONGEST_CAUSE);
        self.health.problems.send_if_modified(|problems| {
            let earlier = problems.get(&self.component);
            if earlier.is_some_and(|earlier| earlier.cause == cause) {
                return false;
            }
            tracing::warn!("{}: {cause}", self.component.about);
            let problem = Problem {
                component: self.component.clone(),
                cause,
                since: earlier.map_or_else(Timestamp::now, |earlier| earlier.since),
            };
            problems.insert(self.component.clone(), problem);
            true
        });
    }

    /// The problem is over, if there was one.
    pub fn clear(&self) {
        if self.withdraw() {
            tracing::info!("{}: recovered", self.component.about);
        }
    }

    fn withdraw(&self) -> bool {
        self.health
            .problems
            .send_if_modified(|problems| problems.remove(&self.component).is_some())
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.withdraw();
    }
}
