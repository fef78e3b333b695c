//! `handoff reconcile`: what it would cost, asking the active edge for it, following it, and
//! cancelling it.

mod cancel;
mod follow;
mod plan;

pub use cancel::{Cancelled, Unfinished, cancel, unfinished};
pub use follow::{Completed, require_all_read};
pub use plan::{Plan, Records, Request, plan};
