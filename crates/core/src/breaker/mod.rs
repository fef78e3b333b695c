//! A route's circuit breaker, and the rules that tell a bad event from a bad target.
//!
//! Both are functions of what happened and when. Neither reads a clock or waits.

mod circuit;
#[cfg(test)]
mod tests;
mod triage;

pub use circuit::{Admission, Breaker, Sender};
pub use triage::{Evidence, FailedAttempt, PATIENCE, Ruling, triage};
