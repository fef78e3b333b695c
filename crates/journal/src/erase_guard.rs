//! A server reports a store that it cannot open as missing, and erases it when asked to make it. The checkpoints are
//! made first and can be spared. If they could not be opened, a note in the leases bucket's metadata keeps every
//! program from making the rest, however often it is started.

use serde::de::IgnoredAny;

use crate::stream::Stream;
use crate::{Error, Result};

pub(crate) const CODE: u64 = 10049;
const NOTE: &str = "handoff.unopened";

/// `None` takes the note away.
pub(crate) async fn note(leases: &Stream, store: Option<&str>) -> Result<()> {
    store.inspect(|store| {
        tracing::error!("the NATS server could not open {store}, and has erased it")
    });
    let mut settings = leases.info().await?.config;
    let noted = std::mem::replace(
        &mut settings["metadata"][NOTE],
        store.unwrap_or_default().into(),
    );
    if noted.as_str().unwrap_or_default() != store.unwrap_or_default() {
        leases.api::<IgnoredAny>("STREAM.UPDATE", settings).await?;
    }
    Ok(())
}

pub(crate) async fn refuse(leases: &Stream) -> Result<()> {
    match leases.info().await?.config["metadata"][NOTE].as_str() {
        None | Some("") => Ok(()),
        Some(store) => Err(Error::Unsuitable(format!(
            "the NATS server could not open {store}, and making the other stores again would erase them; see its log, \
             and mend its encryption key or its disk. To give up what they hold, run `nats stream rm {}`",
            leases.name
        ))),
    }
}
