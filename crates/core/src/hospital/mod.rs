//! The hospital's rules: what happens to one case, and what a shard's owner does next with all that it holds.

mod case;
#[cfg(test)]
mod model;
mod request;
mod ward;

pub use case::{Case, Entry, Parked, Policy, Progress, Rules, Setback, State, Task};
pub use request::{Edit, Refusal, Replacement, Request, Verb};
pub use ward::{Chore, Collapse, Turn, Ward};
