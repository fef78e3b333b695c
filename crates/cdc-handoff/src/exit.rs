//! How a program ends when it has not done its job.

use std::process::ExitCode;

use handoff_core::config::ConfigError;
use handoff_core::text::printable;

pub type Result<T, E = Exit> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Exit code 1.
    #[error("{0}")]
    Failed(String),
    /// Exit code 2: bad usage or configuration.
    #[error("{0}")]
    Usage(String),
}

impl Exit {
    pub fn report(self) -> ExitCode {
        eprintln!("error: {}", printable(&self.to_string(), 4000));
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

impl From<ConfigError> for Exit {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<handoff_journal::Error> for Exit {
    fn from(error: handoff_journal::Error) -> Self {
        match error {
            handoff_journal::Error::Config(error) => error.into(),
            error => Self::Failed(error.to_string()),
        }
    }
}

impl From<handoff_ops::Error> for Exit {
    fn from(error: handoff_ops::Error) -> Self {
        match error {
            handoff_ops::Error::Usage(message) => Self::Usage(message),
            handoff_ops::Error::Config(error) => error.into(),
            handoff_ops::Error::Journal(error) => error.into(),
            error => Self::Failed(error.to_string()),
        }
    }
}
