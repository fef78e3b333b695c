//! A case's audit trail: who did what to it, when and why.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::request::{Request, Verb};

/// The `who` of an entry that no operator asked for.
pub(super) const HANDOFF: &str = "handoff";

// A resolution is stored as these words. Changing them would change the stored format.
const DELIVERED: &str = "delivered";
const FILTERED: &str = "dropped by the route's filter";
const COLLAPSED_WITH: &str = "collapsed with case ";

/// A line of the audit trail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredEntry")]
pub struct Entry {
    #[serde(with = "crate::time")]
    pub at: Timestamp,
    pub who: String,
    pub what: Action,
    /// For people to read. Code asks the other fields.
    pub why: Option<String>,
    /// What a repair changed. It holds names and no values, because it outlasts the case's event.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// Set on the entry that resolves a case. It is stored as `why`.
    #[serde(skip)]
    pub resolution: Option<Resolution>,
}

/// What happened to a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Failed,
    Retry,
    Refetch,
    Repair,
    Collapse,
    Skip,
    Discard,
    /// The case was resolved before an operator's request was taken up.
    Overtaken,
    Resolved,
}

/// Why a case's event needs nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// The target has the event, or the event that was sent in its place.
    Delivered,
    /// The route's filter dropped it.
    Filtered,
    /// It waited behind the case with this id, and that case's collapse covers it.
    CollapsedWith(u64),
}

/// An [`Entry`] as JSON holds it.
#[derive(Deserialize)]
struct StoredEntry {
    #[serde(with = "crate::time")]
    at: Timestamp,
    who: String,
    what: Action,
    why: Option<String>,
    #[serde(default)]
    changed: Vec<String>,
}

impl Entry {
    /// Something that Handoff did by itself.
    pub(super) fn automatic(at: Timestamp, what: Action, why: &str) -> Self {
        Self {
            at,
            who: HANDOFF.to_owned(),
            what,
            why: Some(why.to_owned()),
            changed: Vec::new(),
            resolution: None,
        }
    }

    pub(super) fn requested(request: &Request) -> Self {
        Self {
            at: request.at,
            who: request.who.clone(),
            what: Action::from(&request.verb),
            why: request.why.clone(),
            changed: match &request.verb {
                Verb::Repair(edit) => edit.names(),
                _ => Vec::new(),
            },
            resolution: None,
        }
    }

    pub(super) fn resolved(at: Timestamp, how: Resolution) -> Self {
        Self {
            resolution: Some(how),
            ..Self::automatic(at, Action::Resolved, &how.to_string())
        }
    }
}

impl From<StoredEntry> for Entry {
    fn from(stored: StoredEntry) -> Self {
        let resolution = match (stored.what, &stored.why) {
            (Action::Resolved, Some(why)) => Resolution::from_stored(why),
            _ => None,
        };
        Self {
            at: stored.at,
            who: stored.who,
            what: stored.what,
            why: stored.why,
            changed: stored.changed,
            resolution,
        }
    }
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Retry => "retry",
            Self::Refetch => "refetch",
            Self::Repair => "repair",
            Self::Collapse => "collapse",
            Self::Skip => "skip",
            Self::Discard => "discard",
            Self::Overtaken => "overtaken",
            Self::Resolved => "resolved",
        }
    }
}

impl From<&Verb> for Action {
    fn from(verb: &Verb) -> Self {
        match verb {
            Verb::Retry => Self::Retry,
            Verb::Refetch => Self::Refetch,
            Verb::Repair(_) => Self::Repair,
            Verb::Collapse => Self::Collapse,
            Verb::Skip => Self::Skip,
            Verb::Discard => Self::Discard,
        }
    }
}

impl Verb {
    /// The word for it on the command line and in the audit trail.
    pub fn name(&self) -> &'static str {
        Action::from(self).as_str()
    }
}

impl Resolution {
    fn from_stored(text: &str) -> Option<Self> {
        match text {
            DELIVERED => Some(Self::Delivered),
            FILTERED => Some(Self::Filtered),
            _ => {
                let id = text.strip_prefix(COLLAPSED_WITH)?.parse().ok()?;
                Some(Self::CollapsedWith(id))
            }
        }
    }
}

impl Display for Resolution {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Delivered => formatter.write_str(DELIVERED),
            Self::Filtered => formatter.write_str(FILTERED),
            Self::CollapsedWith(id) => write!(formatter, "{COLLAPSED_WITH}{id}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// An entry as the first release wrote it.
    fn stored(what: &str, why: &str) -> Value {
        json!({"at": "2026-03-01T09:30:00.000Z", "who": "handoff", "what": what, "why": why})
    }

    fn read(json: &Value) -> Entry {
        serde_json::from_value(json.clone()).unwrap()
    }

    #[test]
    fn resolutions_of_the_first_release_are_read_and_written_alike() {
        for (why, how) in [
            ("delivered", Resolution::Delivered),
            ("dropped by the route's filter", Resolution::Filtered),
            ("collapsed with case 17", Resolution::CollapsedWith(17)),
        ] {
            let json = stored("resolved", why);
            let entry = read(&json);
            assert_eq!(entry.resolution, Some(how));
            assert_eq!(json!(Entry::resolved(entry.at, how)), json);
        }
    }

    #[test]
    fn actions_keep_their_stored_names() {
        for what in [
            "failed",
            "retry",
            "refetch",
            "repair",
            "collapse",
            "skip",
            "discard",
            "overtaken",
            "resolved",
        ] {
            let json = stored(what, "a reason");
            let entry = read(&json);
            assert_eq!(entry.what.as_str(), what);
            assert_eq!(json!(entry), json);
        }
    }

    #[test]
    fn an_operators_reason_is_never_taken_for_a_resolution() {
        assert_eq!(read(&stored("discard", "delivered")).resolution, None);
    }
}
