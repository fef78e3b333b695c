//! An entry of the `sources` section. Each kind's own settings are in a file of their own.

mod anypoint_mq;
mod http_poll;
mod origin;
mod poll;
mod queue;
mod schedule;
mod topic;
mod values;
mod written;

pub use anypoint_mq::AnypointMq;
pub use http_poll::HttpPoll;
pub use origin::{Capabilities, Content, Origin};
pub use poll::Poll;
pub use queue::{Queue, Subject};
pub use schedule::{Cron, Schedule};
pub use topic::Topic;
pub use values::{Key, Payload, Pick, Start};
pub(super) use written::WrittenSource;

use super::{ApiName, ConfigError, Expression, Located, Period};

/// A source's settings, checked and with its kind's defaults filled in.
#[derive(Clone, Debug)]
pub struct Source {
    pub origin: Origin,
    /// As the file lists them. [`Source::objects`] also knows the one that the origin names.
    pub objects: Vec<ApiName>,
    pub start: Start,
    pub key: Key,
    pub payload: Payload,
    /// The names in both `exclude` and `exclude_if_present`.
    pub exclude: Vec<ApiName>,
    pub exclude_if_present: Vec<ApiName>,
    /// As the file gives it. `Config::reconcile_every` also knows the default.
    pub reconcile: Option<Period>,
    pub mapping: Mapping,
    pub enabled: bool,
}

/// How a message that is not a record change becomes an envelope.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub key: Option<Located<Pick>>,
    pub record_id: Option<Located<Pick>>,
    pub id: Option<Located<Pick>>,
    pub entity: Option<Located<Pick>>,
    pub fields: Option<Expression>,
    pub time: Option<Located<Pick>>,
    pub correlation_id: Option<Located<Pick>>,
}

impl Source {
    pub fn capabilities(&self) -> Capabilities {
        self.origin.capabilities()
    }

    /// The objects that a reconcile reads. Empty if the topic has several and the file does not
    /// list them.
    pub fn objects(&self) -> Vec<String> {
        let listed = self.objects.iter().map(ApiName::to_string);
        self.origin.object().into_iter().chain(listed).collect()
    }

    /// Whether it names this object, or names none.
    pub fn may_carry(&self, object: &str) -> bool {
        let objects = self.objects();
        objects.is_empty() || objects.iter().any(|name| name.eq_ignore_ascii_case(object))
    }

    /// Whether its events are changes to Salesforce records.
    pub fn has_records(&self) -> bool {
        self.capabilities().content == Content::Records
    }

    /// Whether its events have a `recordId`.
    pub fn has_record_ids(&self) -> bool {
        self.capabilities().has_default_record_id || self.mapping.record_id.is_some()
    }

    /// The Salesforce Pub/Sub topic that it subscribes to.
    pub fn topic(&self) -> Option<&Topic> {
        self.origin.topic()
    }

    pub fn excludes(&self, field: &str) -> bool {
        self.exclude.iter().any(|name| name.is_same_key(field))
    }

    /// The excluded names that must match a field before anything is captured.
    pub fn excluded_and_present(&self) -> impl Iterator<Item = &ApiName> {
        let names = self.exclude.iter();
        names.filter(|name| !self.exclude_if_present.contains(name))
    }
}

impl Located<Source> {
    /// Refuses settings that need the source's objects when those are unknown, or list them twice.
    fn check_objects(&self) -> Result<(), ConfigError> {
        if self.origin.object().is_some() && !self.objects.is_empty() {
            let problem = "objects is only for a topic with several, and this one names its own";
            return Err(self.error(problem));
        }
        let reconciles = self.reconcile.is_some_and(|every| !every.0.is_zero());
        let queries_objects = self.start == Start::Backfill || reconciles;
        if queries_objects && self.has_records() && self.objects().is_empty() {
            return Err(self.error(
                "to backfill or reconcile this topic, list what it carries: \
                 objects: [Account, Contact]",
            ));
        }
        Ok(())
    }

    /// Refuses settings that would store the value of an excluded field.
    fn check_exclusions(&self) -> Result<(), ConfigError> {
        if let Key::Parents(parents) = &self.key
            && let Some(field) = parents.values().find(|field| self.excludes(field))
        {
            let problem = format!("{field} is a key, which is stored, so it cannot be excluded");
            return Err(self.error(problem));
        }
        let mapping = &self.mapping;
        let stored = [
            &mapping.key,
            &mapping.record_id,
            &mapping.id,
            &mapping.time,
            &mapping.correlation_id,
        ];
        for pick in stored.into_iter().flatten() {
            let text = pick.as_str();
            if self.excludes(text.trim_start_matches('.')) {
                return Err(pick.error(format!("{text} is excluded, so it cannot be used here")));
            }
        }
        Ok(())
    }
}
