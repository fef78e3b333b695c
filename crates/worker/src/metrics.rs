//! What delivery counts, times and traces.

use std::time::Instant;

use futures_util::FutureExt;
use handoff_core::config::Config;
use handoff_core::failure::Class;
use handoff_core::hospital::Setback;
use handoff_core::latency::RecentCalls;
use handoff_core::telemetry::{Counter, GaugeSet, Histogram, Span, counter, latency};
use handoff_journal::Member;
use tokio::sync::watch;

use crate::attempt::{Attempt, Outcome};

/// One route's counters and latencies.
pub(crate) struct RouteMetrics {
    route: String,
    deliveries: Counter,
    filtered: Counter,
    retries: Counter,
    outages: Counter,
    retryable: Counter,
    permanent: Counter,
    target_latency: Histogram,
    pub recent_calls: RecentCalls,
}

/// One lookup's counters.
pub(crate) struct CacheMetrics {
    hits: Counter,
    misses: Counter,
}

impl RouteMetrics {
    pub fn new(route: &str) -> Self {
        let labels = &[("route", route)];
        let failures = |class| {
            counter(
                "failures",
                "Attempts that failed",
                &[("route", route), ("class", class)],
            )
        };
        Self {
            route: route.to_owned(),
            deliveries: counter("deliveries", "Events that the target accepted", labels),
            filtered: counter("filtered", "Events that the route's when dropped", labels),
            retries: counter(
                "retries",
                "Attempts at an event that had failed before",
                labels,
            ),
            outages: failures("outage"),
            retryable: failures("retryable"),
            permanent: failures("permanent"),
            recent_calls: RecentCalls::default(),
            target_latency: latency(
                "target_latency_seconds",
                "How long the target takes to answer or fail",
                labels,
            ),
        }
    }

    /// Counts an attempt and, if traces are exported, makes it the child of a new span.
    pub fn begin(&self, attempt: &mut Attempt<'_>) -> Option<Span> {
        if attempt.is_retry {
            self.retries.add(1);
        }
        let span = Span::deliver(
            &self.route,
            &attempt.envelope,
            attempt.traceparent.as_deref(),
        )?;
        attempt.traceparent = span.traceparent();
        Some(span)
    }

    pub fn end(&self, span: Option<Span>, outcome: &Outcome) {
        let (counter, name) = match outcome {
            Outcome::Delivered => (Some(&self.deliveries), "delivered"),
            Outcome::Filtered => (Some(&self.filtered), "filtered"),
            Outcome::NotSent => (None, "not sent"),
            Outcome::Setback(Setback::Pending(_)) => (None, "pending"),
            Outcome::Setback(Setback::Failed { failure, .. }) => {
                if let Some(span) = &span {
                    span.fail(&failure.error);
                }
                match failure.class {
                    Class::Outage => (Some(&self.outages), "outage"),
                    Class::Retryable => (Some(&self.retryable), "retryable"),
                    Class::Permanent => (Some(&self.permanent), "permanent"),
                }
            }
        };
        if let Some(counter) = counter {
            counter.add(1);
        }
        if let Some(span) = span {
            span.set_outcome(name);
        }
    }

    /// Times a call to the target.
    pub fn time<T>(&self, call: impl Future<Output = T>) -> impl Future<Output = T> {
        let began = Instant::now();
        call.inspect(move |_| {
            let took = began.elapsed();
            self.target_latency.record(took.as_secs_f64());
            self.recent_calls.record(took);
        })
    }
}

impl CacheMetrics {
    pub fn new(lookup: &str) -> Self {
        let labels = &[("lookup", lookup)];
        Self {
            hits: counter("cache_hits", "Lookups that the cache answered", labels),
            misses: counter("cache_misses", "Lookups that had to be fetched", labels),
        }
    }

    pub fn count(&self, is_hit: bool) {
        let counter = if is_hit { &self.hits } else { &self.misses };
        counter.add(1);
    }
}

/// Serves as gauges what the worker last said of itself.
pub(crate) fn serve_announcements(
    config: &Config,
    gauges: &GaugeSet,
) -> watch::Sender<Option<Member>> {
    let announced = watch::Sender::new(None::<Member>);
    let member = announced.subscribe();
    gauges.add(
        "owned_shards",
        "Shards that this worker holds",
        move |observe| {
            observe(
                member
                    .borrow()
                    .as_ref()
                    .map_or(0, |member| member.shards.0.len()) as f64,
                &[],
            );
        },
    );
    let member = announced.subscribe();
    let routes: Vec<String> = config
        .enabled_routes()
        .map(|(name, _)| name.to_string())
        .collect();
    gauges.add(
        "breaker_open",
        "1 while the route waits out an outage",
        move |observe| {
            for route in &routes {
                let is_open = member
                    .borrow()
                    .iter()
                    .flat_map(|member| member.routes.get(route))
                    .any(|it| it.breaker.is_some());
                observe(is_open.into(), &[("route", route)]);
            }
        },
    );
    announced
}
