//! Makes up for damage to the hospital. It runs before the lane sends anything, so the keys of
//! lost events stay held.

use std::collections::BTreeMap;

use handoff_core::hospital::{Case, Parked};
use handoff_core::keys;
use handoff_core::loss::{Loss, Owner, Remedy};
use handoff_journal::Result;

use super::erased::remove_erased;
use super::revived::follow_with_reads;
use super::session::Session;

const CAUSE: &str = "the hospital is damaged, or somebody has removed messages from it";

/// Call it once the index has the cases, and all that is parked except what is `erased`.
pub(super) async fn mend_hospital(
    session: &Session<'_>,
    mut erased: BTreeMap<u64, Parked>,
) -> Result<()> {
    let parked = session.index().ids();
    let mut stock = session.hospital.take_stock(&parked).await?;
    let lost = &mut stock.lost;
    for (id, stub) in lost.extract_if(.., |(_, stub)| session.erasures.taints(stub)) {
        erased.entry(id).or_insert(stub);
    }
    lost.retain(|(id, _)| !erased.contains_key(id));
    for (id, event) in erased {
        remove_erased(session, id, event).await?;
    }
    report(session, lost).await?;
    let mut doubtful = stock.without_stub.clone();
    for (id, stub) in lost {
        doubtful.extend(restore(session, *id, stub.clone()).await?);
    }
    follow_with_reads(session, doubtful).await?;
    session.hospital.settle_stock(stock).await
}

async fn report(Session { lane, .. }: &Session<'_>, lost: &[(u64, Parked)]) -> Result<()> {
    let Some((last, _)) = lost.last() else {
        return Ok(());
    };
    let shard = lane.shard.number;
    let range = format!("parked events of shard {shard}");
    let loss = Loss {
        id: keys::digest([range.as_str(), &last.to_string()]),
        events: Some(lost.len() as u64),
        remedy: Remedy::Restored,
        ..Loss::new(Owner::Route(lane.route.name.clone()), range, CAUSE)
    };
    let journal = &lane.shard.journal;
    journal.losses().report(&loss, &lane.health).await
}

/// Gives its new id, unless it is no longer needed.
async fn restore(session: &Session<'_>, old_id: u64, mut parked: Parked) -> Result<Option<u64>> {
    let case = session.hospital.case(old_id).await?;
    if case.as_ref().is_some_and(|case| case.state.is_closed()) {
        return Ok(None);
    }
    fill_from_journal(session, &mut parked).await?;
    park_again(session, parked, case).await.map(Some)
}

/// Parks an event under a new id, which it gives, and moves its case there.
pub(super) async fn park_again(
    session: &Session<'_>,
    mut parked: Parked,
    case: Option<Case>,
) -> Result<u64> {
    // An earlier owner may have got this far.
    let found = session.index().id_of(&parked);
    let id = match found {
        Some(id) => id,
        None => session.park(&mut parked).await?,
    };
    if let Some(case) = case {
        let old_id = case.id;
        let case = session.hospital.move_case(case, id).await?;
        tracing::warn!(route = case.route, "case {old_id} goes on as case {id}");
        session.index().observe(&case);
    }
    Ok(id)
}

/// A stub that stays as it is gets its values from its record, or else becomes a case.
pub(super) async fn fill_from_journal(session: &Session<'_>, stub: &mut Parked) -> Result<()> {
    let journal = &session.lane.shard.journal;
    if let Some(sequence) = stub.sequence_in(journal.id())
        && let Some(envelope) = journal.events().get(sequence).await?
        && envelope.event_key == stub.envelope.event_key
        && !session.erasures.drops(&envelope)
    {
        stub.envelope = envelope;
    }
    Ok(())
}
