//! Watches the org's daily allocation of event deliveries. Once that is spent, Salesforce ends every
//! subscription.

use std::time::Duration;

use handoff_core::failure::Class;
use handoff_core::notification::{Kind, Notification};
use handoff_core::timing::scaled;
use handoff_core::usage::DELIVERIES_WARNING_FROM;
use handoff_journal::Health;
use handoff_salesforce::Org;
use tokio::time::{Instant, sleep};

/// Each time costs an API call. In between, the edge counts the events that it receives.
const ASK_EVERY: Duration = Duration::from_mins(15);
const ASK_AGAIN_AFTER_OUTAGE: Duration = Duration::from_mins(1);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Keeps [`Org::usage`] current, and warns each time that the deliveries come near their end.
pub async fn watch_deliveries(org: &Org, health: &Health) {
    let mut next_ask = Instant::now();
    let mut has_warned = false;
    loop {
        sleep(scaled(LOOK_EVERY)).await;
        if next_ask <= Instant::now() {
            next_ask = Instant::now() + scaled(ASK_EVERY);
            if let Err(error) = org.read_limits().await {
                tracing::debug!("the day's event deliveries are not known: {error}");
                if error.class() == Class::Outage {
                    next_ask = Instant::now() + scaled(ASK_AGAIN_AFTER_OUTAGE);
                }
            }
        }
        let deliveries = org.usage().deliveries;
        let running_out = deliveries.filter(|it| it.has_reached(DELIVERIES_WARNING_FROM));
        if let Some(deliveries) = running_out.filter(|_| !has_warned) {
            let cause = format!(
                "{} of the day's {} event deliveries are used",
                deliveries.used, deliveries.allowed
            );
            tracing::warn!("{cause}; capture stops when all are");
            health.notify(Notification::new(
                Kind::DeliveriesRunningOut,
                "salesforce",
                &cause,
            ));
        }
        has_warned = running_out.is_some();
    }
}
