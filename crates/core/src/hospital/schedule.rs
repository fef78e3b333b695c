//! The order in which a lane's held keys get their turns.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

/// Why a key's first event is to be sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Occasion {
    /// An operator has asked for it.
    Request,
    /// It has not failed, and only waited behind something else.
    Release,
    Retry,
}

/// When a key's first event is due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub due: Timestamp,
    /// Rises each time that one of the key's events leaves, so that keys take turns.
    pub last_served: u64,
    pub id: u64,
    pub collapse: bool,
    pub occasion: Occasion,
}

/// The keys that have something to send, by occasion and then by time.
#[derive(Default)]
pub(super) struct Schedule([BTreeMap<Turn, Arc<str>>; 3]);

impl Schedule {
    pub fn insert(&mut self, turn: Turn, key: Arc<str>) {
        self.0[turn.occasion as usize].insert(turn, key);
    }

    pub fn remove(&mut self, turn: &Turn) -> Option<Arc<str>> {
        self.0[turn.occasion as usize].remove(turn)
    }

    /// The turn to take now, or else the one that is due first.
    ///
    /// Releases go before retries, so that a mended key catches up even while thousands of others
    /// keep failing. Requests go first or last, as the caller says.
    pub fn next(
        &self,
        now: Timestamp,
        requests_first: bool,
        is_idle: impl Fn(&str) -> bool,
    ) -> Option<(&Turn, &Arc<str>)> {
        let order = match requests_first {
            true => [Occasion::Request, Occasion::Release, Occasion::Retry],
            false => [Occasion::Release, Occasion::Retry, Occasion::Request],
        };
        let first = |occasion| {
            self.0[occasion as usize]
                .iter()
                .find(|(_, key)| is_idle(key))
        };
        let firsts = order.into_iter().filter_map(first);
        firsts.min_by_key(|(turn, _)| turn.due.max(now))
    }
}
