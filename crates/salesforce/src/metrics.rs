//! Metrics about the org.

use handoff_core::telemetry::GaugeSet;
use handoff_core::usage::OrgUsage;

use crate::Org;

impl Org {
    /// Serves the org's daily allowances as gauges, once Salesforce has told this program of them.
    pub fn serve_usage(&self, role: &'static str, gauges: &GaugeSet) {
        let serve = |name, help, pick: fn(OrgUsage) -> Option<u64>| {
            let org = self.clone();
            gauges.add(name, help, move |observe| {
                if let Some(value) = pick(org.usage()) {
                    observe(value as f64, &[("role", role)]);
                }
            });
        };
        serve(
            "salesforce_api_used",
            "REST calls that the whole org has made in 24 hours",
            |usage| Some(usage.api_calls?.used),
        );
        serve(
            "salesforce_api_allowed",
            "REST calls that the org may make in 24 hours",
            |usage| Some(usage.api_calls?.allowed),
        );
        serve(
            "salesforce_deliveries_used",
            "Events that the org has delivered to all subscribers in 24 hours",
            |usage| Some(usage.deliveries?.used),
        );
        serve(
            "salesforce_deliveries_allowed",
            "Events that the org may deliver in 24 hours",
            |usage| Some(usage.deliveries?.allowed),
        );
    }
}
