//! A message that has been read.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message as _;
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Headers};

pub struct Message {
    pub partition: usize,
    pub offset: i64,
    /// Since 1970. A producer may set it to anything.
    pub milliseconds: Option<i64>,
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// A name may come twice. Those without a value are left out.
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Message {
    pub(crate) fn copy_of(message: &BorrowedMessage<'_>) -> Self {
        Self {
            partition: message.partition().unsigned_abs() as usize,
            offset: message.offset(),
            milliseconds: message.timestamp().to_millis(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: message.headers().map(copy_headers).unwrap_or_default(),
        }
    }

    /// The last value under this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().rfind(|(known, _)| known == name)?;
        Some(value)
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| name.len() + value.len());
        let parts = self.key.iter().chain(&self.value).map(Vec::len);
        parts.chain(headers).sum()
    }
}

fn copy_headers(headers: &BorrowedHeaders) -> Vec<(String, Vec<u8>)> {
    let copy = |index| {
        // rdkafka panics at a name that is not UTF-8, which brokers let through.
        let header = catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()??;
        Some((header.key.to_owned(), header.value?.to_vec()))
    };
    (0..headers.count()).filter_map(copy).collect()
}
