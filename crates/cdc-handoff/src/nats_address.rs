//! Where NATS is.

use handoff_core::config::{Config, Secret};
use handoff_journal::Connection;

/// The servers that the file names, or the one that `handoff run` starts.
#[derive(Clone)]
pub struct NatsAddress {
    pub urls: Secret,
    /// Only the server of `handoff run` has one here. The file has any other credentials.
    pub token: Option<Secret>,
}

impl NatsAddress {
    /// `program` is the name under which the server lists the connection.
    pub async fn connect(
        &self,
        config: &Config,
        program: &str,
    ) -> handoff_journal::Result<Connection> {
        Connection::open(&self.urls, self.token.as_ref(), &config.nats, program).await
    }
}
