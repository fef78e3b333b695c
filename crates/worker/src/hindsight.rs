//! Whether a route's `when` wanted an event, worked out after the event has gone by.

use std::collections::BTreeSet;

use handoff_core::config::{self, ConfigError, Record};
use handoff_core::{ChangeType, Envelope, Incomplete, Verdict};
use handoff_jq::Program;
use serde_json::Value;

use crate::scope::{VARIABLES, is_truthy};
use crate::stages::named::Named;
use crate::stages::writeback;

/// Evaluates a route's filter again, on as much of what it saw as the journal has.
pub struct Hindsight {
    route: config::Route,
    when: Option<Program>,
    /// Whether `when` depends on nothing but the event.
    is_repeatable: bool,
    /// Whether an update may be completed from its record after `when` has seen it.
    completes_updates: bool,
}

impl Hindsight {
    pub fn new(route: &config::Route) -> Result<Self, ConfigError> {
        let mut hindsight = Self {
            route: route.clone(),
            when: None,
            is_repeatable: true,
            completes_updates: route.record == Record::Completed
                && !Named::by(route)?.fields.is_empty(),
        };
        if let Some(when) = &route.when {
            let text = when.text(std::fs::read_to_string)?;
            let mut words = text.split(|c: char| !c.is_alphanumeric());
            let reads_clock = words.any(|word| word == "now" || word.ends_with("localtime"));
            hindsight.is_repeatable = !reads_clock && Program::compile(when, &[]).is_ok();
            hindsight.when = Some(Program::compile(when, &VARIABLES[..1])?);
        }
        Ok(hindsight)
    }

    /// Whether the event only says what the route has written back.
    pub fn is_echo(&self, envelope: &Envelope) -> bool {
        writeback::is_echo(&self.route, envelope)
    }

    /// Whether `when` would have seen a deletion in the event's place, had its record been gone.
    pub fn may_read_record(&self, envelope: &Envelope) -> bool {
        let is_completed = self.completes_updates && envelope.change_type == ChangeType::Update;
        self.when.is_some() && (is_completed || self.as_stored(envelope).incomplete.is_some())
    }

    /// The verdict on an event whose record still existed. `uncertain` names the fields for which
    /// the worker may have had other values than the journal has.
    pub async fn verdict(&self, envelope: &Envelope, uncertain: &BTreeSet<String>) -> Verdict {
        let Some(when) = &self.when else {
            return Verdict::Wanted;
        };
        let mut envelope = self.as_stored(envelope);
        let path = |keys: &[&str]| Vec::from_iter(keys.iter().map(ToString::to_string));
        let mut unknown = Vec::from_iter(uncertain.iter().map(|name| path(&["fields", name])));
        match envelope.incomplete.take() {
            None => {}
            Some(Incomplete::Undecodable) => return Verdict::Unknown("it cannot be read"),
            Some(Incomplete::Diff) => unknown.extend([path(&["fields"]), path(&["changed"])]),
            Some(Incomplete::Oversize | Incomplete::Ids) => unknown.push(path(&["fields"])),
            Some(Incomplete::Gap) => {
                envelope.change_type = ChangeType::Refresh;
                envelope.changed.clear();
                unknown.push(path(&["fields"]));
            }
        }
        let (when, doubt) = match (unknown.is_empty(), self.is_repeatable) {
            (true, true) => (Ok(when.clone()), "when fails on it now"),
            (true, false) => (
                when.not_knowing(unknown),
                "when depends on $remembered or the time",
            ),
            (false, _) => (
                when.not_knowing(unknown),
                "when saw values that were read at delivery, and not kept",
            ),
        };
        let result = match when {
            Ok(when) => when.run(&envelope, &[&Value::Null]).await.ok(),
            Err(_) => None,
        };
        match result {
            Some(result) if is_truthy(&result) => Verdict::Wanted,
            Some(_) => Verdict::Dropped("the route's when drops it"),
            None => Verdict::Unknown(doubt),
        }
    }

    /// The event as it was before the worker read anything for it.
    fn as_stored(&self, envelope: &Envelope) -> Envelope {
        let mut envelope = envelope.clone();
        if self.route.record == Record::Current {
            envelope.shed_fields(Incomplete::Ids);
        }
        envelope
    }
}
