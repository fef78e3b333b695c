//! What is recorded about one route.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What all programs must agree on about a route. It stays when the route leaves the configuration,
/// so that the route's backlog is kept until an operator removes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteRecord {
    pub name: String,
    /// Tells this route from an earlier one of the same name that was removed.
    pub id: String,
    /// When the route was first recorded.
    pub since: Timestamp,
    /// The route begins after this journal sequence.
    pub start: u64,
    /// The journal that `start` and `joined` count in. This record can outlive that journal.
    pub journal_id: String,
    pub sources: Vec<String>,
    /// For each source that was added to the route later, the journal's last sequence at the time.
    #[serde(default)]
    pub joined: BTreeMap<String, u64>,
    /// When a source was last added.
    pub widened: Option<Timestamp>,
    /// What tells which events the route has dropped, since nothing records each one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<FilterRecord>,
    /// Whether the edge is to send the route every existing record of each source, once.
    pub backfill: bool,
    pub paused: bool,
    /// Whether a replay paused the route, and is to resume it.
    #[serde(default)]
    pub replaying: bool,
    /// Whether an operator has removed the route.
    pub removed: bool,
    /// The names that it has had, the oldest first. No other route may have one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    /// Set while its stores are copied to this name. No worker runs it meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renaming_to: Option<String>,
    /// Rises with each change to this record. Workers restart the route when it does, and report
    /// the generation that they run.
    pub generation: u64,
}

/// The settings that decide which events a route drops, as last seen in every running program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilterRecord {
    /// From `Route::filter_hash`.
    pub hash: String,
    /// Events up to this journal sequence may have met other settings.
    pub after: u64,
    /// Events up to this one may have met a release that did not note what it read for `when`.
    #[serde(default, rename = "notedAfter")]
    pub noted_after: u64,
}

impl RouteRecord {
    /// The name in the keys by which targets recognise a repeat. A rename leaves it as it is.
    pub fn first_name(&self) -> &str {
        self.former_names.first().unwrap_or(&self.name)
    }

    /// What its consumers are labelled with. A rename changes it, so that a consumer which is left from an
    /// earlier time under the same name does not count.
    pub(crate) fn consumer_label(&self) -> String {
        match self.former_names.len() {
            0 => self.id.clone(),
            renames => format!("{}-{renames}", self.id),
        }
    }

    /// Its former names, and then its present one.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.former_names
            .iter()
            .chain([&self.name])
            .map(String::as_str)
    }

    /// Whether it has had this name, or is getting it.
    pub fn has_other_name(&self, name: &str) -> bool {
        let mut others = self.former_names.iter().chain(&self.renaming_to);
        name != self.name && others.any(|other| other == name)
    }

    /// Whether it takes an event or a reconcile that is `only` for one route, or for all.
    pub fn is_addressed_by(&self, only: Option<&String>) -> bool {
        only.is_none_or(|only| self.names().any(|name| name == only))
    }
    /// Whether the event at `sequence` may have met settings other than those with this hash.
    pub fn may_have_had_other_filter(&self, hash: Option<&str>, sequence: u64) -> bool {
        let differs =
            |filter: &FilterRecord| hash != Some(&filter.hash) || sequence <= filter.after;
        self.filter.as_ref().is_some_and(differs)
    }

    /// The next generation, with those of `sources` that it lacks. `None` if it has them all.
    pub(crate) fn with_sources(&self, sources: &[String], last_sequence: u64) -> Option<Self> {
        let mut record = self.clone();
        record.generation += 1;
        for source in sources {
            if !self.sources.contains(source) {
                record.sources.push(source.clone());
                record.joined.insert(source.clone(), last_sequence);
                record.widened = Some(Timestamp::now());
            }
        }
        (record.sources != self.sources).then_some(record)
    }

    /// Makes the route read a new journal from its start.
    pub(crate) fn move_to_journal(&mut self, journal_id: &str) {
        self.start = 0;
        self.joined.clear();
        self.filter = None;
        self.journal_id = journal_id.to_owned();
    }
}
