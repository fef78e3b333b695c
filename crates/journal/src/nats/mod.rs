//! A thin layer over JetStream's API, which the stores are built on.
//!
//! It uses async-nats's types but sends its own requests, because the stores depend on three things
//! that the client's calls do not give: a request is never held back to be sent after a reconnect,
//! reads that decide anything are answered by the stream's leader, and the subjects are exactly
//! those that `nats/users.conf` permits.

mod blocks;
mod bucket;
mod connect;
mod connection;
mod consumer;
mod publish;
mod scan;
mod stream;
mod write_failures;

pub(crate) use bucket::{Bucket, Entry};
pub use connect::MINIMUM_SERVER;
pub use connection::Connection;
pub use consumer::ConsumerState;
pub(crate) use consumer::{ACK_WAIT, Consumer, DeliveryInfo, Replica, durable_config, pull_limit};
pub use publish::Published;
pub use stream::StreamState;
pub(crate) use stream::{FencedWrites, Message, Stream, StreamInfo, fenced_on};
pub use write_failures::WriteFailure;
