//! When a route's breaker opens, and how fast the route probes while it is open.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::failure::{Class, Effect, Failure};
use crate::timing::scaled;

/// So many keys must fail, with no success between them, before the target is suspected.
const SUSPICIOUS_KEYS: usize = 5;
/// The same for answers such as 403 and 404, which a few records in a row often deserve.
const SUSPICIOUS_REFUSALS: usize = 8;
const FIRST_PROBE: Duration = Duration::from_secs(1);
const SLOWEST_PROBE: Duration = Duration::from_secs(30);
/// A target cannot silence its route for longer than this with one `Retry-After`.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A search gets past 1,000 bad events in this time, at just under 20 calls a second.
const QUICK_SEARCH_LASTS: Duration = Duration::from_secs(58);
const QUICK_SEARCH_SPACING: Duration = Duration::from_millis(52);
/// After that the journal and the hospital each probe at this pace, which is under 2 calls a second.
const SLOW_SEARCH_SPACING: Duration = Duration::from_millis(1200);
/// The calls that were in flight when the target failed delay the search by at most this many turns.
const MOST_TURNS_OWED: u32 = 100;

/// Where an event comes from. Each has its own probes, so that events which are known to be bad
/// never keep new ones waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Journal = 0,
    Hospital = 1,
}

/// Whether an attempt may be made.
#[derive(Debug, PartialEq)]
pub enum Admission {
    Go,
    Probe,
    /// Not before this time or, without one, not until the probe in flight has ended.
    Wait(Option<Instant>),
}

/// How an open breaker finds out whether the target works.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probing {
    /// The target seems to be down. One probe goes at a time, after longer and longer waits.
    BackOff,
    /// The target may be fine, and the events bad. Each probe is another event, until one succeeds.
    Search,
}

/// One route's breaker in one worker.
pub struct Breaker {
    /// This worker's part of the route's calls, so that all workers together keep to the pace.
    share: f64,
    /// When the newest call that the target answered for itself began.
    last_success: Option<Instant>,
    streak: Option<Streak>,
    open: Option<Open>,
}

/// The failures since the last success.
struct Streak {
    began: Instant,
    /// The first few keys that failed.
    keys: Vec<String>,
    /// Failed calls that were no probes.
    calls: u32,
    /// Whether each was a delete of something that the target lacks.
    only_deletes: bool,
}

struct Open {
    cause: String,
    since: Instant,
    probing: Probing,
    /// From a `Retry-After`.
    not_before: Instant,
    probes: [Probes; 2],
}

struct Probes {
    next: Instant,
    backoff: Backoff,
    in_flight: bool,
    /// When a search last began a probe.
    last_turn: Instant,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            share: 1.0,
            last_success: None,
            streak: None,
            open: None,
        }
    }
}

impl Breaker {
    /// Why it is open, if it is.
    pub fn cause(&self) -> Option<&str> {
        self.open.as_ref().map(|open| open.cause.as_str())
    }

    /// If it is open, when the failures that opened it began.
    pub fn failing_since(&self) -> Option<Instant> {
        let open = self.open.as_ref()?;
        Some(
            self.streak
                .as_ref()
                .map_or(open.since, |streak| streak.began.min(open.since)),
        )
    }

    /// Whether it is open for more than a short run of bad events, which is not worth announcing.
    pub fn is_outage(&self, now: Instant) -> bool {
        let has_lasted = |open: &Open| now >= open.since + scaled(FIRST_PROBE) / 2;
        self.open
            .as_ref()
            .is_some_and(|open| open.probing == Probing::BackOff || has_lasted(open))
    }

    pub fn set_share(&mut self, owned_shards: usize, shards: u32) {
        self.share = owned_shards.max(1) as f64 / f64::from(shards);
    }

    pub fn admit(&mut self, sender: Sender, now: Instant) -> Admission {
        let Some(open) = &mut self.open else {
            return Admission::Go;
        };
        let spacing = open
            .search_spacing(sender, now)
            .map(|spacing| spacing.div_f64(self.share));
        let probes = &mut open.probes[sender as usize];
        let due = match spacing {
            Some(spacing) => probes.last_turn + spacing,
            None if probes.in_flight => return Admission::Wait(None),
            None => probes.next,
        };
        let due = due.max(open.not_before);
        if now < due {
            return Admission::Wait(Some(due));
        }
        probes.in_flight = true;
        // A timer that fires a little late must not slow the search down.
        let is_on_time = spacing.is_some_and(|spacing| now < due + spacing);
        probes.last_turn = if is_on_time { due } else { now };
        Admission::Probe
    }

    /// Every probe ends here, whether or not it learnt anything.
    pub fn end_probe(&mut self, sender: Sender) {
        if let Some(open) = &mut self.open {
            open.probes[sender as usize].in_flight = false;
        }
    }

    /// The target has answered a call for itself, be it with yes or no. A call that was already
    /// under way when the breaker opened says nothing about now, and does not close it.
    pub fn succeeded(&mut self, began: Instant) {
        self.last_success = self.last_success.max(Some(began));
        if self.open.as_ref().is_none_or(|open| began >= open.since) {
            self.open = None;
            self.streak = None;
        }
    }

    /// Whether a call that began after this time has succeeded.
    pub(super) fn has_succeeded_since(&self, time: Instant) -> bool {
        self.last_success.is_some_and(|began| began > time)
    }

    /// Whether every failure since the last success was a delete of something that the target lacks.
    pub(super) fn only_deletes_fail(&self) -> bool {
        self.streak
            .as_ref()
            .is_none_or(|streak| streak.only_deletes)
    }

    /// Counts a failure that may be the target's, and says whether there have been enough to
    /// suspect it.
    pub(super) fn count(
        &mut self,
        key: &str,
        failure: &Failure,
        was_probe: bool,
        now: Instant,
    ) -> bool {
        let streak = self.streak.get_or_insert(Streak {
            began: now,
            keys: Vec::new(),
            calls: 0,
            only_deletes: true,
        });
        let is_delete = failure.call.effect == Effect::AlreadyGone;
        let enough = match failure.class {
            Class::Permanent if !is_delete => SUSPICIOUS_REFUSALS,
            _ => SUSPICIOUS_KEYS,
        };
        streak.only_deletes &= is_delete;
        if streak.keys.len() < enough && !streak.keys.iter().any(|known| known == key) {
            streak.keys.push(key.to_owned());
        }
        if !was_probe && streak.calls < MOST_TURNS_OWED {
            streak.calls += 1;
            if let Some(open) = &mut self.open {
                open.probes[Sender::Journal as usize].last_turn += scaled(QUICK_SEARCH_SPACING);
            }
        }
        streak.keys.len() >= enough || self.open.is_some()
    }

    /// Opens the breaker, or keeps it open.
    pub(super) fn open(&mut self, failure: &Failure, probing: Probing, now: Instant) {
        // The calls that opened it count towards the search's pace.
        let first_turn = self.streak.as_ref().map_or(now, |streak| {
            now.max(streak.began + scaled(QUICK_SEARCH_SPACING) * streak.calls)
        });
        let open = self.open.get_or_insert_with(|| Open {
            cause: String::new(),
            since: now,
            probing,
            not_before: now,
            probes: std::array::from_fn(|_| {
                let mut backoff = Backoff::new(scaled(FIRST_PROBE), scaled(SLOWEST_PROBE));
                Probes {
                    next: now + backoff.step(),
                    backoff,
                    in_flight: false,
                    last_turn: first_turn,
                }
            }),
        });
        open.cause.clone_from(&failure.error);
        open.probing = probing;
        if let Some(wait) = failure.retry_after {
            open.not_before = open.not_before.max(now + wait.min(LONGEST_RETRY_AFTER));
        }
    }

    /// Puts off the sender's next probe.
    pub(super) fn probe_failed(&mut self, sender: Sender, now: Instant) {
        if let Some(open) = &mut self.open {
            let probes = &mut open.probes[sender as usize];
            probes.next = now + probes.backoff.step();
        }
    }
}

impl Open {
    /// The time between the sender's probes, if it is searching.
    fn search_spacing(&self, sender: Sender, now: Instant) -> Option<Duration> {
        if self.probing != Probing::Search {
            return None;
        }
        let is_quick = now < self.since + scaled(QUICK_SEARCH_LASTS);
        match sender {
            _ if !is_quick => Some(scaled(SLOW_SEARCH_SPACING)),
            Sender::Journal => Some(scaled(QUICK_SEARCH_SPACING)),
            Sender::Hospital => None,
        }
    }
}
