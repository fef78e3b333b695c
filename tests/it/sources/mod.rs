//! Platform events, queues and polls.

mod every_kind;
mod http_poll;
mod object_poll;
mod platform;
mod queue;
pub mod rig;
