//! Finds a query's rows. Paging by Id or by (SystemModstamp, Id) starts in an index, so it costs
//! only its page.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::soql::{Filter, Query};
use crate::org::{Column, ColumnSource, Kind, Row};

/// (SystemModstamp, Id).
type Key<'a> = (&'a str, &'a str);

/// Sorts after every id.
const PAST_ALL_IDS: &str = "~";

/// The rows that match a query, in its order and up to its limit.
pub fn rows<'a>(query: &Query<'a>, with_deleted: bool) -> Vec<&'a Row> {
    let Query {
        object,
        filter,
        order,
        limit,
        ..
    } = query;
    let sorted_by = |index: &[ColumnSource]| {
        order.len() <= index.len()
            && order
                .iter()
                .zip(index)
                .all(|((column, descending), s)| column.source == *s && !descending)
    };
    let candidates: Box<dyn Iterator<Item = &Row>>;
    let sorted;
    if let Some(ids) = filter.only_ids() {
        candidates = Box::new(ids.into_iter().filter_map(|id| object.rows.get(id)));
        sorted = sorted_by(&[ColumnSource::Id]);
    } else if sorted_by(&[ColumnSource::Stamp, ColumnSource::Id]) {
        let (stamp, id) = filter.least_key(Key::default());
        let keys = object.by_stamp.range((Arc::from(stamp), Arc::from(id))..);
        candidates = Box::new(keys.filter_map(|(_, id)| object.rows.get(id)));
        sorted = true;
    } else {
        let rows = object.rows.range(Arc::<str>::from(filter.least_id())..);
        candidates = Box::new(rows.map(|(_, row)| row));
        sorted = sorted_by(&[ColumnSource::Id]);
    }
    let visible = |row: &&Row| {
        (with_deleted || !row.deleted && !row.is_archived())
            && !object.hidden_records.contains(&*row.id)
    };
    let matching = candidates.filter(visible).filter(|row| filter.admits(row));
    if sorted {
        return matching.take(*limit).collect();
    }
    let mut rows: Vec<_> = matching.collect();
    rows.sort_by(|a, b| {
        let by_column = |&(column, descending): &(&Column, bool)| {
            let ordering = compare(column, &a.get(column), &b.get(column));
            if descending {
                ordering.reverse()
            } else {
                ordering
            }
        };
        order
            .iter()
            .map(by_column)
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    });
    rows.truncate(*limit);
    rows
}

impl Filter<'_> {
    fn admits(&self, row: &Row) -> bool {
        match self {
            Self::All(terms) => terms.iter().all(|term| term.admits(row)),
            Self::Any(terms) => terms.iter().any(|term| term.admits(row)),
            Self::Compare(column, orderings, value) => {
                let own = row.get(column);
                // A null is equal or unequal to things, but neither less nor greater.
                let is_range =
                    orderings.contains(&Ordering::Less) != orderings.contains(&Ordering::Greater);
                !(is_range && (own.is_null() || value.is_null()))
                    && orderings.contains(&compare(column, &own, value))
            }
        }
    }

    /// The ids that alone can match, if the filter lists them.
    pub fn only_ids(&self) -> Option<BTreeSet<&str>> {
        match self {
            Self::All(terms) => terms.iter().find_map(Self::only_ids),
            Self::Any(terms) => {
                let sets = terms
                    .iter()
                    .map(Self::only_ids)
                    .collect::<Option<Vec<_>>>()?;
                Some(sets.into_iter().flatten().collect())
            }
            Self::Compare(column, [Ordering::Equal], id) if column.source == ColumnSource::Id => {
                Some([id.as_str()?].into())
            }
            Self::Compare(..) => None,
        }
    }

    fn least_id(&self) -> &str {
        match self {
            Self::All(terms) => terms.iter().map(Self::least_id).max(),
            Self::Any(terms) => terms.iter().map(Self::least_id).min(),
            Self::Compare(..) => self.lower_bound(ColumnSource::Id),
        }
        .unwrap_or_default()
    }

    /// The least (SystemModstamp, Id) from `floor` on that can match.
    fn least_key<'a>(&'a self, floor: Key<'a>) -> Key<'a> {
        let bound = match self {
            Self::All(terms) => Some(
                terms
                    .iter()
                    .fold(floor, |floor, term| term.least_key(floor)),
            ),
            Self::Any(terms) => terms.iter().map(|term| term.least_key(floor)).min(),
            Self::Compare(_, orderings, _) => match self.lower_bound(ColumnSource::Stamp) {
                Some(stamp) => Some((
                    stamp,
                    if orderings.contains(&Ordering::Equal) {
                        ""
                    } else {
                        PAST_ALL_IDS
                    },
                )),
                None => self.lower_bound(ColumnSource::Id).map(|id| (floor.0, id)),
            },
        };
        floor.max(bound.unwrap_or_default())
    }

    fn lower_bound(&self, source: ColumnSource) -> Option<&str> {
        let Self::Compare(column, orderings, value) = self else {
            return None;
        };
        value
            .as_str()
            .filter(|_| column.source == source && !orderings.contains(&Ordering::Less))
    }
}

/// Nulls come first. Text ignores case, and ids do not.
fn compare(column: &Column, a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::String(a), Value::String(b))
            if matches!(column.kind, Kind::Reference | Kind::DateTime) =>
        {
            a.cmp(b)
        }
        (Value::String(a), Value::String(b)) => a.to_lowercase().cmp(&b.to_lowercase()),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        _ => a
            .as_f64()
            .zip(b.as_f64())
            .map_or(b.is_null().cmp(&a.is_null()), |(a, b)| a.total_cmp(&b)),
    }
}
