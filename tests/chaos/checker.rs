//! Compares what the org did with what a target saw. It knows Handoff only by its documented promises.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use sha2::{Digest, Sha256};

/// A record's version, which is the number of the change that last set it. `None` is deleted.
pub type Rows = BTreeMap<String, Option<usize>>;

/// One change in the org. Its number is its index in the history.
#[derive(Clone)]
pub struct Change {
    pub record: String,
    pub transaction: String,
    /// The record's version after it. An undelete brings back an earlier one.
    pub version: usize,
}

/// A request that the target accepted.
#[derive(Clone, Default)]
pub struct Seen {
    pub record: String,
    pub event_key: String,
    /// A reconciled row has none.
    pub transaction: Option<String>,
    /// Which reconcile it came from, if it is such a row or an operator's replacement for one.
    pub reconcile: Option<String>,
    /// It carries the record's state at some later time, in place of the change's own values.
    pub is_reread: bool,
    pub version: Option<usize>,
    /// How many changes the org had made when it arrived.
    pub made: usize,
    /// The faults that leave a delivery's outcome unknown and had begun lately, by their places in the run.
    pub faults: Range<usize>,
}

/// What NATS is in a run, and what befalls it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Server {
    #[default]
    Cluster,
    /// A single server crashes, at times together with a worker, so recent events can come again.
    Crashing,
    /// A single server's journal and hospital are damaged.
    Damaged,
    /// A single server goes back to an older copy, so everything since comes again.
    Restored,
}

impl Server {
    /// Otherwise no loss may be reported.
    pub fn may_lose_data(self) -> bool {
        matches!(self, Self::Damaged | Self::Restored)
    }
}

#[derive(Clone, Default)]
pub struct Run {
    pub shards: u64,
    pub window: usize,
    pub history: Vec<Change>,
    pub seen: Vec<Seen>,
    pub org: Rows,
    pub mirror: Rows,
    /// How many changes had been made each time that Salesforce forgot its events.
    pub expiries: Vec<usize>,
    /// The changes that the target refused for a while, which an operator may have replaced by current state.
    pub refused: HashSet<usize>,
    /// The same for reconciled rows.
    pub refused_rows: Vec<Seen>,
    /// By event key, how often the target carried a call out after it had answered with an error.
    pub late_commits: HashMap<String, usize>,
    /// What the target saw in a replay, after everything else was over.
    pub replayed: Vec<Seen>,
    pub server: Server,
    /// How many changes had been made each time that the journal was damaged.
    pub damages: Vec<usize>,
    /// How many losses Handoff has reported.
    pub journal_losses: usize,
    pub hospital_losses: usize,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    pub repeats: usize,

    /// Changes that arrived only as part of a later reading of their record.
    pub superseded: usize,
}

impl Run {
    pub fn check(&self) -> Verdict {
        let numbers: HashMap<&str, usize> = self
            .history
            .iter()
            .enumerate()
            .map(|(number, change)| (change.transaction.as_str(), number))
            .collect();
        let number = |seen: &Seen| numbers.get(seen.transaction.as_deref()?).copied();
        let mut verdict = Verdict::default();
        let mut keys = HashSet::new();
        let mut spent = HashMap::new();
        let mut earlier_faults = HashMap::new();
        let mut late_commits = self.late_commits.clone();
        let mut newest = HashMap::<&str, usize>::new();
        let mut target = Rows::new();
        let mut delivered = BTreeSet::new();
        let mut read = BTreeSet::new();
        for seen in &self.seen {
            let record = seen.record.as_str();
            let number = number(seen);
            let is_behind = number
                .is_some_and(|number| newest.get(record).is_some_and(|newest| number < *newest));
            // An event whose outcome a fault left unknown can wait for long, as behind an outage.
            let since = earlier_faults.insert(&seen.event_key, seen.faults.start);
            let faults = since.unwrap_or(seen.faults.start)..seen.faults.end;
            if !keys.insert(&seen.event_key) {
                verdict.repeats += 1;
                let is_explained = match late_commits.get_mut(&seen.event_key) {
                    Some(left @ 1..) => {
                        *left -= 1;
                        true
                    }
                    _ => self.spend_repeat(seen, faults, &mut spent),
                };
                let wrong = match (is_behind, is_explained) {
                    _ if self.server == Server::Restored => continue,
                    // A journal that loses its end has that captured again. The last repeat must be right.
                    _ if self.server != Server::Cluster => {
                        target.insert(seen.record.clone(), seen.version);
                        continue;
                    }
                    (true, _) => "after a later event",
                    (false, false) => "with no fault to explain it",
                    (false, true) => continue,
                };
                verdict
                    .violations
                    .push(format!("{} was repeated {wrong}", seen.event_key));
                continue;
            }
            match number {
                // What is captured again can include what an earlier hole had taken.
                Some(number) if is_behind && self.may_be_damaged(number) => {
                    _ = delivered.insert(number)
                }
                Some(number) if is_behind => verdict.violations.push(format!(
                    "change {number} of {record} came after a later one"
                )),
                // After a single server's restart, a read follows doubtful parked events, and names
                // the last of them. If that one is lost and restored, it comes after the read.
                Some(number) if seen.is_reread && self.server != Server::Cluster => {
                    read.insert(number);
                    newest.insert(record, number);
                }
                // A replacement for a refused change is a new event, and may follow an attempt of unknown outcome.
                Some(number) if !delivered.insert(number) && !self.refused.contains(&number) => {
                    verdict
                        .violations
                        .push(format!("change {number} came under two event keys"));
                }
                Some(number) => drop(newest.insert(record, number)),
                None if seen.transaction.is_some() => verdict
                    .violations
                    .push(format!("{} is no change of the org's", seen.event_key)),
                None if seen.version.is_some_and(|version| {
                    newest
                        .get(record)
                        .is_some_and(|newest| version < self.history[*newest].version)
                }) =>
                {
                    verdict
                        .violations
                        .push(format!("a stale row of {record} landed on a later change"));
                }
                None => {}
            }
            target.insert(seen.record.clone(), seen.version);
        }
        self.judge_losses(&(&delivered | &read), &number, &mut verdict);
        if !self.server.may_lose_data() && self.journal_losses + self.hospital_losses > 0 {
            verdict
                .violations
                .push("a loss was reported, and nothing was damaged".to_owned());
        }
        self.judge_replay(&keys, &number, &mut verdict);
        let mut after_replay = self.org.clone();
        after_replay.extend(
            self.replayed
                .iter()
                .map(|seen| (seen.record.clone(), seen.version)),
        );
        for (name, rows) in [
            ("the target", &target),
            ("the mirror", &self.mirror),
            ("the replay", &after_replay),
        ] {
            let records: BTreeSet<&String> = self.org.keys().chain(rows.keys()).collect();
            let version = |rows: &Rows, record: &String| rows.get(record).copied().flatten();
            let differing = records
                .into_iter()
                .filter(|record| version(rows, record) != version(&self.org, record));
            verdict.violations.extend(differing.map(|record| {
                format!(
                    "{name} has {record} at {:?}, and the org at {:?}",
                    version(rows, record),
                    version(&self.org, record)
                )
            }));
        }
        verdict
    }

    /// Whether damage can have taken this change, and Handoff has said that it lost some.
    fn may_be_damaged(&self, number: usize) -> bool {
        self.journal_losses > 0 && self.damages.iter().any(|made| number < *made)
    }

    fn refused_rows_of(&self, seen: &Seen) -> impl Iterator<Item = &Seen> {
        let rows = self.refused_rows.iter();
        rows.filter(|row| row.record == seen.record)
    }

    /// Each fault may repeat a window of each shard, and one more event that the shard was sending
    /// from the hospital. False if no fault has such a repeat left.
    fn spend_repeat(
        &self,
        seen: &Seen,
        mut faults: Range<usize>,
        spent: &mut HashMap<(usize, u64), usize>,
    ) -> bool {
        let hash = Sha256::digest(&seen.record)[..8]
            .iter()
            .fold(0_u64, |hash, byte| hash << 8 | u64::from(*byte));
        faults.any(|fault| {
            let spent = spent.entry((fault, hash % self.shards)).or_default();
            *spent += 1;
            *spent <= self.window + 1
        })
    }

    /// A replay sends, in order, only what the target has accepted before. The exception is the
    /// last change that a collapse covered, whose record is read afresh under a new key.
    fn judge_replay(
        &self,
        accepted: &HashSet<&String>,
        number: &dyn Fn(&Seen) -> Option<usize>,
        verdict: &mut Verdict,
    ) {
        let mut newest = HashMap::new();
        for seen in &self.replayed {
            let key = &seen.event_key;
            let follows_refusal = |later: usize| {
                let mut refused = self.refused.iter();
                refused.any(|head| *head < later && self.history[*head].record == seen.record)
                    || self.refused_rows_of(seen).next().is_some()
            };
            let ends_collapse = seen.is_reread && number(seen).is_some_and(follows_refusal);
            if !accepted.contains(key) && !ends_collapse {
                verdict
                    .violations
                    .push(format!("{key} had been replaced, and a replay sent it"));
            }
            if let Some(number) = number(seen)
                && newest.insert(&seen.record, number) > Some(number)
            {
                verdict
                    .violations
                    .push(format!("{key} was replayed after a later event"));
            }
        }
    }

    fn judge_losses(
        &self,
        delivered: &BTreeSet<usize>,
        number: &dyn Fn(&Seen) -> Option<usize>,
        verdict: &mut Verdict,
    ) {
        let mut rereads: HashMap<&str, Vec<&Seen>> = HashMap::new();
        for seen in self.seen.iter().filter(|seen| seen.is_reread) {
            rereads.entry(&seen.record).or_default().push(seen);
        }
        for (missing, change) in self
            .history
            .iter()
            .enumerate()
            .filter(|(number, _)| !delivered.contains(number))
        {
            // Capture is in order, so Salesforce can only have forgotten a change if it forgot all that followed it too.
            let may_have_expired = self
                .expiries
                .iter()
                .any(|made| missing < *made && delivered.range(missing..*made).next().is_none());
            let covers = |seen: &&Seen| {
                let replaces = number(seen)
                    .is_some_and(|head| head <= missing && self.refused.contains(&head))
                    || self.refused_rows_of(seen).any(|row| {
                        row.reconcile == seen.reconcile && row.event_key != seen.event_key
                    });
                (may_have_expired || replaces || self.may_be_damaged(missing))
                    && missing < seen.made
                    && seen.version.is_none_or(|version| version >= change.version)
            };
            match rereads
                .get(change.record.as_str())
                .is_some_and(|rereads| rereads.iter().any(covers))
            {
                true => verdict.superseded += 1,
                false => verdict
                    .violations
                    .push(format!("change {missing} of {} is lost", change.record)),
            }
        }
    }
}
