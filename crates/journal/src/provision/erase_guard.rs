//! Keeps Handoff from erasing stores that the server cannot open, as with a wrong encryption key.
//!
//! The server reports such a store as missing. Asked to create it, the server erases its files and
//! only then reports an error. So the checkpoints, which are only a copy, are created first. If
//! that fails in this way, a flag in the leases bucket's metadata stops every program from creating
//! the other stores, however often it is restarted.

use crate::nats::Stream;
use crate::{Error, Result};

/// JetStream's error code.
const CREATE_FAILED: u64 = 10049;
/// The metadata key of the flag. Its value is the erased store's name, or empty.
const FLAG: &str = "handoff.unopened";

/// Whether an attempt to create a store has just erased one that the server could not open.
pub(super) fn was_erased(error: &Error) -> bool {
    error.code() == Some(CREATE_FAILED)
}

pub(super) async fn raise(leases: &Stream, erased_store: &str) -> Result<()> {
    tracing::error!("the NATS server could not open {erased_store}, and has erased it");
    set_flag(leases, erased_store).await
}

pub(super) async fn clear(leases: &Stream) -> Result<()> {
    set_flag(leases, "").await
}

/// Fails while the flag is raised.
pub(super) async fn check(leases: &Stream) -> Result<()> {
    let settings = leases.settings().await?;
    match settings["metadata"][FLAG].as_str() {
        None | Some("") => Ok(()),
        Some(store) => Err(Error::Unsuitable(format!(
            "the NATS server could not open {store}, and making the other stores again would \
             erase them; see its log, and mend its encryption key or its disk. \
             To give up what they hold, run `nats stream rm {}`",
            leases.name
        ))),
    }
}

async fn set_flag(leases: &Stream, value: &str) -> Result<()> {
    let mut settings = leases.settings().await?;
    let flag = &mut settings["metadata"][FLAG];
    if flag.as_str().unwrap_or_default() == value {
        return Ok(());
    }
    *flag = value.into();
    leases.update(settings).await
}
