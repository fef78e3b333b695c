//! `handoff hospital`: finding cases, and asking workers to act on them.
//!
//! Only the worker that owns a shard sends its events. A command therefore writes a request into
//! each case, and watches the case for the outcome.

mod command;
mod find;
mod group;
mod obstacle;
mod outcome;
mod rehearsal;
mod release;
mod remedy;
mod repair;

pub use command::{Command, carry_out};
pub use find::{Detail, Filter, Listed, Selection, by_id, detail, list, select};
pub use group::{Group, ResponseKind, group};
pub use outcome::{Ending, Outcome, Report};
pub use rehearsal::{Rehearsal, rehearse};
pub use remedy::{Remedy, remedies};
pub use repair::{Change, Repair};
