//! One attempt at one event: every stage, in order, until one fails.

use std::sync::Arc;

use handoff_core::failure::{Failure, Stage};
use handoff_core::hospital::{Edit, Progress, Setback};
use handoff_core::{Envelope, Incomplete};
use handoff_journal::Error;
use handoff_salesforce::FieldSet;
use tracing::Instrument;

use crate::batch::while_held;
use crate::lane::Lane;
use crate::target::Delivery;

pub(crate) struct Attempt<'a> {
    pub envelope: Envelope,
    pub sequence: u64,
    pub edit: Option<&'a Edit>,
    /// Where an earlier attempt got to.
    pub progress: Option<Progress>,
}

pub(crate) enum Outcome {
    Delivered,
    /// The route's filter does not want it.
    Dropped,
    Setback(Setback),
}

fn at(stage: Stage) -> impl Fn(Failure) -> Setback {
    move |failure| Setback::Failed { stage, failure, progress: None }
}

impl Lane {
    pub async fn attempt(&self, attempt: Attempt<'_>) -> Outcome {
        let (route, correlation_id) = (self.route.name.as_str(), attempt.envelope.correlation_id.as_str());
        let span = tracing::debug_span!("deliver", route, correlation_id);
        self.stages(attempt).instrument(span).await.unwrap_or_else(Outcome::Setback)
    }

    async fn stages(
        &self,
        Attempt { mut envelope, sequence, edit, progress: _ }: Attempt<'_>,
    ) -> Result<Outcome, Setback> {
        self.complete(&mut envelope, edit).await?;
        let delivery =
            Arc::new(Delivery { envelope, body: None, sequence, shard: self.shard, lease: self.lease.clone() });
        while_held(&self.lease).await;
        self.route.target.deliver(&delivery).await.map_err(at(Stage::Target))?;
        Ok(Outcome::Delivered)
    }

    /// Makes the envelope what a target may see.
    async fn complete(&self, envelope: &mut Envelope, edit: Option<&Edit>) -> Result<(), Setback> {
        self.journal.restore_blob(envelope).await.map_err(stored).map_err(at(Stage::Refetch))?;
        if let Some(why) = envelope.incomplete.filter(|why| *why != Incomplete::Undecodable) {
            self.route.refetcher.complete(envelope, why, &self.lease).await.map_err(at(Stage::Refetch))?;
        }
        if let Some(edit) = edit {
            edit.apply(envelope);
        }
        if envelope.incomplete.is_some() {
            let problem = envelope.problem.as_deref().unwrap_or("it cannot be decoded");
            return Err(at(Stage::Decode)(Failure::permanent(format!("unreadable event: {problem}"))));
        }
        // The journal may be older than the exclusion.
        if let Some(source) =
            self.route.config.sources.get(envelope.source.as_str()).filter(|source| !source.exclude.is_empty())
        {
            let excluded = FieldSet::new(source.exclude.iter().map(|name| &**name));
            envelope.fields.retain(|name, _| !excluded.contains(name));
            envelope.changed.retain(|name| !excluded.contains(name));
        }
        Ok(())
    }
}

/// What trouble with our own stores means for the event.
fn stored(error: Error) -> Failure {
    match error {
        Error::Missing(_) | Error::Unreadable { .. } | Error::Unsuitable(_) => Failure::permanent(error.to_string()),
        error => Failure::outage(error.to_string()),
    }
}
