//! What the capture loop asks of every kind of source. It imports none of them.

use std::sync::Arc;

use async_trait::async_trait;
use handoff_core::config::{self, Config};
use handoff_core::failure::Failure;
use handoff_core::loss::{Loss, Owner};
use handoff_core::notification::{Kind, Notification};
use handoff_core::position::Position;
use handoff_journal::{Connection, Health, Journal, Outgoing};

use crate::error::SourceError;
use crate::metrics::SourceMetrics;

/// The largest credit that [`Reader::ready`] is given.
pub const MAX_CREDIT: u32 = 100;

/// One configured source. It is built when the program starts, and connects to nothing until it is
/// checked or opened.
#[async_trait]
pub trait Source: Send + Sync {
    /// Tries the source for `handoff check`, without consuming anything, and says in a few words
    /// what it found. `None` if it cannot be tried.
    async fn check(&self, reachable: Reachable<'_>) -> Option<Result<String, Failure>>;

    /// Whether it can go on from a position that was stored while the source had another origin.
    /// If not, it starts as a new source does.
    fn can_continue_from(&self, _position: &Position) -> bool {
        false
    }

    /// Names what it read between two positions in its origin's own terms, such as `messages 11 to
    /// 410 of stream JOBS`, for a report of their loss. Without this, the report gives times.
    fn range_between(&self, _before: Option<&Position>, _after: &Position) -> Option<String> {
        None
    }

    /// Brings the position into line with the settings, and gives the source's readers. The position
    /// is stored before any of them reads. `is_new` is true if the source has never run and this is
    /// the first try to open it.
    ///
    /// If NATS has lost data, the position has a pending reconcile. A kind that cannot reconcile
    /// must act on [`Position::take_journal_loss`] here.
    async fn open(
        &self,
        context: &Arc<Context>,
        position: &mut Position,
        is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError>;
}

/// One way in which an open source gets events.
///
/// Most sources have one reader. A Salesforce topic has three: its subscription, its reconciles, and
/// what starts those. A source's readers share its position and take turns. A turn is `read`, the
/// write to the journal, and `stored`; no other reader of the source reads during it.
#[async_trait]
pub trait Reader: Send {
    /// Its name in the source's health, such as `reconcile`. The main reader has none.
    fn part(&self) -> Option<&'static str> {
        None
    }

    /// Waits until `read` has something to do, asking the origin for at most `credit` events.
    ///
    /// It is cancelled whenever another reader takes a turn, and must lose nothing by that.
    async fn ready(&mut self, position: &Position, credit: u32) -> Result<(), SourceError>;

    /// Gives events, and moves the position past them. The two are stored together. After an error,
    /// its changes to the position are dropped.
    ///
    /// `Some`, even with no events, shows that the reader works, and clears its problem in the
    /// program's health. `None` is for a step that shows nothing yet, such as connecting.
    async fn read(&mut self, position: &mut Position) -> Result<Option<Events>, SourceError>;

    /// May fetch more while the last events are being stored.
    ///
    /// It is cancelled when they are, and must lose nothing by that.
    async fn read_ahead(&mut self) {}

    /// The journal has what `read` gave, so it may now be acknowledged to its origin.
    async fn stored(&mut self) -> Result<(), SourceError> {
        Ok(())
    }
}

/// A turn's events. They are made one by one as they are written, since one Salesforce event can
/// stand for many thousands of records.
pub type Events = Box<dyn Iterator<Item = Outgoing> + Send>;

pub fn no_events() -> Events {
    Box::new(std::iter::empty())
}

/// What `handoff check` could connect to. It reports a failure to connect once, so sources do not.
#[derive(Clone, Copy)]
pub struct Reachable<'a> {
    pub config: &'a Config,
    pub nats: Option<&'a Connection>,
    /// The login works, and leads to the journal's org.
    pub salesforce: bool,
}

/// What an open source works with.
pub struct Context {
    pub name: String,
    pub settings: config::Source,
    pub config: Arc<Config>,
    pub journal: Journal,
    pub health: Health,
    pub metrics: SourceMetrics,
}

impl Context {
    /// A loss of this source's, for [`Context::report_loss`].
    pub fn loss(&self, range: impl Into<String>, cause: impl Into<String>) -> Loss {
        Loss::new(Owner::Source(self.name.clone()), range, cause)
    }

    /// Tells operators that events are gone: in `handoff status`, the log, the metrics and a
    /// notification. Call it before the position moves past them.
    pub async fn report_loss(&self, loss: &Loss) -> Result<(), SourceError> {
        Ok(self.journal.losses().report(loss, &self.health).await?)
    }

    /// Tells operators, in the log and by notification, that the source cannot resume where it was.
    pub fn report_lost_position(&self, cause: &str) {
        tracing::error!("source {}: {cause}", self.name);
        let notification = Notification::new(Kind::PositionLost, &self.name, cause);
        self.health.notify(notification);
    }
}
