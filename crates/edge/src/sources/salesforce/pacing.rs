//! Keeps bulk reads from crowding out live events, and from spending the org's API calls.

use std::time::Duration;

use handoff_core::timing::scaled;

use super::context::OrgContext;
use crate::error::{SourceError, SourceErrorKind};
use crate::janitor::CROWDED;
use crate::source::Context;

const MOST_UNDELIVERED: f64 = 0.5;
/// Beyond this the janitor has had its chance, and what fills the journal is too young to purge.
const MOST_FILL: f64 = CROWDED + 0.05;
/// A page of rows of some 2 KiB then takes a sixteenth of a small journal.
const JOURNAL_BYTES_PER_ROW: u64 = 32 << 10;
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_secs(1);

/// How many rows a page may have. It is an error if the journal has no room for a page now.
pub async fn rows_that_fit(context: &Context) -> Result<usize, SourceError> {
    let journal = &context.journal;
    let usage = journal.events().usage().await?;
    let pause = SourceErrorKind::Throttled(scaled(LOOK_FOR_ROOM_EVERY));
    // A survey is costly, and a journal that is less full than this cannot fail it.
    if usage.fill() > MOST_UNDELIVERED {
        let survey = journal.retention().survey().await?;
        if survey.undelivered_fill() > MOST_UNDELIVERED {
            let message = "paused while undelivered events fill half the journal; \
                           it goes on as the routes catch up";
            return Err(SourceError::new(pause, message));
        }
    }
    if usage.fill() > MOST_FILL {
        let message = "paused until delivered events are old enough to purge; \
                       raise journal.max_bytes to go faster";
        return Err(SourceError::new(pause, message));
    }
    let rows = usize::try_from(usage.max_bytes / JOURNAL_BYTES_PER_ROW).unwrap_or(usize::MAX);
    Ok(rows.max(1))
}

/// Fails while the org has used more of its daily API calls than `salesforce.api_share`.
pub async fn check_api_share(context: &OrgContext) -> Result<(), SourceError> {
    let share = context.config.api_share();
    if context.org.is_still_past(share).await? {
        let message = format!(
            "paused while {share}% of the org's daily API calls are used (salesforce.api_share)"
        );
        return Err(SourceError::new(SourceErrorKind::Persistent, message));
    }
    Ok(())
}
