//! Capture from Salesforce: a Pub/Sub topic or a polled object, and the reconciles that make up for
//! what those miss.

mod allowance;
mod cancellations;
mod check;
mod context;
mod envelopes;
mod exclusions;
mod follow_ups;
mod object_poll;
mod pacing;
mod pages;
mod platform;
mod reconciler;
mod sequence_keys;
mod set_aside;
mod slow_read;
mod topic;
mod triggers;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use handoff_core::config::{self, ApiName, ConfigError, Poll, Start};
use handoff_core::failure::Failure;
use handoff_core::position::{OVERLAP, Position, Run, before};
use handoff_salesforce::Org;

use crate::error::SourceError;
use crate::messages::{Layout, Mapper};
use crate::polling::{PollCursor, Poller};
use crate::source::{Context, Reachable, Reader, Source};
pub use allowance::watch_deliveries;
use context::OrgContext;
use follow_ups::FollowUps;
use object_poll::ObjectReader;
use platform::LossReporter;
use reconciler::Reconciler;
use sequence_keys::SequenceKeys;
use topic::TopicReader;
use triggers::ReconcileTriggers;

struct SalesforceSource {
    name: String,
    settings: config::Source,
    org: Org,
    channel: Channel,
}

/// How the source learns of changes.
enum Channel {
    /// The mapper is for platform events.
    Topic(Arc<Mapper>),
    Poll(Poll<ApiName>),
}

/// A source of change events or platform events.
pub fn topic(
    name: &str,
    settings: &config::Source,
    org: &Org,
) -> Result<Arc<dyn Source>, ConfigError> {
    let mapper = Mapper::new(name, settings, Layout::whole_message(name))?;
    Ok(Arc::new(SalesforceSource {
        name: name.to_owned(),
        settings: settings.clone(),
        org: org.clone(),
        channel: Channel::Topic(Arc::new(mapper)),
    }))
}

/// A source that polls an object.
pub fn object(
    name: &str,
    settings: &config::Source,
    poll: &Poll<ApiName>,
    org: &Org,
) -> Result<Arc<dyn Source>, ConfigError> {
    Ok(Arc::new(SalesforceSource {
        name: name.to_owned(),
        settings: settings.clone(),
        org: org.clone(),
        channel: Channel::Poll(poll.clone()),
    }))
}

#[async_trait]
impl Source for SalesforceSource {
    async fn check(&self, reachable: Reachable<'_>) -> Option<Result<String, Failure>> {
        if !reachable.salesforce {
            return None;
        }
        Some(check::check(&self.org, reachable.config, &self.name, &self.settings).await)
    }

    /// From one way of reading Salesforce to another, it goes on from the time that it had reached.
    fn can_continue_from(&self, position: &Position) -> bool {
        position.org.is_some()
    }

    async fn open(
        &self,
        context: &Arc<Context>,
        position: &mut Position,
        is_new: bool,
    ) -> Result<Vec<Box<dyn Reader>>, SourceError> {
        let context = OrgContext::new(context, &self.org);
        let org_changed = follow_pinned_org(&context, position).await?;
        exclusions::check_source(&context, position).await?;
        let origin_changed = follow_origin(&context, position);

        let keys = SequenceKeys::new(&context);
        let mut readers: Vec<Box<dyn Reader>> = Vec::new();
        match &self.channel {
            Channel::Topic(mapper) => {
                if origin_changed {
                    position.lose_replay_id(&self.settings);
                    if self.settings.start == Start::Backfill {
                        position.reconciles.add(Run::backfill(None));
                    }
                }
                let from_tip = org_changed || (is_new && self.settings.start != Start::Earliest);
                let caught_up = Arc::new(AtomicBool::new(false));
                let reader = TopicReader::new(&context, mapper, &keys, from_tip, &caught_up);
                readers.push(Box::new(reader));
                readers.push(Box::new(ReconcileTriggers::new(&context, caught_up)));
                readers.push(Box::new(FollowUps::new(&context, &keys, position)));
            }
            Channel::Poll(poll) => {
                let since = if origin_changed {
                    before(position.reached(), OVERLAP)
                } else {
                    position.since
                };
                // A poll takes its start by this machine's clock. A login tells how that differs.
                if !position.has_cursor::<PollCursor>() {
                    self.org.org_id().await?;
                }
                let since = before(since, self.org.clock_ahead());
                let poller = Poller::open(&context.shared, poll, position, since).await?;
                // A poll reads current state, so it is never behind.
                let caught_up = Arc::new(AtomicBool::new(true));
                readers.push(Box::new(ReconcileTriggers::new(&context, caught_up)));
                readers.push(Box::new(ObjectReader::new(
                    &context, poller, &poll.of, &keys,
                )));
            }
        }
        if self.settings.has_records() {
            readers.push(Box::new(Reconciler::new(&context, keys)));
        } else {
            readers.push(Box::new(LossReporter::new(&context.shared)));
        }
        Ok(readers)
    }
}

/// A journal is pinned to one org, by the first source that logs in. If an operator has since moved
/// it to another, the position starts afresh there, and the result is true.
async fn follow_pinned_org(
    context: &OrgContext,
    position: &mut Position,
) -> Result<bool, SourceError> {
    let known = match &position.org {
        Some(known) => known.clone(),
        None => {
            let id = context.org.org_id().await?;
            position.shift_start(context.org.clock_ahead());
            id
        }
    };
    let pinned = context.journal.sources().pin_org(&known).await?;
    context.org.pin(&pinned);
    let ours = position.org.get_or_insert_with(|| pinned.clone());
    if *ours == pinned {
        return Ok(false);
    }
    let name = &context.name;
    tracing::warn!("source {name}: starting afresh in org {pinned}, with a full reconcile");
    // A login tells the org's clock.
    context.org.org_id().await?;
    position.adopt(&pinned, &context.settings, context.org.now());
    Ok(true)
}

/// Notes the configured topic or object in the position, and says whether it had another.
fn follow_origin(context: &Context, position: &mut Position) -> bool {
    let origin = context.settings.origin.to_string();
    if position.topic == origin {
        return false;
    }
    tracing::warn!(
        "source {}: it read {} before, and goes on from the time that it had reached there",
        context.name,
        position.topic
    );
    position.topic = origin;
    position.remove_cursor::<PollCursor>();
    true
}
