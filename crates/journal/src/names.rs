//! The names of streams, buckets and subjects. They are part of the stored format.

use handoff_core::keys;

/// The stores that every installation has. Functions here take one of them as `kind`.
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const HOSPITAL: &str = "hospital";
pub(crate) const BLOBS: &str = "blobs";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const CASES: &str = "cases";
pub(crate) const LEASES: &str = "leases";
pub(crate) const STATE: &str = "state";

const LONGEST_TOKEN: usize = 100;

/// The names in NATS of the installation whose configuration has this `name`.
#[derive(Clone)]
pub struct Names(pub String);

impl Names {
    /// The stream behind one of the stores, as `nats stream ls --all` shows it.
    pub fn stream(&self, kind: &str) -> String {
        let prefix = match kind {
            JOURNAL | HOSPITAL => "",
            BLOBS => "OBJ_",
            _ => "KV_",
        };
        format!("{prefix}{}", self.prefixed(kind))
    }

    /// Whether a stream is one of this installation's stores.
    pub fn is_own_stream(&self, stream: &str) -> bool {
        let kinds = [JOURNAL, HOSPITAL, BLOBS, CHECKPOINTS, CASES, LEASES, STATE];
        kinds.iter().any(|kind| self.stream(kind) == stream)
    }

    /// The prefixes of all subjects that the journal and the hospital store.
    pub fn own_prefixes(&self) -> [String; 3] {
        ["journal", "position", "hospital"].map(|kind| format!("{}.{kind}.", self.0))
    }

    /// The subject of a source's events, with `{shard}` and `{entity}` for the parts that vary.
    pub fn event_template(&self, source: &str) -> String {
        format!("{}.journal.{{shard}}.{source}.{{entity}}", self.0)
    }

    /// A name that other installations on the server will not use, as for a bucket.
    pub(crate) fn prefixed(&self, name: &str) -> String {
        format!("{}-{name}", self.0)
    }

    /// What precedes the key in each subject of a bucket.
    pub(crate) fn key_prefix(&self, kind: &str) -> String {
        format!("$KV.{}.", self.prefixed(kind))
    }

    /// The subject of an object's contents.
    pub(crate) fn blob_chunks(&self, id: &str) -> String {
        format!("$O.{}.C.{id}", self.prefixed(BLOBS))
    }

    /// The subject of an object's description.
    pub(crate) fn blob_metadata(&self, encoded_name: &str) -> String {
        format!("$O.{}.M.{encoded_name}", self.prefixed(BLOBS))
    }

    pub(crate) fn event(&self, shard: u32, source: &str, entity: &str) -> String {
        format!("{}.journal.{shard}.{source}.{}", self.0, token(entity))
    }

    pub(crate) fn all_events(&self) -> String {
        format!("{}.journal.>", self.0)
    }

    /// A filter for the events of one shard or all, and of one source or all.
    pub(crate) fn events(&self, shard: Option<u32>, source: Option<&str>) -> String {
        let shard = shard_or_any(shard);
        let source = source.unwrap_or("*");
        format!("{}.journal.{shard}.{source}.*", self.0)
    }

    pub(crate) fn source_events(&self, source: &str) -> String {
        self.events(None, Some(source))
    }

    /// The filters that select a route's events in one shard: one for each of its sources.
    pub(crate) fn route_events(&self, shard: u32, sources: &[String]) -> Vec<String> {
        sources
            .iter()
            .map(|source| self.events(Some(shard), Some(source)))
            .collect()
    }

    pub(crate) fn position(&self, source: &str) -> String {
        format!("{}.position.{source}", self.0)
    }

    pub(crate) fn all_positions(&self) -> String {
        self.position(">")
    }

    /// The subject that a route parks all events of one sequence key on.
    pub(crate) fn parked(&self, route: &str, shard: u32, sequence_key: &str) -> String {
        self.hospital(route, Some(shard), &keys::digest([sequence_key]))
    }

    /// A subject of the hospital, or a filter if there is no shard or a part is `*`.
    pub(crate) fn hospital(&self, route: &str, shard: Option<u32>, last_token: &str) -> String {
        let shard = shard_or_any(shard);
        format!("{}.hospital.{route}.{shard}.{last_token}", self.0)
    }

    pub(crate) fn whole_hospital(&self) -> String {
        format!("{}.hospital.>", self.0)
    }
}

/// Whether a subject of the journal stream is an event's, and not a position's.
pub(crate) fn is_event(subject: &str) -> bool {
    subject.split('.').nth(1) == Some("journal")
}

/// The route in a subject of the hospital.
pub(crate) fn hospital_route(subject: &str) -> &str {
    subject.split('.').nth(2).unwrap_or_default()
}

pub(crate) fn consumer(route: &str, shard: u32) -> String {
    format!("{route}-{shard}")
}

/// The shard in a name that [`consumer`] made.
pub(crate) fn consumer_shard(consumer: &str) -> Option<u32> {
    let (_, shard) = consumer.rsplit_once('-')?;
    shard.parse().ok()
}

/// A shard as a token of a filter, where `None` matches every shard.
pub(crate) fn shard_or_any(shard: Option<u32>) -> String {
    shard.map_or_else(|| "*".to_owned(), |shard| shard.to_string())
}

/// Makes text from outside safe as one token of a subject: no dots, wildcards or spaces.
pub(crate) fn token(text: &str) -> String {
    if text.is_empty() {
        return "_".to_owned();
    }
    let is_safe = |c: char| c.is_ascii_alphanumeric() || c == '-';
    text.chars()
        .take(LONGEST_TOKEN)
        .map(|c| if is_safe(c) { c } else { '_' })
        .collect()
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
