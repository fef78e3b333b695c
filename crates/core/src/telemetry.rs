//! Instruments and spans. They do nothing until a program says where they go.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use opentelemetry::global::{self, BoxedTracer};
use opentelemetry::metrics::{BoundCounter, BoundHistogram};
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};

use crate::{Envelope, lock};

const SCOPE: &str = "handoff";
const TRACEPARENT: &str = "traceparent";
const LATENCY_BOUNDS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

static METERED: OnceLock<()> = OnceLock::new();
static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// One series of a count that only rises.
pub type Counter = BoundCounter<u64>;
/// One series of a distribution.
pub type Histogram = BoundHistogram<f64>;
/// The label names and values that identify a series.
pub type Labels<'a> = &'a [(&'static str, &'a str)];
/// Takes the value of one of a gauge's series.
pub type Observe<'a> = &'a dyn Fn(f64, Labels<'_>);

/// Call once the global meter provider has a reader.
pub fn start_metering() {
    METERED.get_or_init(|| ());
}

/// Call once the global tracer provider has an exporter.
pub fn start_tracing() {
    TRACER.get_or_init(|| global::tracer(SCOPE));
}

/// Whether anything reads the metrics. If not, costly measurements can be skipped.
pub fn is_metered() -> bool {
    METERED.get().is_some()
}

/// One series, which exists from now on. Prometheus sees it as `handoff_<name>_total`.
pub fn counter(name: &str, help: &'static str, labels: Labels<'_>) -> Counter {
    global::meter(SCOPE)
        .u64_counter(prefixed(name))
        .with_description(help)
        .build()
        .bind(&attributes(labels))
}

/// One series of durations in seconds, which exists from now on.
pub fn latency(name: &str, help: &'static str, labels: Labels<'_>) -> Histogram {
    let meter = global::meter(SCOPE);
    let histogram = meter.f64_histogram(prefixed(name)).with_description(help);
    histogram
        .with_boundaries(LATENCY_BOUNDS.into())
        .build()
        .bind(&attributes(labels))
}

type ReadGauge = dyn Fn(Observe<'_>) + Send + Sync;

/// Gauges that are served until this is dropped, as it is at a reload.
#[derive(Default)]
pub struct GaugeSet(Mutex<Vec<Arc<ReadGauge>>>);

impl GaugeSet {
    /// `read` is called at every scrape. A series that it leaves out is absent.
    pub fn add(
        &self,
        name: &str,
        help: &'static str,
        read: impl Fn(Observe<'_>) + Send + Sync + 'static,
    ) {
        let owned: Arc<ReadGauge> = Arc::new(read);
        // The library keeps a callback for ever.
        let read = Arc::downgrade(&owned);
        lock(&self.0).push(owned);
        global::meter(SCOPE)
            .f64_observable_gauge(prefixed(name))
            .with_description(help)
            .with_callback(move |series| {
                if let Some(read) = read.upgrade() {
                    read(&|value, labels| series.observe(value, &attributes(labels)));
                }
            })
            .build();
    }
}

fn prefixed(name: &str) -> String {
    format!("{SCOPE}_{name}")
}

fn attributes(labels: Labels<'_>) -> Vec<KeyValue> {
    labels
        .iter()
        .map(|(key, value)| KeyValue::new(*key, (*value).to_owned()))
        .collect()
}

/// A trace span for the capture or the delivery of one event. It ends when it is dropped, and holds
/// none of the event's values.
pub struct Span(Context);

impl Span {
    /// Starts the span for capturing an event. `None`, at no cost, unless traces are exported.
    pub fn capture(event: &Envelope, parent: Option<&str>) -> Option<Self> {
        Self::start(SpanKind::Producer, "capture", &event.source, event, parent)
    }

    /// One attempt on one route. `None`, at no cost, unless traces are exported.
    pub fn deliver(route: &str, event: &Envelope, parent: Option<&str>) -> Option<Self> {
        Self::start(SpanKind::Consumer, "deliver", route, event, parent)
    }

    fn start(
        kind: SpanKind,
        verb: &str,
        name: &str,
        event: &Envelope,
        parent: Option<&str>,
    ) -> Option<Self> {
        let tracer = TRACER.get()?;
        let headers: HashMap<_, _> = parent
            .iter()
            .map(|id| (TRACEPARENT.to_owned(), (*id).to_owned()))
            .collect();
        let parent = global::get_text_map_propagator(|format| {
            format.extract_with_context(&Context::new(), &headers)
        });
        let span = tracer
            .span_builder(format!("{verb} {name}"))
            .with_kind(kind)
            .with_attributes(attributes(&[
                ("handoff.correlation_id", &event.correlation_id),
                ("handoff.event_key", &event.event_key),
                ("handoff.source", &event.source),
                ("handoff.entity", &event.entity),
                (
                    "handoff.record_id",
                    event.record_id.as_deref().unwrap_or_default(),
                ),
                ("handoff.change_type", event.change_type.as_str()),
            ]));
        Some(Self(
            parent.with_span(span.start_with_context(tracer, &parent)),
        ))
    }

    /// The header that makes the next step a child of this one.
    pub fn traceparent(&self) -> Option<String> {
        let mut headers = HashMap::new();
        global::get_text_map_propagator(|format| format.inject_context(&self.0, &mut headers));
        headers.remove(TRACEPARENT)
    }

    pub fn set_outcome(&self, outcome: &'static str) {
        self.0
            .span()
            .set_attribute(KeyValue::new("handoff.outcome", outcome));
    }

    pub fn fail(&self, error: &str) {
        self.0.span().set_status(Status::error(error.to_owned()));
    }
}
