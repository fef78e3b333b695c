//! The simulated org, as its clients see it.

mod control;
mod mq;
mod node_client;
mod oauth;
mod rest;
