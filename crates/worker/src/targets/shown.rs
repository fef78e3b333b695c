//! What a case may show of the request that failed.

use std::sync::Arc;

use handoff_core::Envelope;
use handoff_core::config::Config;
use handoff_core::text::printable;
use serde_json::{Value, json};

use super::contract::Context;
use super::delivery::Delivery;

/// This keeps a case small.
const BODY_CHARS: usize = 2000;

/// Decides whether one route's cases may hold field values.
pub(super) struct CaseValues {
    config: Arc<Config>,
    /// The route looks up records whose values are kept out of NATS.
    has_private_lookup: bool,
}

impl CaseValues {
    pub fn new(context: &Context<'_>) -> Self {
        let config = context.config;
        let lookups = context
            .route
            .lookups
            .keys()
            .filter_map(|name| config.lookups.get(name)?.salesforce.as_ref());
        let mut carriers = lookups.flat_map(|lookup| {
            config
                .sources
                .iter()
                .filter(|(_, source)| source.may_carry(&lookup.object))
        });
        Self {
            has_private_lookup: carriers.any(|(name, _)| !config.cases_hold_values(name)),
            config: config.clone(),
        }
    }

    pub fn are_allowed(&self, envelope: &Envelope) -> bool {
        self.config.cases_hold_values(&envelope.source) && !self.has_private_lookup
    }

    /// The start of what was sent, if it may be shown. `redact` gives so many bytes of a text,
    /// without its secrets.
    pub fn body(
        &self,
        delivery: &Delivery,
        redact: impl FnOnce(&str, usize) -> String,
    ) -> Option<String> {
        self.are_allowed(&delivery.envelope).then(|| {
            let body = match json!(delivery) {
                Value::String(text) => text,
                value => value.to_string(),
            };
            // A character takes up to four bytes.
            printable(&redact(&body, 4 * BODY_CHARS), BODY_CHARS)
        })
    }
}
