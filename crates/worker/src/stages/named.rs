//! What a route's jq names: fields of the event, and lookups.

use std::collections::BTreeSet;

use handoff_core::config::{self, ConfigError, Expression};
use handoff_jq::{event_fields_named, fields_named, fields_named_after, lookups_named};

use crate::targets;

#[derive(Default)]
pub struct Named {
    /// The fields that go into what is sent, remembered or written back.
    pub fields: BTreeSet<String>,
    pub fields_in_when: BTreeSet<String>,
    /// The lookups that choose between the target's requests.
    pub choosing_lookups: BTreeSet<String>,
}

impl Named {
    pub fn by(route: &config::Route) -> Result<Self, ConfigError> {
        let text = |expression: &Expression| Ok(expression.text(std::fs::read_to_string)?.value);
        let mut named = Self::default();
        if let Some(when) = &route.when {
            named.fields_in_when = fields_named(&text(when)?);
        }
        let transform = route.transform.as_ref().map(text).transpose()?;
        let transform = transform.as_deref().unwrap_or(".");
        named.fields = fields_named(transform);
        for key in route.lookups.values() {
            named.fields.extend(fields_named(&text(key)?));
        }

        let target = targets::jq(route)?;
        for jq in target.over_envelope.iter().chain(&target.choosing_request) {
            named.fields.extend(fields_named(jq));
        }
        for jq in &target.over_body {
            named.fields.extend(fields_named_after(transform, jq));
        }
        for jq in &target.choosing_request {
            named.choosing_lookups.extend(lookups_named(jq));
        }

        let remembered = route
            .remember
            .iter()
            .flat_map(|remember| remember.values.values());
        let written = route
            .writeback
            .iter()
            .flat_map(|writeback| writeback.on_success.values());
        for expression in remembered.chain(written) {
            named.fields.extend(event_fields_named(&text(expression)?));
        }
        Ok(named)
    }
}
