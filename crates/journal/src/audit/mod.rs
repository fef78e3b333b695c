//! Finding the messages that have left the journal although Handoff did not remove them.
//!
//! The server drops what it cannot read, and consumers pass over the hole without a word. But the
//! journal's sequences have no gaps of their own, so a ledger of what Handoff has removed is enough
//! to tell. Two things make an audit read the journal:
//!
//! - The server's count of messages is not the one that the ledger implies.
//! - Events may have been read from disk, because they have waited or the server may have
//!   restarted. A message with a bad checksum is still counted, and only reading it shows that.
//!
//! So while the routes keep up, an audit reads no events at all.

mod holes;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::keys;
use handoff_core::timing::scaled;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::names::{JOURNAL, STATE};
use crate::nats::{Bucket, Stream};
use crate::{Result, StreamState, Survey};

const LEDGER_KEY: &str = "audit.ledger";
/// An event that is delivered sooner than this is served from the server's memory.
const FRESH: Duration = Duration::from_secs(30);

/// The ledger, and the holes that are accounted for.
pub struct AuditStore {
    installation: Arc<Installation>,
    journal: Stream,
    state: Bucket,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ledger {
    journal_id: String,
    /// Retention may have removed anything through this sequence.
    purged: u64,
    /// Through this sequence, every route had its events while they were whole.
    delivered: u64,
    /// How many sequences have no message, for whatever known reason.
    absent: u64,
}

/// Holes that need no report: they were made on purpose, or have been reported.
#[derive(Serialize, Deserialize)]
struct Explained {
    holes: Vec<RangeInclusive<u64>>,
}

/// The circumstances of an audit. While they stay the same, the next one is not urgent.
#[derive(Clone, Copy, PartialEq)]
pub struct AuditMark {
    epoch: u64,
    absent: u64,
}

/// What an audit found. Report its holes, and then [conclude](AuditStore::conclude) it.
pub struct Audit {
    pub holes: Vec<Hole>,
    pub mark: AuditMark,
    ledger: Ledger,
}

/// Sequences of the journal whose messages are gone or unreadable.
pub struct Hole {
    pub sequences: RangeInclusive<u64>,
    /// Every route had finished with them before that.
    pub was_delivered: bool,
}

impl AuditStore {
    pub(crate) fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
            journal: installation.stream(JOURNAL),
            state: installation.bucket(STATE),
        }
    }

    pub fn mark(&self, usage: &StreamState) -> AuditMark {
        AuditMark {
            epoch: self.installation.connection.epoch(),
            absent: usage.last_sequence.saturating_sub(usage.messages),
        }
    }

    /// Looks for new holes. `previous` is the mark of this program's last audit.
    pub async fn examine(&self, survey: &Survey, previous: Option<AuditMark>) -> Result<Audit> {
        // After the survey, whose routes seem to be done with a hole as soon as it appears.
        let info = self.journal.info().await?;
        self.installation.check_journal(&info.settings)?;
        let mark = self.mark(&info.state);
        let last = info.state.last_sequence;
        let ledger = match self.ledger().await? {
            Some(ledger) => ledger,
            None => self.first_ledger(survey, mark).await?,
        };
        // A replay takes the routes back, and a journal that loses its end reuses those sequences.
        let purged = ledger.purged.min(last);
        let delivered_now = survey.delivered().max(purged);
        let delivered = ledger.delivered.clamp(purged, delivered_now);

        // Any replica may answer a read, and each consumer is served by a replica of its own.
        let replicas = info.settings["num_replicas"].as_u64().unwrap_or(1);
        let readings = if replicas > 1 { 2 * replicas } else { 1 };
        let mut found = Vec::new();
        if mark.absent != ledger.absent {
            found = holes::find(&self.journal, purged + 1..=last, readings).await?;
        } else {
            if previous.is_none_or(|previous| previous.epoch != mark.epoch) {
                found = holes::find(&self.journal, delivered + 1..=last, 1).await?;
            }
            if delivered < delivered_now && self.has_waited(delivered + 1).await? {
                let passed = delivered + 1..=delivered_now;
                found.extend(holes::find(&self.journal, passed, readings).await?);
            }
        }
        let hole = |sequences: RangeInclusive<u64>| Hole {
            was_delivered: *sequences.end() <= delivered,
            sequences,
        };
        let holes = self.unexplained(found).await?.into_iter().map(hole);
        Ok(Audit {
            holes: holes.collect(),
            mark,
            ledger: Ledger {
                purged,
                delivered: delivered_now,
                absent: mark.absent,
                ..ledger
            },
        })
    }

    /// Records an audit whose holes have been reported.
    pub async fn conclude(&self, audit: Audit) -> Result<()> {
        let holes = audit.holes.into_iter().map(|hole| hole.sequences);
        self.declare_holes(holes.collect()).await?;
        let last = self.journal.state().await?.last_sequence;
        let concluded = |stored: Option<&Ledger>| {
            let mut ledger = audit.ledger.clone();
            if let Some(stored) = stored.filter(|stored| self.is_current(stored)) {
                ledger.purged = ledger.purged.max(stored.purged.min(last));
            }
            (stored != Some(&ledger)).then_some(ledger)
        };
        self.state.update(LEDGER_KEY, concluded).await?;
        Ok(())
    }

    /// Call it before removing messages on purpose, so that no audit takes that for damage.
    pub async fn declare_holes(&self, holes: Vec<RangeInclusive<u64>>) -> Result<()> {
        // So many fit in one message.
        for holes in holes.chunks(5000) {
            let key = self.explained_key(&keys::random_id());
            let holes = holes.to_vec();
            self.state.put(&key, &Explained { holes }).await?;
        }
        Ok(())
    }

    /// Whether it is known that retention has removed nothing yet.
    pub(crate) async fn has_purged_nothing(&self) -> Result<bool> {
        Ok(self
            .ledger()
            .await?
            .is_some_and(|ledger| ledger.purged == 0))
    }

    /// Runs one of retention's purges, which says how many messages it removed, through `through`.
    pub(crate) async fn account_for(
        &self,
        through: u64,
        purge: impl Future<Output = Result<u64>>,
    ) -> Result<()> {
        self.change(|ledger| ledger.purged = ledger.purged.max(through))
            .await?;
        let removed = purge.await?;
        // If this is not stored, the next audit reads the journal, and finds nothing.
        self.change(|ledger| ledger.absent += removed).await
    }

    /// Forgets the explanations of holes that retention has passed.
    pub async fn tidy(&self) -> Result<()> {
        let purged = self.ledger().await?.map_or(0, |ledger| ledger.purged);
        for key in self.state.keys(&self.explained_key("*")).await? {
            let explained: Option<Explained> = self.state.get(&key).await?;
            if explained.is_some_and(|it| it.holes.iter().all(|hole| *hole.end() <= purged)) {
                self.state.remove(&key).await?;
            }
        }
        Ok(())
    }

    /// Reads the explanations only now, since one may have been added during the search.
    async fn unexplained(
        &self,
        found: Vec<RangeInclusive<u64>>,
    ) -> Result<Vec<RangeInclusive<u64>>> {
        if found.is_empty() {
            return Ok(found);
        }
        let explained: Vec<Explained> = self.state.list(&self.explained_key("*")).await?;
        let mut explained: Vec<_> = explained.into_iter().flat_map(|it| it.holes).collect();
        explained.extend(self.ledger().await?.map(|ledger| 0..=ledger.purged));
        Ok(holes::subtract(found, explained))
    }

    /// For a journal that has had none. What is missing before its oldest event was purged.
    async fn first_ledger(&self, survey: &Survey, mark: AuditMark) -> Result<Ledger> {
        let filter = self.installation.names.all_events();
        let oldest = self.journal.first(&filter).await?;
        let purged = match oldest {
            _ if mark.absent == 0 => 0,
            Some(oldest) => oldest.sequence - 1,
            None => survey.usage.last_sequence,
        };
        Ok(Ledger {
            journal_id: self.installation.journal_id.clone(),
            purged,
            delivered: purged,
            absent: 0,
        })
    }

    async fn has_waited(&self, sequence: u64) -> Result<bool> {
        let message = self.journal.at(sequence).await?;
        Ok(message.is_none_or(|message| message.time + scaled(FRESH) < Timestamp::now()))
    }

    async fn ledger(&self) -> Result<Option<Ledger>> {
        let ledger = self.state.get(LEDGER_KEY).await?;
        Ok(ledger.filter(|ledger| self.is_current(ledger)))
    }

    async fn change(&self, change: impl Fn(&mut Ledger)) -> Result<()> {
        let changed = |stored: Option<&Ledger>| {
            let mut ledger = stored?.clone();
            change(&mut ledger);
            (stored != Some(&ledger)).then_some(ledger)
        };
        self.state.update(LEDGER_KEY, changed).await?;
        Ok(())
    }

    fn is_current(&self, ledger: &Ledger) -> bool {
        ledger.journal_id == self.installation.journal_id
    }

    fn explained_key(&self, id: &str) -> String {
        format!("audit.holes.{}.{id}", self.installation.journal_id)
    }
}
