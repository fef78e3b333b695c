//! What the operator's commands do, one module for each. Everything here returns data and knows
//! nothing of terminals, so that any front end can call it.

mod alone;
pub mod asyncapi;
pub mod check;
pub mod erase;
mod error;
pub mod events;
pub mod hospital;
pub mod memory;
pub mod org;
pub mod reconcile;
pub mod record;
pub mod replay;
pub mod route;
pub mod status;
pub mod stores;
pub mod transform;
pub mod verify;

pub use error::{Error, ErrorKind, Result};
