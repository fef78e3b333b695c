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

use crate::batch::Batcher;

const MOST_RECORDS: usize = 200;
/// API calls are rationed, so a short wait for other shards is worth it.
const LINGER: Duration = Duration::from_millis(10);

struct Wanted {
    source: String,
    entity: String,
    id: String,
}

pub(crate) struct Refetcher(Batcher<Wanted, Current>);

impl Refetcher {
    pub fn new(config: &Arc<Config>, org: &Org) -> Self {
        let (config, org) = (config.clone(), org.clone());
        Self(Batcher::spawn(MOST_RECORDS, LINGER, move |wanted| {
            read(config.clone(), org.clone(), wanted)
        }))
    }

    pub async fn current(
        &self,
        source: &str,
        entity: &str,
        id: &str,
        lease: &Lease,
    ) -> Result<Current, Failure> {
        self.0
            .submit(
                Wanted {
                    source: source.to_owned(),
                    entity: entity.to_owned(),
                    id: id.to_owned(),
                },
                lease,
            )
            .await
    }

    pub async fn complete(
        &self,
        envelope: &mut Envelope,
        why: Incomplete,
        lease: &Lease,
    ) -> Result<(), Failure> {
        let id = envelope.refetchable().ok_or_else(|| {
            Failure::permanent("the event is incomplete, and names no record to read")
        })?;
        match self
            .current(&envelope.source, &envelope.entity, id, lease)
            .await?
        {
            Current::Found(row) => fill(envelope, why, row.fields),
            Current::Deleted => {
                envelope.change_type = ChangeType::Delete;
                envelope.fields.clear();
                envelope.changed.clear();
            }
            Current::Unreadable => return Err(unreadable(&envelope.entity)),
        }
        envelope.incomplete = None;
        Ok(())
    }
}

pub fn unreadable(entity: &str) -> Failure {
    let advice = "give the integration user access to it";
    Failure::permanent(format!(
        "Salesforce neither returns this {entity} nor says that it is deleted; {advice}"
    ))
}

/// Values that the event itself carried stay: later events bring the later ones, in order.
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

/// One call for each object of each source.
async fn read(config: Arc<Config>, org: Org, wanted: Vec<Wanted>) -> Vec<Result<Current, Failure>> {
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
