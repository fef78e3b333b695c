//! What the operator's commands do. It gives back data, and never knows terminals.

pub mod asyncapi;
pub mod check;
pub mod events;
pub mod hospital;
pub mod org;
pub mod reconcile;
pub mod replay;
pub mod route;
pub mod status;
pub mod transform;

use handoff_core::config::{Config, ConfigError};
use handoff_salesforce::Org;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command asks for something that cannot be.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Journal(#[from] handoff_journal::Error),
    #[error(transparent)]
    Salesforce(#[from] handoff_salesforce::Error),
}

/// The configured org. Nothing is sent yet.
pub fn org(config: &Config) -> Result<Org, ConfigError> {
    Org::configured(config)
}
