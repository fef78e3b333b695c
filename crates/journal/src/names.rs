//! The names of streams, buckets and subjects.

use handoff_core::keys;

#[derive(Clone)]
pub(crate) struct Names(pub String);

impl Names {
    /// A stream or a bucket.
    pub fn store(&self, kind: &str) -> String {
        format!("{}-{kind}", self.0)
    }

    pub fn subjects(&self, kind: &str) -> String {
        format!("{}.{kind}.>", self.0)
    }

    pub fn event(&self, shard: u32, source: &str, entity: &str) -> String {
        format!("{}.journal.{shard}.{source}.{}", self.0, token(entity))
    }

    pub fn events(&self, shard: u32, source: &str) -> String {
        format!("{}.journal.{shard}.{source}.*", self.0)
    }

    pub fn source(&self, source: &str) -> String {
        format!("{}.journal.*.{source}.*", self.0)
    }

    pub fn position(&self, source: &str) -> String {
        format!("{}.position.{source}", self.0)
    }

    pub fn parked(&self, route: &str, shard: u32, sequence_key: &str) -> String {
        self.hospital(route, shard, &keys::digest([sequence_key]))
    }

    pub fn hospital(&self, route: &str, shard: u32, last: &str) -> String {
        format!("{}.hospital.{route}.{shard}.{last}", self.0)
    }
}

pub(crate) fn consumer(route: &str, shard: u32) -> String {
    format!("{route}-{shard}")
}

/// Text from outside as one literal token of a subject.
pub(crate) fn token(text: &str) -> String {
    let safe = text.chars().take(100).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
    if text.is_empty() { "_".to_owned() } else { safe.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entity_is_always_one_token() {
        assert_eq!(Names("crm".into()).event(3, "jobs", "a.b >*\r\n"), "crm.journal.3.jobs.a_b_____");
    }
}
