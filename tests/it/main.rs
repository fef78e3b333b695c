//! Every test that needs real processes. They link as one binary, which keeps the build short.
#![allow(clippy::unwrap_used)]

mod asyncapi;
mod capture;
mod checker;
mod console;
mod convergence;
mod delivery;
mod deploy;
mod erase;
mod harness;
mod hospital;
mod kafka;
mod operations;
mod postgres;
mod programs;
mod real_orgs;
mod release;
mod retention;
mod routes;
mod salesforce_target;
mod simulator;
mod sources;
mod stores;
pub mod support;
