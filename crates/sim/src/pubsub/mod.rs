//! The Pub/Sub API.

mod errors;
mod subscription;
#[cfg(test)]
mod tests;

pub(crate) mod wire {
    tonic::include_proto!("eventbus.v1");
}

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

pub use errors::StreamError;
pub(crate) use subscription::Streams;
pub use subscription::SubscribeRequest;
use wire::pub_sub_server::PubSub;
use wire::{
    FetchRequest, FetchResponse, ProducerEvent, PublishRequest, PublishResponse, PublishResult,
    SchemaInfo, SchemaRequest, TopicInfo, TopicRequest,
};

use crate::events::{Topic, uuid};
use crate::org::State;
use crate::{Call, Org};

#[derive(Clone)]
pub(crate) struct Service {
    pub org: Org,
    pub keepalive: Duration,
    pub idle_close: Duration,
}

impl Service {
    /// Counts and authenticates a call, then has `answer` answer it, given the call's id.
    fn call<T>(
        &self,
        call: Call,
        metadata: &MetadataMap,
        answer: impl FnOnce(&mut State, String) -> Result<T, StreamError>,
    ) -> Result<Response<T>, Status> {
        let rpc_id = uuid();
        let answer = self.org.write(|state| {
            state.count(call);
            state.authenticate(metadata)?;
            answer(state, rpc_id.clone())
        });
        answer
            .map(Response::new)
            .map_err(|error| error.status(&format!("{call:?}"), &rpc_id))
    }
}

#[tonic::async_trait]
impl PubSub for Service {
    type SubscribeStream = ReceiverStream<Result<FetchResponse, Status>>;

    async fn subscribe(
        &self,
        request: Request<Streaming<FetchRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (metadata, _, requests) = request.into_parts();
        self.call(Call::Subscribe, &metadata, |_, rpc_id| {
            let (responses, stream) = mpsc::channel(1);
            tokio::spawn(subscription::serve(
                self.clone(),
                rpc_id,
                requests,
                responses,
            ));
            Ok(stream.into())
        })
    }

    async fn get_schema(
        &self,
        request: Request<SchemaRequest>,
    ) -> Result<Response<SchemaInfo>, Status> {
        let schema_id = request.get_ref().schema_id.clone();
        self.call(Call::GetSchema, request.metadata(), |state, rpc_id| {
            if schema_id.is_empty() {
                return Err(StreamError::BlankSchemaId);
            }
            let schema = state
                .bus
                .schemas
                .get(&schema_id)
                .filter(|_| !state.faults.fail_get_schema);
            Ok(SchemaInfo {
                schema_json: schema.ok_or(StreamError::SchemaUnavailable)?.clone(),
                schema_id,
                rpc_id,
            })
        })
    }

    async fn get_topic(
        &self,
        request: Request<TopicRequest>,
    ) -> Result<Response<TopicInfo>, Status> {
        let topic_name = request.get_ref().topic_name.clone();
        self.call(Call::GetTopic, request.metadata(), |state, rpc_id| {
            let topic = state.topic(&topic_name)?;
            Ok(TopicInfo {
                tenant_guid: format!("core/prod/{}", state.org_id),
                can_publish: topic.publishable(&topic_name).is_some(),
                can_subscribe: state.faults.refuse_subscriptions
                    != Some(StreamError::CannotSubscribe),
                schema_id: if let Topic::Single(layout) = topic {
                    layout.schema_id.clone()
                } else {
                    String::new()
                },
                topic_name,
                rpc_id,
            })
        })
    }

    /// Like the real service, this does not look inside the payloads.
    async fn publish(
        &self,
        request: Request<PublishRequest>,
    ) -> Result<Response<PublishResponse>, Status> {
        let (metadata, _, message) = request.into_parts();
        let PublishRequest {
            topic_name, events, ..
        } = message;
        self.call(Call::Publish, &metadata, |state, rpc_id| {
            let layout = state
                .topic(&topic_name)?
                .publishable(&topic_name)
                .ok_or(StreamError::TopicPermission)?;
            let schema_id = layout.schema_id.clone();
            let results = events
                .into_iter()
                .map(|event| state.store(&topic_name, event));
            Ok(PublishResponse {
                results: results.collect(),
                schema_id,
                rpc_id,
            })
        })
    }
}

impl State {
    fn store(&mut self, topic: &str, event: ProducerEvent) -> PublishResult {
        let mut result = PublishResult {
            correlation_key: event.id.clone(),
            ..PublishResult::default()
        };
        let bad_text = self.faults.fail_events_with.as_ref();
        if bad_text.is_some_and(|text| String::from_utf8_lossy(&event.payload).contains(text)) {
            result.error = Some(wire::Error {
                code: wire::ErrorCode::Publish.into(),
                msg: "The event could not be stored.".into(),
            });
        } else if !(self.faults.drop_repeated_events && self.bus.has(&event.id)) {
            result.replay_id = self.bus.append(topic.into(), event, None);
        }
        result
    }

    fn authenticate(&self, metadata: &MetadataMap) -> Result<(), StreamError> {
        let header = |key| {
            let value = metadata.get(key).and_then(|value| value.to_str().ok());
            value
                .filter(|value| !value.is_empty())
                .ok_or(StreamError::AuthHeaders)
        };
        let token = header("accesstoken")?;
        let instance_url = header("instanceurl")?;
        let tenant = header("tenantid")?;
        let ours = instance_url.trim_end_matches('/') == self.instance_url && tenant == self.org_id;
        if ours && self.sessions.is_live(token) {
            Ok(())
        } else {
            Err(StreamError::Auth)
        }
    }

    fn topic(&self, name: &str) -> Result<&Topic, StreamError> {
        let well_formed = name.starts_with("/data/") || name.starts_with("/event/");
        self.bus.topics.get(name).ok_or(if well_formed {
            StreamError::TopicNotFound
        } else {
            StreamError::TopicPermission
        })
    }
}
