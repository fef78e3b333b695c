//! What the stages read from Salesforce about an event's record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use handoff_core::config::Config;
use handoff_core::failure::Failure;
use handoff_core::{ChangeType, Envelope, Fields, field};
use handoff_journal::{Lease, Seed};
use handoff_salesforce::{FieldSet, Org, Row, Selection};
use serde_json::Value;

use super::memory::RecordMemory;
use super::record_reads::Need;
use super::refetch::Refetcher;
use crate::batch::{BatchLimits, Batcher};

/// Each record needs these reads once at most, but a backfill or a mass delete has many records. So
/// they wait long for others to share an API call.
const BATCH: BatchLimits = BatchLimits {
    size: 100,
    linger: Duration::from_millis(200),
    more_lingers: 0,
    calls: 1,
};

/// With every byte percent-encoded, a query for this much still fits in a URL.
const VALUE_BYTES_PER_QUERY: usize = 4000;

type Rows = Result<Vec<Row>, Failure>;
/// Inputs of one group share a call.
type Reads<Group, Key> = Batcher<(Group, Key), Rows>;

pub struct Records {
    pub org: Org,
    pub refetcher: Arc<Refetcher>,
    config: Arc<Config>,
    /// Takes a source and an object, and an id.
    recycle_bin: Reads<(String, String), String>,
    /// Takes an object and some of its fields, and a value for each field.
    holders: Reads<(String, Vec<String>), Vec<Value>>,
}

impl Records {
    /// `of_deleted` are the fields that the route may need of a deleted record.
    pub fn new(
        config: &Arc<Config>,
        org: &Org,
        refetcher: &Arc<Refetcher>,
        of_deleted: FieldSet,
    ) -> Self {
        let shared = Arc::new((config.clone(), org.clone(), of_deleted));
        let recycle_bin = Batcher::spawn(BATCH, move |wanted| {
            let shared = shared.clone();
            in_groups(
                wanted,
                move |(source, object): (String, String), ids: Vec<String>| {
                    let shared = shared.clone();
                    async move {
                        let (config, org, only) = &*shared;
                        let selection = Selection {
                            only: Some(only.clone()),
                            ..selection(config, &source)
                        };
                        Ok(org.few_fields(&object, &ids, &selection).await?)
                    }
                },
                |id, row| row.id == *id,
            )
        });
        let holders_org = org.clone();
        let holders = Batcher::spawn(BATCH, move |wanted| {
            let org = holders_org.clone();
            in_groups(
                wanted,
                move |(object, fields), values| read_holders(org.clone(), object, fields, values),
                |values, row| {
                    let held = Vec::from_iter(row.fields.values().map(Seed::of));
                    values.iter().all(|value| held.contains(&Seed::of(value)))
                },
            )
        });
        Self {
            org: org.clone(),
            refetcher: refetcher.clone(),
            config: config.clone(),
            recycle_bin,
            holders,
        }
    }

    /// Whether the event is about a Salesforce record.
    pub fn can_read(&self, event: &Envelope) -> bool {
        let source = self.config.sources.get(event.source.as_str());
        event.refetchable().is_some() && source.is_some_and(|source| source.has_records())
    }

    /// The fields that a source lets routes have.
    pub fn selection(&self, source: &str) -> Selection {
        selection(&self.config, source)
    }

    /// The event's record as it is now, or as it was when it went to the Recycle Bin. `None` if it
    /// has left that too.
    pub async fn of_event(
        &self,
        event: &Envelope,
        need: Need,
        memory: &mut RecordMemory<'_>,
    ) -> Result<Option<Fields>, Failure> {
        let Some(id) = event.refetchable() else {
            return Ok(None);
        };
        if memory.deleted_record.is_none() {
            if event.change_type != ChangeType::Delete
                && let Some(fields) = self.refetcher.current(event, need, memory.shard).await?
            {
                return Ok(Some(fields));
            }
            let wanted = ((event.source.clone(), event.entity.clone()), id.to_owned());
            let lease = &memory.shard.lease;
            let mut rows = self.recycle_bin.submit(wanted, lease).await??;
            memory.deleted_record = Some(rows.pop().map(|row| row.fields));
        }
        Ok(memory.deleted_record.clone().flatten())
    }

    /// An object's records that have these values in these fields, the oldest first.
    pub async fn holding(&self, object: &str, values: &[(&str, &Value)], lease: &Lease) -> Rows {
        let (fields, values) = values
            .iter()
            .map(|(name, value)| ((*name).to_owned(), (*value).clone()))
            .unzip();
        let mut rows = self
            .holders
            .submit(((object.to_owned(), fields), values), lease)
            .await??;
        rows.sort_by_cached_key(|row| {
            (
                field(&row.fields, "CreatedDate").map(Value::to_string),
                row.id.clone(),
            )
        });
        Ok(rows)
    }
}

fn selection(config: &Config, source: &str) -> Selection {
    let source = config.sources.get(source);
    source
        .map(|source| Selection::of(source))
        .unwrap_or_default()
}

async fn read_holders(
    org: Org,
    object: String,
    fields: Vec<String>,
    values: Vec<Vec<Value>>,
) -> Rows {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let bytes = |row: &Vec<Value>| {
        row.iter()
            .map(|value| value.to_string().len())
            .sum::<usize>()
    };
    let longest = values.iter().map(bytes).max().unwrap_or_default();
    let mut rows = BTreeMap::new();
    for values in values.chunks((VALUE_BYTES_PER_QUERY / (longest + 1)).max(1)) {
        let column = |(index, name)| (name, values.iter().map(|row| text(&row[index])).collect());
        let wanted: Vec<_> = fields.iter().cloned().enumerate().map(column).collect();
        match org.rows_holding(&object, &wanted).await {
            // Salesforce cannot filter by a long or an encrypted text.
            Err(error) if error.code() == "INVALID_FIELD" => {
                tracing::warn!(
                    "clones of a {object} cannot be recognised by their seed fields: {error}"
                );
            }
            found => rows.extend(found?.into_iter().map(|row| (row.id.clone(), row))),
        }
    }
    Ok(rows.into_values().collect())
}

/// Makes one call for each group, and gives each input the rows that belong to it.
async fn in_groups<Group: Ord + Clone, Key: Clone, Call: Future<Output = Rows>>(
    wanted: Vec<(Group, Key)>,
    read: impl Fn(Group, Vec<Key>) -> Call,
    belongs: fn(&Key, &Row) -> bool,
) -> Vec<Rows> {
    let mut groups: BTreeMap<Group, Vec<Key>> = BTreeMap::new();
    for (group, key) in wanted.iter().cloned() {
        groups.entry(group).or_default().push(key);
    }
    let names = Vec::from_iter(groups.keys().cloned());
    let calls = Vec::from_iter(groups.into_iter().map(|(group, keys)| read(group, keys)));
    let results = BTreeMap::from_iter(names.into_iter().zip(join_all(calls).await));
    let rows_of = |(group, key): &(Group, Key)| {
        let rows = results[group].as_ref().map_err(Failure::clone)?;
        Ok(rows
            .iter()
            .filter(|row| belongs(key, row))
            .cloned()
            .collect())
    };
    wanted.iter().map(rows_of).collect()
}
