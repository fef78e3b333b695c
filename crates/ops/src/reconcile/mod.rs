//! `handoff reconcile`: what it would cost, asking the active edge for it, and following it.

mod follow;
mod plan;

pub use follow::{Completed, require_all_read};
pub use plan::{Plan, Records, Request, plan};
