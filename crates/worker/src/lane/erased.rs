//! Takes erased events out of a lane's hospital, before the lane sends anything. `handoff erase`
//! does so too, but only a shard's owner can park a record's deletion again without its values.

use handoff_core::hospital::Parked;
use handoff_journal::Result;

use super::restore::{fill_from_journal, park_again};
use super::session::Session;

/// `event` is what was parked under this id, or else its stub.
pub(super) async fn remove_erased(session: &Session<'_>, id: u64, mut event: Parked) -> Result<()> {
    let mut case = session.hospital.case(id).await?;
    if event.may_be_deletion(case.as_ref()) {
        event.setback = None;
        if event.envelope.may_be_deletion() {
            // Its stub lacks the fields by which a target may know the record.
            fill_from_journal(session, &mut event).await?;
        } else {
            let envelope = &mut event.envelope;
            envelope.become_refetch(envelope.event_key.clone());
        }
        if let Some(case) = &mut case {
            case.erase_values();
        }
        park_again(session, event, case).await?;
    }
    session.hospital.overwrite(id).await
}
