use std::time::Duration;

use prost::bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use super::wire::pub_sub_client::PubSubClient;
use super::wire::{FetchRequest, FetchResponse, ReplayPreset, SchemaRequest, TopicRequest};
use crate::{Options, Sim, StreamError};

const TOPIC: &str = "/data/AccountChangeEvent";

fn org_with(events: usize) -> Sim {
    let keepalive = Duration::from_millis(20);
    let idle_close = Duration::from_secs(1);
    let sim = Sim::start(Options {
        keepalive,
        idle_close,
        ..Options::default()
    })
    .unwrap();
    for _ in 0..events {
        sim.create("Account", json!({})).unwrap();
    }
    sim
}

async fn client(sim: &Sim) -> PubSubClient<Channel> {
    PubSubClient::connect(sim.pubsub_url()).await.unwrap()
}

fn signed<T>(sim: &Sim, message: T) -> Request<T> {
    let mut request = Request::new(message);
    for (key, value) in [
        ("accesstoken", sim.issue_token()),
        ("instanceurl", sim.login_url()),
        ("tenantid", sim.org_id()),
    ] {
        request.metadata_mut().insert(key, value.parse().unwrap());
    }
    request
}

fn earliest(topic: &str, num_requested: i32) -> FetchRequest {
    let replay_preset = ReplayPreset::Earliest.into();
    FetchRequest {
        topic_name: topic.into(),
        replay_preset,
        num_requested,
        ..FetchRequest::default()
    }
}

fn after(replay_id: &[u8]) -> FetchRequest {
    let replay_id = Bytes::copy_from_slice(replay_id);
    FetchRequest {
        replay_preset: ReplayPreset::Custom.into(),
        replay_id,
        ..earliest(TOPIC, 100)
    }
}

struct Stream {
    requests: mpsc::UnboundedSender<FetchRequest>,
    responses: Streaming<FetchResponse>,
}

impl Stream {
    async fn open(sim: &Sim, first: FetchRequest) -> Self {
        let (requests, receiver) = mpsc::unbounded_channel();
        requests.send(first).unwrap();
        let response = client(sim)
            .await
            .subscribe(signed(sim, UnboundedReceiverStream::new(receiver)))
            .await;
        Self {
            requests,
            responses: response.unwrap().into_inner(),
        }
    }

    async fn read(&mut self) -> Result<Option<FetchResponse>, Status> {
        tokio::time::timeout(Duration::from_secs(30), self.responses.message())
            .await
            .unwrap()
    }

    async fn next(&mut self) -> FetchResponse {
        self.read().await.unwrap().unwrap()
    }

    /// The error that ends the stream, with no event before it.
    async fn error(mut self) -> Status {
        for _ in 0..1000 {
            match self.read().await {
                Ok(response) => assert!(response.unwrap().events.is_empty()),
                Err(status) => return status,
            }
        }
        panic!("the stream did not end");
    }
}

fn trailer<'a>(status: &'a Status, key: &str) -> Option<&'a str> {
    status
        .metadata()
        .get(key)
        .map(|value| value.to_str().unwrap())
}

#[tokio::test]
async fn credit_is_clamped_and_a_stream_without_any_closes() {
    let sim = org_with(150);
    let mut stream = Stream::open(&sim, earliest(TOPIC, 500)).await;
    let first = stream.next().await;
    assert_eq!((first.events.len(), first.pending_num_requested), (100, 0));
    stream.requests.send(earliest("", 7)).unwrap();
    assert_eq!(stream.next().await.events.len(), 7);
    assert!(stream.read().await.unwrap().is_none());
}

#[tokio::test]
async fn a_replay_id_resumes_after_itself_until_it_expires() {
    let sim = org_with(30);
    let events = Stream::open(&sim, earliest(TOPIC, 100))
        .await
        .next()
        .await
        .events;
    let long = events
        .iter()
        .position(|event| event.replay_id.len() == 10)
        .unwrap();
    let id = &events[long].replay_id;
    assert!(events.iter().any(|event| event.replay_id.len() == 8));
    assert_eq!(
        Stream::open(&sim, after(id)).await.next().await.events,
        events[long + 1..]
    );
    Stream::open(&sim, after(&id[..8])).await.error().await;

    sim.expire_events(0);
    Stream::open(&sim, after(&events[29].replay_id))
        .await
        .error()
        .await;
    let keepalive = Stream::open(&sim, earliest(TOPIC, 1)).await.next().await;
    assert!(keepalive.events.is_empty());
    sim.create("Account", json!({})).unwrap();
    assert_eq!(
        Stream::open(&sim, after(&keepalive.latest_replay_id))
            .await
            .next()
            .await
            .events
            .len(),
        1
    );
}

#[tokio::test]
async fn faults_strike_open_streams() {
    let sim = org_with(5);
    sim.faults(|faults| (faults.events_per_response, faults.events_left) = (Some(2), Some(3)));
    let mut stream = Stream::open(&sim, earliest(TOPIC, 100)).await;
    assert_eq!(
        [
            stream.next().await.events.len(),
            stream.next().await.events.len()
        ],
        [2, 1]
    );
    sim.end_streams(StreamError::DeliveryLimit);
    assert!(
        trailer(&stream.error().await, "error-code")
            .unwrap()
            .ends_with(".subscription.limit.exceeded")
    );

    sim.faults(|faults| faults.events_left = None);
    let mut stream = Stream::open(
        &sim,
        FetchRequest {
            replay_preset: 0,
            ..earliest(TOPIC, 100)
        },
    )
    .await;
    assert!(stream.next().await.events.is_empty());
    sim.cut_streams();
    sim.create("Account", json!({})).unwrap();
    assert_eq!(trailer(&stream.error().await, "error-code"), None);
}

#[tokio::test]
async fn errors_match_the_captured_ones() {
    let Some(samples) = std::env::var_os("HANDOFF_SAMPLES") else {
        return eprintln!("skipped: this test needs HANDOFF_SAMPLES");
    };
    let captured = std::fs::read(std::path::Path::new(&samples).join("grpc-errors.json")).unwrap();
    let captured: Value = serde_json::from_slice(&captured).unwrap();
    let sim = org_with(1);
    let unknown = "/event/No_Such_Event__e";
    let subscribe = async |request| Stream::open(&sim, request).await.error().await;
    let with_header = async |key, value: &str| {
        let mut request = signed(&sim, tokio_stream::iter([earliest(TOPIC, 1)]));
        request.metadata_mut().insert(key, value.parse().unwrap());
        client(&sim).await.subscribe(request).await.unwrap_err()
    };
    let schema = signed(
        &sim,
        SchemaRequest {
            schema_id: "A".repeat(22),
        },
    );
    let topic = signed(
        &sim,
        TopicRequest {
            topic_name: unknown.into(),
        },
    );

    for (name, status) in [
        (
            "subscribe_unknown_topic",
            subscribe(earliest(unknown, 1)).await,
        ),
        (
            "subscribe_bad_topic_syntax",
            subscribe(earliest("no-slash", 1)).await,
        ),
        ("subscribe_bad_replay", subscribe(after(b"bad")).await),
        (
            "subscribe_old_replay",
            subscribe(after(&1u64.to_be_bytes())).await,
        ),
        (
            "subscribe_num_requested_0",
            subscribe(earliest(TOPIC, 0)).await,
        ),
        (
            "subscribe_bad_token",
            with_header("accesstoken", "bad").await,
        ),
        ("subscribe_no_tenant", with_header("tenantid", "").await),
        (
            "get_schema_unknown",
            client(&sim).await.get_schema(schema).await.unwrap_err(),
        ),
        (
            "get_topic_unknown",
            client(&sim).await.get_topic(topic).await.unwrap_err(),
        ),
    ] {
        let real = &captured[name];
        let code = format!("{:?}", status.code()).to_uppercase();
        assert_eq!(
            code,
            real["status"].as_str().unwrap().replace('_', ""),
            "{name}"
        );
        for key in ["error-code", "type"] {
            assert_eq!(
                trailer(&status, key),
                real["trailers"][key].as_str(),
                "{name}"
            );
        }
        assert!(
            status
                .message()
                .ends_with(&format!("rpcId: {}", trailer(&status, "rpc-id").unwrap())),
            "{name}"
        );
    }
}
