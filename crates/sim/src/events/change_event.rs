//! A change event, and its payload: header, bitmaps and values.

use std::sync::Arc;

use jiff::Timestamp;
use prost::bytes::Bytes;
use ring::digest::{SHA256, digest};

use super::avro::Writer;
use super::{Layout, uuid};
use crate::org::{Fields, Object, Operation, USER_ID};

/// Real commit numbers can exceed what a double holds exactly.
const FIRST_COMMIT_NUMBER: i64 = 1 << 60;

/// The transaction fields of an event's header.
#[derive(Clone)]
pub struct Transaction {
    pub key: String,
    pub sequence: i64,
    commit_number: i64,
}

impl Transaction {
    pub fn new(number: i64) -> Self {
        Self {
            key: uuid(),
            sequence: 0,
            commit_number: FIRST_COMMIT_NUMBER + number,
        }
    }

    /// Counts one more event in the transaction, and returns the header fields for it.
    pub fn next(&mut self) -> Self {
        self.sequence += 1;
        self.clone()
    }
}

/// A change event before it is encoded.
#[derive(Clone)]
pub struct ChangeEvent {
    pub entity: String,
    pub layout: Arc<Layout>,
    ids: Vec<String>,
    transaction: Transaction,
    committed_at: Timestamp,
    /// An overflow has none.
    pub operation: Option<Operation>,
    pub gap: bool,
    pub origin: String,
    pub values: Fields,
    pub changed: Vec<String>,
    pub diffed: Vec<String>,
}

impl ChangeEvent {
    pub fn new(
        object: &Object,
        ids: Vec<String>,
        transaction: Transaction,
        committed_at: Timestamp,
    ) -> Self {
        Self {
            entity: object.name.clone(),
            layout: object.layout.clone(),
            ids,
            transaction,
            committed_at,
            operation: None,
            gap: false,
            origin: String::new(),
            values: Fields::new(),
            changed: Vec::new(),
            diffed: Vec::new(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let is_nulled =
            |name: &&String| self.values.get(*name).is_some_and(|value| value.is_null());
        let nulled: Vec<String> = self.changed.iter().filter(is_nulled).cloned().collect();
        let mut writer = Writer::default();
        writer.string(&self.entity);
        writer.strings(&self.ids);
        writer.long(self.change_type());
        writer.string(&self.origin);
        writer.string(&self.transaction.key);
        writer.long(self.transaction.sequence);
        writer.long(self.committed_at.as_millisecond());
        writer.long(self.transaction.commit_number);
        writer.string(USER_ID);
        for names in [&nulled, &self.diffed, &self.changed] {
            writer.strings(&self.bitmaps(names));
        }
        writer.fields(&self.layout.fields, &self.values);
        writer.0
    }

    /// The payloads that a subscriber gets, given the channel's `enriched` fields and the fields
    /// hidden now. An enriched event is split into one for each record. `None` means that the
    /// stored payload goes unchanged.
    pub fn as_delivered(&self, object: &Object, enriched: &[String]) -> Option<Vec<Bytes>> {
        let enrich = !enriched.is_empty()
            && !self.gap
            && matches!(self.operation, Some(Operation::Update | Operation::Delete));
        if !enrich && object.hidden_fields.is_empty() {
            return None;
        }
        let events = if enrich {
            self.ids
                .iter()
                .map(|id| self.enriched(object, id, enriched))
                .collect()
        } else {
            vec![self.clone()]
        };
        let visible = |name: &String| !object.column(name).is_ok_and(|column| object.hides(column));
        let payloads = events.into_iter().map(|mut event| {
            event.values.retain(|name, _| visible(name));
            event.changed.retain(visible);
            event.diffed.retain(visible);
            event.encode().into()
        });
        Some(payloads.collect())
    }

    fn enriched(&self, object: &Object, id: &str, names: &[String]) -> Self {
        let mut event = Self {
            ids: vec![id.into()],
            ..self.clone()
        };
        let today = names
            .iter()
            .filter_map(|name| object.rows.get(id)?.fields.get_key_value(name));
        for (name, value) in today {
            event
                .values
                .entry(name.clone())
                .or_insert_with(|| value.clone());
        }
        event
    }

    /// The symbol's place in the `ChangeType` enum.
    fn change_type(&self) -> i64 {
        let symbol = match self.operation {
            Some(Operation::Create) => 0,
            Some(Operation::Update) => 1,
            Some(Operation::Delete | Operation::Purge) => 2,
            Some(Operation::Undelete) => 3,
            None => return 8,
        };
        if self.gap { symbol + 4 } else { symbol }
    }

    /// One bitmap for the plain fields, if any is named, then one for each compound. Bit 0 is the
    /// header's.
    fn bitmaps(&self, names: &[String]) -> Vec<String> {
        let fields = || (1..).zip(&self.layout.fields);
        let top = bitmap(
            fields()
                .filter(|(_, field)| names.contains(&field.name))
                .map(|(bit, _)| bit),
        );
        let nested = fields().filter_map(|(position, field)| {
            let named = field
                .parts
                .iter()
                .enumerate()
                .filter(|(_, part)| names.contains(&part.flat_name));
            bitmap(named.map(|(bit, _)| bit)).map(|bitmap| format!("{position}-{bitmap}"))
        });
        top.into_iter().chain(nested).collect()
    }
}

fn bitmap(bits: impl Iterator<Item = usize>) -> Option<String> {
    let mut bytes = Vec::new();
    for bit in bits {
        bytes.resize(bytes.len().max(bit / 8 + 1), 0u8);
        bytes[bit / 8] |= 1 << (bit % 8);
    }
    bytes.reverse();
    (!bytes.is_empty()).then(|| format!("0x{}", hex::encode_upper(bytes)))
}

/// One hunk with no context, under the hash of the new text.
pub fn unified_diff(old_text: &str, new_text: &str) -> String {
    let old: Vec<&str> = old_text.lines().collect();
    let new: Vec<&str> = new_text.lines().collect();
    let head = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let tail = old[head..]
        .iter()
        .rev()
        .zip(new[head..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let removed = &old[head..old.len() - tail];
    let added = &new[head..new.len() - tail];
    let hash = hex::encode(digest(&SHA256, new_text.as_bytes()));
    let mut lines = vec![format!(
        "--- \n+++ {hash}\n@@ -{0},{1} +{0},{2} @@",
        head + 1,
        removed.len(),
        added.len()
    )];
    lines.extend(removed.iter().map(|line| format!("-{line}")));
    lines.extend(added.iter().map(|line| format!("+{line}")));
    lines.join("\n")
}

#[test]
fn bitmaps_are_whole_bytes_of_any_width() {
    assert_eq!(bitmap([9, 16].into_iter()).as_deref(), Some("0x010200"));
    assert_eq!(
        bitmap([0, 87].into_iter()).as_deref(),
        Some("0x8000000000000000000001")
    );
    assert_eq!(bitmap([].into_iter()), None);
}
