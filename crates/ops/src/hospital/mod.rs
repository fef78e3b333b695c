//! `handoff hospital`: finding cases, and asking their owners to act on them.

mod command;
mod find;
mod repair;

pub use command::{Outcome, Report, carry_out};
pub use find::{Detail, Filter, Group, Listed, by_id, detail, group, list};
pub use repair::Repair;
