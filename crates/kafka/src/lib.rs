//! Handoff's Kafka client: the little of librdkafka that a source and a target need. It knows
//! nothing of events or of NATS, and no other crate sees an `rdkafka` type.

mod background;
mod cluster;
mod consumer;
mod error;
mod listener;
mod message;
mod producer;
mod survey;

pub use background::Pending;
pub use cluster::Cluster;
pub use consumer::Consumer;
pub use error::{Error, ErrorKind};
pub use message::Message;
pub use producer::{Producer, Record, Written};
pub use survey::{Extent, Survey};
