//! Salesforce change capture: a Pub/Sub stream, and the reconciles that make up for what it lacks.

mod envelopes;
mod lanes;
mod pages;
mod reconciler;
mod stream;
mod triggers;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use handoff_core::config::Start;
use handoff_core::position::{Position, Run};
use jiff::Timestamp;

use crate::source::{Context, Setback, Source};
use envelopes::Envelopes;
use lanes::Lanes;
use reconciler::Reconciler;
use stream::Stream;
use triggers::Triggers;

/// Brings the position into line with the org and the topic, and gives what reads them.
pub async fn open(
    context: &Arc<Context>,
    position: &mut Position,
    is_new: bool,
) -> Result<Vec<Box<dyn Source>>, Setback> {
    let Context { name, source, org, journal, .. } = &**context;
    let mut from_tip = is_new && source.start != Start::Earliest;
    let known = match &position.org {
        Some(known) => known.clone(),
        None => org.org_id().await?,
    };
    let pinned = journal.pin_org(&known).await?;
    org.pin(&pinned);
    if position.org.get_or_insert_with(|| pinned.clone()) != &pinned {
        tracing::warn!("source {name}: starting afresh in org {pinned}, with a full reconcile");
        position.adopt(&pinned, source, Timestamp::now());
        from_tip = true;
    }
    if position.topic != source.origin.to_string() {
        tracing::warn!(
            "source {name}: the topic was {}, whose replay id is of no use now; reconciling",
            position.topic
        );
        position.topic = source.origin.to_string();
        position.lose_place();
        if source.start == Start::Backfill {
            position.reconciles.add(Run::backfill(None));
        }
    }
    let (envelopes, lanes) = (Arc::new(Envelopes::new(context)), Lanes::new(context));
    let caught_up = Arc::new(AtomicBool::new(false));
    Ok(vec![
        Box::new(Stream::new(context, &envelopes, &lanes, from_tip, &caught_up)),
        Box::new(Triggers::new(context, caught_up)),
        Box::new(Reconciler::new(context, envelopes, lanes)),
    ])
}
