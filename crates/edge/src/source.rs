//! What the capture loop asks of every kind of source.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::backoff::Backoff;
use handoff_core::config::{self, Config};
use handoff_core::notification::{Kind, Notification};
use handoff_core::position::Position;
use handoff_journal::{Journal, Outgoing};
use handoff_salesforce::{Org, Recovery};

/// Made one by one as they are written, since one merged event can stand for many thousands.
pub type Events = Box<dyn Iterator<Item = Outgoing> + Send>;

pub fn no_events() -> Events {
    Box::new(std::iter::empty())
}

/// One way in which a configured source gets events. It may have several, such as a stream and its reconciles. They
/// share one position and take turns: from the start of a `read` until its events are stored, no other reads.
#[async_trait]
pub trait Source: Send {
    /// What follows `source <name>` in the program's health.
    fn label(&self) -> &'static str;

    /// Waits until `read` has something to do, asking for at most `credit` events. It is cancelled whenever another
    /// takes the turn, and must lose nothing by that.
    async fn ready(&mut self, position: &Position, credit: u32) -> Result<(), Setback>;

    /// Gives events, and moves the position past them; the two are stored together. After an error the position is
    /// put back. `None` says nothing of the source's health, whereas even no events end its problem in the program's health.
    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, Setback>;

    /// Runs while what `read` gave is being stored, and is cancelled when that is done. It must lose nothing by that.
    async fn read_ahead(&mut self) {}

    /// The journal has what `read` gave, so its origin may forget it.
    async fn stored(&mut self) -> Result<(), Setback> {
        Ok(())
    }
}

/// A configured source and what it works with.
pub struct Context {
    pub name: String,
    pub source: config::Source,
    pub config: Arc<Config>,
    pub kit: Arc<crate::kinds::Kit>,
    pub org: Org,
    pub journal: Journal,
    pub health: handoff_journal::Health,
    pub metrics: crate::metrics::SourceMetrics,
}

impl Context {
    pub fn lost_position(&self, cause: &str) {
        tracing::error!("source {}: {cause}", self.name);
        self.health
            .notify(Notification::new(Kind::PositionLost, &self.name, cause));
    }
}

/// Why a source cannot go on now. Nothing is given up: it only decides when to try again.
pub struct Setback {
    pub cause: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    Soon,
    /// It takes an operator, or every try costs something.
    Slowly,
    After(Duration),
    /// Begin again from the stored position.
    Reopen,
}

impl Setback {
    pub fn new(retry: Retry, cause: impl Display) -> Self {
        Self {
            cause: cause.to_string(),
            retry,
        }
    }

    pub fn wait(&self, earlier: u32) -> Duration {
        match self.retry {
            Retry::Soon | Retry::Reopen => {
                Backoff::nth(Duration::from_millis(200), Duration::from_secs(5), earlier)
            }
            Retry::Slowly => Backoff::nth(Duration::from_secs(2), Duration::from_mins(2), earlier),
            Retry::After(wait) => wait,
        }
    }
}

impl From<handoff_salesforce::Error> for Setback {
    fn from(error: handoff_salesforce::Error) -> Self {
        let retry = match error.recovery() {
            Recovery::Resume | Recovery::ReplayRefused => {
                error.retry_after().map_or(Retry::Soon, Retry::After)
            }
            Recovery::Wait(wait) => Retry::After(wait),
            Recovery::Operator => Retry::Slowly,
        };
        Self::new(retry, error)
    }
}

impl From<handoff_journal::Error> for Setback {
    fn from(error: handoff_journal::Error) -> Self {
        Self::new(
            if error.is_fatal() {
                Retry::Slowly
            } else {
                Retry::Soon
            },
            error,
        )
    }
}
