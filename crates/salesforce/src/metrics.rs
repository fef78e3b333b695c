//! Metrics about the org.

use handoff_core::telemetry::gauge;

use crate::Org;

impl Org {
    /// Serves the org's daily API allocation as gauges, once a REST reply to this program has named
    /// it.
    pub fn serve_api_usage(&self, role: &'static str) {
        let serve = |name, help, pick: fn((u64, u64)) -> u64| {
            let org = self.clone();
            gauge(name, help, move |observe| {
                if let Some(usage) = org.api_usage() {
                    observe(pick(usage) as f64, &[("role", role)]);
                }
            });
        };
        serve(
            "salesforce_api_used",
            "REST calls that the whole org has made in 24 hours",
            |(used, _)| used,
        );
        serve(
            "salesforce_api_allowed",
            "REST calls that the org may make in 24 hours",
            |(_, allowed)| allowed,
        );
    }
}
