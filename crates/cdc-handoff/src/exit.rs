//! How a program ends when it has not done its job.

use std::process::ExitCode;

use handoff_core::config::ConfigError;
use handoff_core::text::printable;
use handoff_ops::ErrorKind;

pub type Result<T, E = Exit> = std::result::Result<T, E>;

/// The last words of a program, and its exit code.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Exit {
    /// Exit code 1.
    #[error("{0}")]
    Failed(String),
    /// Exit code 2: bad usage or configuration.
    #[error("{0}")]
    Usage(String),
}

impl Exit {
    /// Prints the message to stderr.
    pub fn report(self) -> ExitCode {
        eprintln!("error: {}", printable(&self.to_string(), 4000));
        match self {
            Self::Failed(_) => ExitCode::from(1),
            Self::Usage(_) => ExitCode::from(2),
        }
    }
}

impl From<ConfigError> for Exit {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<handoff_journal::Error> for Exit {
    fn from(error: handoff_journal::Error) -> Self {
        handoff_ops::Error::from(error).into()
    }
}

impl From<handoff_ops::Error> for Exit {
    fn from(error: handoff_ops::Error) -> Self {
        let message = error.to_string();
        match error.kind() {
            ErrorKind::BadRequest | ErrorKind::UnknownRoute | ErrorKind::Config => {
                Self::Usage(message)
            }
            ErrorKind::NotFound
            | ErrorKind::Conflict
            | ErrorKind::Unavailable
            | ErrorKind::Internal => Self::Failed(message),
        }
    }
}
