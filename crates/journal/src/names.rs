//! The names of streams, buckets and subjects.

use handoff_core::keys;

/// Those of the installation with this name.
#[derive(Clone)]
pub struct Names(pub String);

impl Names {
    /// The stream behind one of the stores.
    pub fn stream(&self, kind: &str) -> String {
        let prefix = match kind {
            "journal" | "hospital" => "",
            "blobs" => "OBJ_",
            _ => "KV_",
        };
        format!("{prefix}{}", self.store(kind))
    }

    pub fn is_own_stream(&self, stream: &str) -> bool {
        let kinds = [
            "journal",
            "hospital",
            "blobs",
            "checkpoints",
            "cases",
            "leases",
            "state",
        ];
        kinds.iter().any(|kind| self.stream(kind) == stream)
    }

    /// How each subject that the journal or the hospital takes begins.
    pub fn own_prefixes(&self) -> [String; 3] {
        ["journal", "position", "hospital"].map(|kind| format!("{}.{kind}.", self.0))
    }

    /// The subject of a source's events, with `{shard}` and `{entity}` for the parts that vary.
    pub fn event_template(&self, source: &str) -> String {
        format!("{}.journal.{{shard}}.{source}.{{entity}}", self.0)
    }

    /// A stream or a bucket.
    pub(crate) fn store(&self, kind: &str) -> String {
        format!("{}-{kind}", self.0)
    }

    pub(crate) fn subjects(&self, kind: &str) -> String {
        format!("{}.{kind}.>", self.0)
    }

    pub(crate) fn event(&self, shard: u32, source: &str, entity: &str) -> String {
        format!("{}.journal.{shard}.{source}.{}", self.0, token(entity))
    }

    pub(crate) fn events(&self, shard: u32, source: &str) -> String {
        format!("{}.journal.{shard}.{source}.*", self.0)
    }

    pub(crate) fn source(&self, source: &str) -> String {
        format!("{}.journal.*.{source}.*", self.0)
    }

    pub(crate) fn position(&self, source: &str) -> String {
        format!("{}.position.{source}", self.0)
    }

    pub(crate) fn parked(&self, route: &str, shard: u32, sequence_key: &str) -> String {
        self.hospital(route, shard, &keys::digest([sequence_key]))
    }

    pub(crate) fn hospital(&self, route: &str, shard: u32, last: &str) -> String {
        format!("{}.hospital.{route}.{shard}.{last}", self.0)
    }
}

pub(crate) fn consumer(route: &str, shard: u32) -> String {
    format!("{route}-{shard}")
}

/// Text from outside as one literal token of a subject.
pub(crate) fn token(text: &str) -> String {
    let safe = text.chars().take(100).map(|c| {
        if c.is_ascii_alphanumeric() || c == '-' {
            c
        } else {
            '_'
        }
    });
    if text.is_empty() {
        "_".to_owned()
    } else {
        safe.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entity_is_always_one_token() {
        assert_eq!(
            Names("crm".into()).event(3, "jobs", "a.b >*\r\n"),
            "crm.journal.3.jobs.a_b_____"
        );
    }
}
