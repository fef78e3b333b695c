use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::Uri;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use super::{ERP, account, refuse_bad, rename, started, status_when, yaml};
use crate::support::{Port, Process, Reply, World};

/// An OTLP endpoint that keeps what it is sent.
struct Collector {
    port: Port,
    posts: Arc<Mutex<Vec<(String, Bytes)>>>,
}

impl Collector {
    async fn start() -> Self {
        let collector = Self {
            port: Port::reserve(),
            posts: Arc::default(),
        };
        let posts = collector.posts.clone();
        let keep =
            async move |uri: Uri, body: Bytes| posts.lock().unwrap().push((uri.to_string(), body));
        let listener = tokio::net::TcpListener::bind(collector.port.to_string())
            .await
            .unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(keep)).into_future());
        collector
    }

    fn bodies(&self, path: &str) -> Vec<Bytes> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .filter(|(to, _)| to == path)
            .map(|(_, body)| body.clone())
            .collect()
    }

    fn spans(&self) -> Vec<Span> {
        let requests = self
            .bodies("/v1/traces")
            .into_iter()
            .map(|body| ExportTraceServiceRequest::decode(body).unwrap());
        requests
            .flat_map(|it| it.resource_spans)
            .flat_map(|it| it.scope_spans)
            .flat_map(|it| it.spans)
            .collect()
    }
}

fn exporting(world: &World, program: &str, port: &Port) -> Process {
    Process::spawn(
        world
            .command(program)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{port}")),
    )
}

fn traceparent(span: &Span) -> String {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    format!("00-{}-{}-01", hex(&span.trace_id), hex(&span.span_id))
}

#[tokio::test]
async fn one_trace_follows_an_event_from_the_edge_through_the_hospital_to_its_target() {
    let world = World::new(&yaml(ERP)).await;
    let collector = Collector::start().await;
    world.receiver.respond(refuse_bad);
    let mut programs =
        ["handoff-edge", "handoff-worker"].map(|name| exporting(&world, name, &collector.port));
    world.subscribed(1).await;
    rename(&world, &account(&world, "bad"), "Confidential");
    status_when(&world, "both events to be parked", |status| {
        status["routes"][0]["parkedEvents"] == 2
            && status["routes"][0]["cases"]["PERMANENT_ERROR"] == 1
    })
    .await;
    world.receiver.respond(|_| Reply::ok());
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await
        .success();
    world.receiver.wait_for(2).await;
    for program in &mut programs {
        assert!(program.terminate().await.success());
    }

    let spans = collector.spans();
    let mut traces = Vec::new();
    for request in world.receiver.requests() {
        let attempt = spans
            .iter()
            .find(|span| request.header("traceparent") == Some(&traceparent(span)))
            .unwrap();
        let capture = spans
            .iter()
            .find(|span| span.span_id == attempt.parent_span_id)
            .unwrap();
        assert_eq!(
            (&*capture.name, &*attempt.name),
            ("capture accounts", "deliver erp")
        );
        assert_eq!(capture.trace_id, attempt.trace_id);
        assert_eq!(
            attempt.status.as_ref().unwrap().message.contains("422"),
            request.status == 422
        );
        for span in [capture, attempt] {
            assert!(
                format!("{:?}", span.attributes)
                    .contains(request.json["correlationId"].as_str().unwrap())
            );
        }
        traces.push(&attempt.trace_id);
    }
    assert!(
        matches!(traces[..], [failed, retried, parked] if failed == retried && failed != parked)
    );
    let text = |path| String::from_utf8_lossy(&collector.bodies(path).concat()).into_owned();
    let traces = text("/v1/traces");
    let metrics = text("/v1/metrics");
    assert!(
        [
            "handoff_deliveries",
            "handoff_events_persisted",
            "handoff-worker"
        ]
        .iter()
        .all(|it| metrics.contains(it))
    );
    assert!(!traces.contains("Confidential") && !metrics.contains("Confidential"));
}

#[tokio::test]
async fn nothing_is_traced_unasked() {
    let world = World::new(&yaml(ERP)).await;
    let _handoff = started(&world).await;
    account(&world, "Acme");
    world.receiver.wait_for(1).await;
    assert_eq!(world.receiver.requests()[0].header("traceparent"), None);
}

#[tokio::test]
async fn a_collector_that_is_down_is_logged_and_holds_nothing_up() {
    let world = World::new(&yaml(ERP)).await;
    let nobody = Port::reserve();
    let _edge = exporting(&world, "handoff-edge", &nobody);
    let mut worker = exporting(&world, "handoff-worker", &nobody);
    world.subscribed(1).await;
    account(&world, "Acme");
    world.receiver.wait_for(1).await;
    worker.logged("ExportError").await;
    assert!(worker.terminate().await.success());
}

#[tokio::test]
async fn an_endpoint_or_a_protocol_that_cannot_work_is_refused() {
    let world = World::new(&yaml(ERP)).await;
    let port = Port::reserve();
    for (endpoint, protocol, advice) in [
        (port.to_string(), "http/protobuf", "must be a URL"),
        (format!("http://{port}"), "grpc", "port 4318"),
    ] {
        let mut edge = world.command("handoff-edge");
        edge.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let output = Process::run(&mut edge).await;
        assert!(
            output.code == Some(2) && output.stderr.contains(advice),
            "{output:?}"
        );
    }
}
