//! Every test that needs real processes. They link as one binary, which keeps the build short.
#![allow(clippy::unwrap_used)]

mod harness;
mod routes;
mod simulator;
pub mod support;
