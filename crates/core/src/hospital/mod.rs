//! The hospital's rules: what happens to one case, and what a shard's owner does next with all that it holds.

mod case;
mod index;
#[cfg(test)]
mod model;
mod request;

pub use case::{Case, Entry, Parked, Policy, Progress, Rules, Setback, State, Task};
pub use index::{Chore, Collapse, ParkedIndex, Turn};
pub use request::{Edit, Refusal, Replacement, Request, Verb};
