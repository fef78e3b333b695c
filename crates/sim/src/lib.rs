//! A simulated Salesforce org: OAuth, the Pub/Sub API and REST over one set of records, with faults
//! to switch on. [`mq`] has queues in Anypoint MQ.
//!
//! [`Sim::start`] serves an [`Org`] and dereferences to it, so a test calls `sim.create("Account",
//! json!({…}))`. Field values go in and come out as an envelope has them: flat REST names,
//! datetimes as `2026-01-31T10:30:00.000Z`.

mod control;
mod error;
mod events;
mod faults;
mod listener;
pub mod mq;
mod oauth;
mod org;
mod pubsub;
mod rest;
mod server;
mod tally;
mod traffic;

pub use error::{Error, Result};
pub use events::Sample;
pub use faults::Faults;
pub use oauth::{CLIENT_ID, CLIENT_SECRET, USERNAME};
pub use org::{
    Announcement, Call, Change, Fields, HistoryEntry, Kind, Operation, Org, Quirks, Trigger,
};
pub use pubsub::{StreamError, SubscribeRequest};
pub use server::{Options, Sim};
pub use tally::Tally;
pub use traffic::Traffic;
