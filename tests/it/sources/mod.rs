//! Platform events, queues and polls.

mod anypoint_mq;
mod every_kind;
mod http_poll;
mod object_poll;
mod platform;
mod queue;
pub mod rig;
