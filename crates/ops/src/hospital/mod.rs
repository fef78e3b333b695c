//! `handoff hospital`: finding cases, and asking workers to act on them.
//!
//! Only the worker that owns a shard sends its events. A command therefore writes a request into
//! each case, and watches the case for the outcome.

mod command;
mod detail;
mod filter;
mod find;
mod fingerprint;
mod group;
mod index;
mod matches;
mod obstacle;
mod outcome;
mod rehearsal;
mod release;
mod remedy;
mod repair;
mod summary;
mod watch;

pub use command::{Command, Progress, Step, carry_out};
pub use detail::{Detail, Listed, by_id, by_key, detail};
pub use filter::{Filter, Selection};
pub use find::{list, select};
pub use fingerprint::Fingerprint;
pub use group::{Group, ResponseKind};
pub use index::CaseIndex;
pub use matches::{Matches, Row, read_cases};
pub use outcome::{Ending, Outcome, Report};
pub use rehearsal::{Rehearsal, rehearse};
pub use remedy::{Remedy, remedies};
pub use repair::{Change, Repair};
pub use summary::Summary;
