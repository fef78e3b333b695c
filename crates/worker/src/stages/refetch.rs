//! Completes an envelope from its record's current state.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use handoff_core::config::Config;
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, Incomplete};
use handoff_journal::Lease;
use handoff_salesforce::{Current, FieldSet, Org, Selection};

use crate::batch::{BatchLimits, Batcher};

/// API calls are rationed, so a short wait for other shards is worth it.
const BATCH: BatchLimits = BatchLimits {
    size: 200,
    linger: Duration::from_millis(10),
    calls: 1,
};

/// A record to read.
struct Wanted {
    source: String,
    entity: String,
    id: String,
}

/// Reads records from Salesforce, many to a call.
pub(crate) struct Refetcher(Batcher<Wanted, Result<Current, Failure>>);

impl Refetcher {
    pub fn new(config: &Arc<Config>, org: &Org) -> Self {
        let config = config.clone();
        let org = org.clone();
        Self(Batcher::spawn(BATCH, move |wanted| {
            read_batch(config.clone(), org.clone(), wanted)
        }))
    }

    /// A record's fields, less those that its source excludes. `None` if it is deleted.
    pub async fn read(
        &self,
        source: &str,
        entity: &str,
        id: &str,
        lease: &Lease,
    ) -> Result<Option<Fields>, Failure> {
        let wanted = Wanted {
            source: source.to_owned(),
            entity: entity.to_owned(),
            id: id.to_owned(),
        };
        match self.0.submit(wanted, lease).await?? {
            Current::Found(row) => Ok(Some(row.fields)),
            Current::Deleted => Ok(None),
            Current::Unreadable => Err(unreadable(entity)),
        }
    }

    /// Gives an envelope what it lacks, or makes it a DELETE if its record is gone.
    pub async fn complete(
        &self,
        envelope: &mut Envelope,
        why: Incomplete,
        lease: &Lease,
    ) -> Result<(), Failure> {
        let Some(id) = envelope.refetchable() else {
            return Err(Failure::permanent(
                "the event is incomplete, and names no record to read",
            ));
        };
        match self
            .read(&envelope.source, &envelope.entity, id, lease)
            .await?
        {
            Some(fields) => fill(envelope, why, fields),
            None => {
                envelope.change_type = ChangeType::Delete;
                envelope.fields.clear();
                envelope.changed.clear();
            }
        }
        envelope.incomplete = None;
        Ok(())
    }
}

fn unreadable(entity: &str) -> Failure {
    let advice = "give the integration user access to it";
    Failure::permanent(format!(
        "Salesforce neither returns this {entity} nor says that it is deleted; {advice}"
    ))
}

/// Adds current values to an envelope. Those that the event carried stay as they were, because
/// later events bring the later ones, in order.
fn fill(envelope: &mut Envelope, why: Incomplete, mut current: Fields) {
    match why {
        Incomplete::Gap => {
            envelope.change_type = ChangeType::Refresh;
            envelope.changed.clear();
            envelope.fields.clear();
        }
        Incomplete::Diff => {
            current.retain(|name, _| envelope.changed.contains(name));
            // A field that we may no longer read has not been cleared.
            envelope
                .changed
                .retain(|name| current.contains_key(name) || envelope.fields.contains_key(name));
        }
        Incomplete::Oversize | Incomplete::Ids | Incomplete::Undecodable => {}
    }
    current.append(&mut envelope.fields);
    envelope.fields = current;
}

/// Makes one call for each object of each source, and gives the results in the order asked.
async fn read_batch(
    config: Arc<Config>,
    org: Org,
    wanted: Vec<Wanted>,
) -> Vec<Result<Current, Failure>> {
    let mut groups: HashMap<(&str, &str), Vec<usize>> = HashMap::new();
    for (index, record) in wanted.iter().enumerate() {
        groups
            .entry((&record.source, &record.entity))
            .or_default()
            .push(index);
    }
    let calls = groups.into_iter().map(async |((source, entity), indexes)| {
        let ids: Vec<String> = indexes
            .iter()
            .map(|&index| wanted[index].id.clone())
            .collect();
        // Without the source's entry we would not know what it excludes.
        let states = match config.sources.get(source) {
            Some(source) => {
                let selection = Selection {
                    exclude: FieldSet::excluded_by(source),
                    only: None,
                };
                org.retrieve(entity, &ids, &selection)
                    .await
                    .map_err(Failure::from)
            }
            None => Err(Failure::permanent(format!(
                "source {source} is no longer in the configuration"
            ))),
        };
        let results = match states {
            Ok(states) => states.into_iter().map(Ok).collect(),
            Err(failure) => vec![Err(failure); ids.len()],
        };
        indexes.into_iter().zip(results)
    });
    let mut results: Vec<_> = join_all(calls.collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
