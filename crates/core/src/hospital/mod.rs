//! The hospital's rules: what happens to one case, and what a shard's owner does next with all that it holds.

mod audit;
mod case;
mod hold;
mod index;
#[cfg(test)]
mod model;
mod note;
mod parked;
mod request;
mod schedule;
mod state;

pub use audit::{Action, Entry, Resolution};
pub use case::Case;
pub use hold::{Hold, Holds};
pub use index::{Chore, Collapse, DueEvent, ParkedIndex, TargetHistory, key_hash};
pub use note::{CallHistory, Decision, Gone, Note, SHORTEST_DOUBT};
pub use parked::{Parked, Progress, Setback, Task};
pub use request::{Edit, Refusal, Replacement, Request, Verb};
pub use state::{Policy, Rules, State};
