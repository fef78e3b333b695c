//! Where NATS is.

use handoff_core::config::{Config, Secret};
use handoff_journal::{Connection, History};

use crate::data_dir::DataDir;

/// The servers that the file names, or the one that `handoff run` starts.
#[derive(Clone)]
pub struct NatsAddress {
    pub urls: Secret,
    /// Only the server of `handoff run` has one here. The file has any other credentials.
    pub token: Option<Secret>,
    /// The same goes for this.
    pub data_dir: Option<DataDir>,
}

impl NatsAddress {
    /// What the server's files show of the stores, if they are Handoff's to look at.
    pub fn history(&self) -> History {
        if self.data_dir.as_ref().is_some_and(DataDir::has_journal) {
            History::Existed
        } else {
            History::Unknown
        }
    }

    /// `program` is the name under which the server lists the connection.
    pub async fn connect(
        &self,
        config: &Config,
        program: &str,
    ) -> handoff_journal::Result<Connection> {
        Connection::open(&self.urls, self.token.as_ref(), &config.nats, program).await
    }
}
