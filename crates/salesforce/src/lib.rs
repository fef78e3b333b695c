//! Handoff's Salesforce client: OAuth, Pub/Sub, Avro decoding and REST. Everything starts from an
//! [`Org`].

mod auth;
mod clock;
mod decode;
mod error;
mod http;
pub mod ids;
mod jwt;
mod known;
mod metrics;
mod names;
mod org;
mod proxy;
mod pubsub;
mod rest;

pub use decode::{
    ChangeEvent, ChangeKind, DecodeError, DecodeErrorKind, Decoded, EventSchema, Resync,
};
pub use error::{Error, ErrorKind, Outcome, Recovery};
pub use known::{Entity, KnownFields};
pub use names::FieldSet;
pub use org::Org;

pub use pubsub::{Fetched, MAX_CREDIT, Publication, RawEvent, Start, Subscription, Topic};
pub use rest::{
    Current, Cursor, Deletion, Deletions, Describe, EventFields, Field, FieldType, MOST_RECORDS,
    Operation, Page, PageQuery, Row, SaveRules, Saved, Selection, Write, comparable,
};
