use handoff_core::config::ConfigError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No answer. A write may still have been stored.
    #[error("NATS: {0}")]
    Unavailable(String),
    #[error("{0} is full")]
    Full(String),
    #[error("{0} does not exist")]
    Missing(String),
    /// A write expected another to be the last on its subject.
    #[error("another program wrote first")]
    Conflict,
    #[error("the batch holds an event that is already journaled")]
    Duplicate,
    /// The lease has run out, or a newer owner has written.
    #[error("another program has taken over")]
    Fenced,
    #[error("NATS refused: {description} (code {code})")]
    Refused { code: u64, description: String },
    #[error("cannot read {what}: {why}")]
    Unreadable { what: String, why: String },
    /// The server or the stores cannot serve this configuration.
    #[error("{0}")]
    Unsuitable(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl Error {
    /// Whether it takes a change to the configuration or the server to mend this.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Config(_) | Self::Unsuitable(_))
    }

    pub(crate) fn unavailable(error: impl std::error::Error) -> Self {
        Self::Unavailable(handoff_core::text::causes(&error))
    }

    pub(crate) fn unreadable(what: impl Into<String>, why: impl ToString) -> Self {
        Self::Unreadable {
            what: what.into(),
            why: why.to_string(),
        }
    }

    /// serde's own message may quote a field value.
    pub(crate) fn bad_json(what: impl Into<String>, error: &serde_json::Error) -> Self {
        Self::unreadable(
            what,
            format!(
                "it is not the JSON that Handoff writes (column {})",
                error.column()
            ),
        )
    }
}
