//! Where metrics and traces go: to `/metrics` under `--listen`, and by OTLP only if a variable
//! names an endpoint.

use std::fmt::Display;

use handoff_core::keys;
use handoff_core::telemetry::{self, GaugeSet};
use handoff_journal::{Health, Role};
use opentelemetry::{KeyValue, global};
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::cli::Serving;
use crate::{Exit, Result, load};

/// The library's own limit is 2,000, which two routes of 1,024 shards exceed.
const MOST_BACKLOG_SERIES: usize = 1 << 16;

/// The running exporters. Dropping this sends what they still hold.
pub struct Export {
    meters: Option<SdkMeterProvider>,
    tracers: Option<SdkTracerProvider>,
}

impl Export {
    /// Must come before any edge or worker is made, since those make their instruments then.
    pub fn start(program: &'static str, serving: &Serving) -> Result<Self> {
        let pushes_metrics = is_asked_for("METRICS")?;
        let resource = resource(program);
        let mut export = Self {
            meters: None,
            tracers: None,
        };
        if pushes_metrics || serving.listen.is_some() {
            export.meters = Some(start_metrics(resource.clone(), pushes_metrics)?);
        }
        if is_asked_for("TRACES")? {
            export.tracers = Some(start_traces(resource)?);
        }
        Ok(export)
    }
}

fn start_metrics(resource: Resource, pushes: bool) -> Result<SdkMeterProvider> {
    let scraped = opentelemetry_prometheus::exporter()
        .with_registry(prometheus::default_registry().clone())
        .scope_info_enabled(false)
        .without_target_info()
        .build()
        .map_err(unusable)?;
    let mut builder = SdkMeterProvider::builder()
        .with_resource(resource)
        .with_view(widen_backlog)
        .with_reader(scraped);
    if pushes {
        let pushed = MetricExporter::builder().with_http().build();
        builder = builder.with_periodic_exporter(pushed.map_err(unusable)?);
    }
    let meters = builder.build();
    global::set_meter_provider(meters.clone());
    telemetry::start_metering();
    Ok(meters)
}

fn start_traces(resource: Resource) -> Result<SdkTracerProvider> {
    let exporter = SpanExporter::builder().with_http().build();
    let tracers = SdkTracerProvider::builder()
        .with_resource(resource)
        .with_batch_exporter(exporter.map_err(unusable)?)
        .build();
    global::set_text_map_propagator(TraceContextPropagator::new());
    global::set_tracer_provider(tracers.clone());
    telemetry::start_tracing();
    Ok(tracers)
}

impl Drop for Export {
    fn drop(&mut self) {
        drop(self.tracers.as_ref().map(SdkTracerProvider::shutdown));
        drop(self.meters.as_ref().map(SdkMeterProvider::shutdown));
    }
}

/// The text of `/metrics`.
pub fn exposition() -> prometheus::Result<String> {
    prometheus::TextEncoder::new().encode_to_string(&prometheus::gather())
}

/// The gauges that edges and workers have alike.
pub fn gauges(role: Role, health: &Health, config_hash: &str) -> GaugeSet {
    let role = match role {
        Role::Edge => "edge",
        Role::Worker => "worker",
    };
    let health = health.clone();
    let hash = config_hash.to_owned();
    let gauges = GaugeSet::default();
    gauges.add(
        "problems",
        "Things that are stuck; `handoff status` and /readyz name them",
        move |observe| {
            observe(health.problems().len() as f64, &[("role", role)]);
        },
    );
    gauges.add("info", "Always 1", move |observe| {
        observe(
            1.0,
            &[
                ("role", role),
                ("version", env!("CARGO_PKG_VERSION")),
                ("config", &hash),
            ],
        );
    });
    gauges
}

/// Whether the `OTEL_*` variables ask for `METRICS` or `TRACES` to be pushed.
fn is_asked_for(signal: &str) -> Result<bool> {
    let setting = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
            .or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is_off = variable("OTEL_SDK_DISABLED")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable(&format!("OTEL_{signal}_EXPORTER")).is_some_and(|exporter| exporter == "none");
    let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else {
        return Ok(false);
    };
    // The library would send to localhost in place of an endpoint that it cannot read.
    let uri = endpoint.parse::<axum::http::Uri>();
    if !uri.is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https"))) {
        return Err(unusable(
            "the OTLP endpoint must be a URL such as http://collector:4318",
        ));
    }
    match setting("PROTOCOL") {
        Some(protocol) if protocol != "http/protobuf" => Err(unusable(format!(
            "OTLP is sent as http/protobuf (usually port 4318), not {protocol}"
        ))),
        _ => Ok(true),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The attributes that name this program. The `OTEL_*` variables override the defaults.
fn resource(program: &'static str) -> Resource {
    let given = Resource::builder().build();
    let given = given
        .iter()
        .filter(|(_, value)| !value.as_str().starts_with("unknown_service"));
    let defaults = Resource::builder_empty()
        .with_service_name(program)
        .with_attributes([
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", keys::random_id()),
            KeyValue::new("host.name", load::host_name()),
        ]);
    defaults
        .with_attributes(given.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .build()
}

fn widen_backlog(instrument: &Instrument) -> Option<Stream> {
    if instrument.name() != "handoff_backlog" {
        return None;
    }
    let wide = Stream::builder().with_cardinality_limit(MOST_BACKLOG_SERIES);
    wide.build().ok()
}

fn unusable(error: impl Display) -> Exit {
    Exit::Usage(format!(
        "cannot export telemetry as the OTEL_* variables ask: {error}"
    ))
}
