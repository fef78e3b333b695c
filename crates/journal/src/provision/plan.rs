//! One stream as it should be, and the change that gets it there.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::nats::Stream;
use crate::{Error, Result};

pub(super) const MIB: u64 = 1 << 20;

// JetStream's error codes.
const TOO_MANY_STREAMS: u64 = 10027;
const NO_ROOM: u64 = 10047;
const INVALID_SETTINGS: u64 = 10052;
const NOT_CLUSTERED: u64 = 10074;
pub(super) const STREAM_TOO_LARGE: u64 = 10122;

pub(super) struct Plan {
    pub kind: &'static str,
    pub stream: Stream,
    /// Settings that are given only when the stream is made. An operator may change them later.
    pub initial: Value,
    /// Settings that are kept equal to the configuration.
    pub configured: Value,
    pub default_limit: DefaultLimit,
}

/// The byte limit of a store for which the configuration names none.
#[derive(Clone, Copy)]
pub(super) struct DefaultLimit {
    pub largest: u64,
    /// The store gets at most the server's free space divided by this.
    divisor: u64,
}

/// Each holds all of the stream's settings.
pub(super) enum Change {
    Create(Value),
    Update(Value),
}

impl DefaultLimit {
    pub fn new(largest: u64, divisor: u64) -> Self {
        Self { largest, divisor }
    }

    pub fn within(self, free_bytes: u64) -> u64 {
        (free_bytes / self.divisor).clamp(MIB, self.largest)
    }
}

impl Plan {
    pub fn configured_limit(&self) -> Option<u64> {
        self.configured["max_bytes"].as_u64()
    }

    /// `None` if the stream is already as it should be.
    pub async fn needed_change(&self) -> Result<Option<Change>> {
        let found = match self.stream.settings().await {
            Ok(settings) => settings,
            Err(Error::Missing(_)) => return Ok(Some(Change::Create(self.new_settings()))),
            Err(error) => return Err(error),
        };
        let wanted = merged(found.clone(), &self.configured);
        if wanted == found {
            return Ok(None);
        }
        self.check_limit(found["max_bytes"].as_u64()).await?;
        Ok(Some(Change::Update(wanted)))
    }

    fn new_settings(&self) -> Value {
        let settings = json!({"name": self.stream.name, "max_bytes": self.default_limit.largest});
        let settings = merged(settings, &self.initial);
        merged(settings, &self.configured)
    }

    /// Refuses to lower the limit to near what the stream holds. The server would meet the new
    /// limit by deleting the oldest messages, delivered or not.
    async fn check_limit(&self, present_limit: Option<u64>) -> Result<()> {
        let Some(limit) = self.configured_limit() else {
            return Ok(());
        };
        if present_limit.is_some_and(|present| limit >= present) {
            return Ok(());
        }
        let held = self.stream.state().await?.bytes;
        if limit >= held + held / 4 {
            return Ok(());
        }
        let name = &self.stream.name;
        Err(Error::Unsuitable(format!(
            "{name} holds {held} bytes, too many to lower its max_bytes that far without losing some"
        )))
    }
}

impl Change {
    /// Refusals that the user can mend become [`Error::Unsuitable`], with advice.
    pub async fn apply(&self, stream: &Stream) -> Result<()> {
        let (Self::Create(settings) | Self::Update(settings)) = self;
        let send = async |settings| match self {
            Self::Create(_) => stream.create(settings).await,
            Self::Update(_) => stream.update(settings).await,
        };
        let mut outcome = send(settings.clone()).await;
        if let Some(longest) = outcome.as_ref().err().and_then(longest_duplicate_window) {
            tracing::warn!("journal.dedupe_window is {longest:#}, the most that the server allows");
            let window = json!({"duplicate_window": longest.as_nanos() as u64});
            outcome = send(merged(settings.clone(), &window)).await;
        }
        match outcome {
            Err(error) if error.code() == Some(STREAM_TOO_LARGE) => {
                Err(Error::Unsuitable(format!(
                    "the NATS account allows no stream of {} bytes ({}); \
                 lower max_bytes, or raise the account's disk_max_stream_bytes",
                    settings["max_bytes"], stream.name
                )))
            }
            Err(error) if error.code() == Some(TOO_MANY_STREAMS) => {
                Err(Error::Unsuitable(format!(
                    "the NATS account may have no more streams ({}); Handoff needs 7, \
                 so raise the account's max_streams",
                    stream.name
                )))
            }
            Err(error) if is_out_of_room(&error) => Err(Error::Unsuitable(format!(
                "the NATS server has no room for {} more bytes ({}); \
                 lower max_bytes, or raise the server's max_file_store",
                settings["max_bytes"], stream.name
            ))),
            Err(error) if error.code() == Some(NOT_CLUSTERED) => Err(Error::Unsuitable(
                "the NATS server is not in a cluster; set nats.replicas to 1".to_owned(),
            )),
            outcome => outcome,
        }
    }
}

/// The server's limit, if that is why it refused a stream's settings. Only its text tells.
fn longest_duplicate_window(error: &Error) -> Option<SignedDuration> {
    let Error::Refused {
        code: INVALID_SETTINGS,
        description,
    } = error
    else {
        return None;
    };
    let (_, limit) = description
        .strip_prefix("duplicates window")?
        .split_once("limit of ")?;
    limit.parse().ok()
}

/// Whether the server refused a stream's limit because it cannot reserve that much.
pub(super) fn is_out_of_room(error: &Error) -> bool {
    matches!(error, Error::Full(_)) || error.code() == Some(NO_ROOM)
}

/// `settings`, with the keys of `overrides` added or replaced.
pub(super) fn merged(mut settings: Value, overrides: &Value) -> Value {
    if let (Some(settings), Some(overrides)) = (settings.as_object_mut(), overrides.as_object()) {
        settings.extend(overrides.clone());
    }
    settings
}
