//! Data that is gone although Handoff did not remove it.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::keys;

/// How many of one owner's losses are kept in full: the first half of these, and the newest.
const MOST_KEPT: usize = 100;
/// The id of the entry that stands for the rest.
const REST: &str = "rest";

/// One loss. It is reported until an operator dismisses it, and never holds a field value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    /// A loss that is found again has the same id, and is recorded once.
    pub id: String,
    pub owner: Owner,
    /// What is gone, in the terms of whoever could send it again: `messages 11 to 410 of stream JOBS`.
    pub range: String,
    /// The most events that the range can hold, if that is known.
    pub events: Option<u64>,
    pub cause: String,
    pub remedy: Remedy,
    #[serde(with = "crate::time")]
    pub found_at: Timestamp,
}

/// Whose data was lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "lowercase")]
pub enum Owner {
    Source(String),
    Route(String),
    /// One of Handoff's streams or buckets, such as `state`.
    Store(String),
}

/// What Handoff does to make up for a loss.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remedy {
    /// Nothing can be done.
    None,
    Reconcile,
    /// An operator cancelled a reconcile, and can ask for another.
    OnRequest,
    /// The source goes back, and reads what its origin still has.
    ReadAgain,
    /// The events were parked again, from the journal or from their records' current state.
    Restored,
    /// Every route had finished with the events.
    NotNeeded,
}

impl Loss {
    /// A loss of an unknown number of events, which nothing makes up for.
    pub fn new(owner: Owner, range: impl Into<String>, cause: impl Into<String>) -> Self {
        let range = range.into();
        Self {
            id: keys::digest([range.as_str()]),
            owner,
            range,
            events: None,
            cause: cause.into(),
            remedy: Remedy::None,
            found_at: Timestamp::now(),
        }
    }

    /// Adds this to its owner's losses, oldest first. False if they have it already.
    pub fn add_to(&self, losses: &mut Vec<Self>) -> bool {
        if losses.iter().any(|known| known.id == self.id) {
            return false;
        }
        losses.push(self.clone());
        if losses.len() > MOST_KEPT {
            let folded = losses.remove(MOST_KEPT / 2 + 1);
            let rest = &mut losses[MOST_KEPT / 2];
            rest.id = REST.to_owned();
            rest.range = "more, which only the log names".to_owned();
            rest.events = rest.events.zip(folded.events).map(|(a, b)| a + b);
            if folded.remedy == Remedy::None {
                rest.remedy = Remedy::None;
            }
        }
        true
    }
}

/// All but the owner: `messages 11 to 410 of stream JOBS (up to 400): the stream dropped them; …`
impl Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.range)?;
        if let Some(events) = self.events {
            write!(formatter, " (up to {events})")?;
        }
        write!(formatter, ": {}; {}", self.cause, self.remedy)
    }
}

impl Owner {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Source(_) => "source",
            Self::Route(_) => "route",
            Self::Store(_) => "store",
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Source(name) | Self::Route(name) | Self::Store(name)) = self;
        name
    }
}

impl Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.kind(), self.name())
    }
}

impl Display for Remedy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "Handoff cannot get them back",
            Self::Reconcile => "a reconcile sends their records' current state",
            Self::OnRequest => "until then targets may be out of date",
            Self::ReadAgain => "the source reads again what its origin still has",
            Self::Restored => "they are parked again, and their keys stayed held",
            Self::NotNeeded => "they had been delivered, so only a replay will miss them",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_losses_keeps_its_ends_and_its_total() {
        let loss = |number: u64| Loss {
            events: Some(2),
            ..Loss::new(Owner::Source("jobs".into()), number.to_string(), "dropped")
        };
        let mut losses = Vec::new();
        for number in 1..=1000 {
            assert!(loss(number).add_to(&mut losses));
            assert!(!loss(number).add_to(&mut losses));
        }
        assert_eq!(losses.len(), MOST_KEPT);
        assert_eq!([&losses[0].range, &losses[99].range], ["1", "1000"]);
        assert_eq!(losses.iter().flat_map(|it| it.events).sum::<u64>(), 2000);
    }
}
