//! Writes the messages, and says whose fault a failure is.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError, KafkaTarget, KafkaTopic, Origin};
use handoff_core::failure::{Effect, FailedRequest, Failure};
use handoff_core::text::count;
use handoff_http::shown_body;
use handoff_jq::Template;
use handoff_kafka::{Cluster, Consumer, Error, ErrorKind, Producer, Record};
use serde_json::json;

use super::super::contract::{Answer, Context, Pacing, Reply, Target};
use super::super::delivery::Delivery;
use super::super::shown::CaseValues;
use super::compile_topic;

pub(super) struct Kafka {
    settings: config::Target,
    topic: Template,
    settle: Duration,
    cluster: Cluster,
    producer: Producer,
    case_values: CaseValues,
}

impl Kafka {
    pub fn new(settings: &KafkaTarget, context: &Context<'_>) -> Result<Self, ConfigError> {
        let topic = compile_topic(&settings.topic)?;
        if !KafkaTopic::is_valid(&topic.sample("x")) {
            let problem = format!("a topic's name is {}", KafkaTopic::RULE);
            return Err(settings.topic.error(problem));
        }
        let client_id = format!("handoff-{}-{}", context.config.name, context.name);
        let cluster = Cluster::new(settings.cluster(), &client_id)?;
        if topic.is_fixed() && feeds_itself(context, &cluster, topic.start()) {
            return Err(settings.topic.error(
                "the route reads this topic too, so each message would go round for ever; \
                 write to another, or end the loop with when",
            ));
        }
        let timeout = settings.timeout.0;
        Ok(Self {
            settings: context.route.to.clone(),
            topic,
            settle: settings.settle.map_or(2 * timeout, |settle| settle.0),
            producer: Producer::new(&cluster, timeout),
            cluster,
            case_values: CaseValues::new(context),
        })
    }

    fn failure(&self, error: &Error) -> Failure {
        let said = error.to_string();
        match error.kind() {
            ErrorKind::BadMessage => Failure::permanent(said).with_effect(Effect::Refused),
            ErrorKind::Login => Failure::outage(said),
            // Perhaps only this event's topic is at fault. If all are, the breaker finds out.
            ErrorKind::NoSuchTopic | ErrorKind::Forbidden if !self.topic.is_fixed() => {
                Failure::retryable(said)
            }
            ErrorKind::NoSuchTopic | ErrorKind::Forbidden => Failure::outage(said),
            // It may be only this key's partition that has no leader.
            ErrorKind::Unavailable => Failure {
                is_ambiguous: true,
                ..Failure::outage(said).with_effect(Effect::Unknown)
            },
        }
    }
}

#[async_trait]
impl Target for Kafka {
    type Item = Record;

    fn pacing(&self) -> Pacing {
        Pacing {
            settle: Some(self.settle),
            ..Pacing::default()
        }
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Record, Failure> {
        let variables = delivery.scope.variables();
        let topic = self.topic.render(&delivery.envelope, &variables).await?;
        if !KafkaTopic::is_valid(&topic) {
            let problem = format!("the topic's name is not {}", KafkaTopic::RULE);
            return Err(Failure::permanent(problem));
        }
        Ok(Record {
            topic,
            key: delivery.envelope.sequence_key.clone(),
            value: delivery.json()?,
            headers: delivery.headers(),
        })
    }

    async fn send(&self, records: &[&Record]) -> Result<Vec<Reply>, Failure> {
        let mut replies = Vec::new();
        for record in records {
            let written = self.producer.write(record).await;
            let written = written.map_err(|error| self.failure(&error))?;
            replies.push(Ok(Answer::Accepted(json!({
                "topic": record.topic,
                "partition": written.partition,
                "offset": written.offset,
            }))));
        }
        Ok(replies)
    }

    async fn show_request(&self, delivery: &Delivery) -> Option<FailedRequest> {
        let variables = delivery.scope.variables();
        let topic = self.topic.render(&delivery.envelope, &variables).await;
        let redact = |body: &str, limit| {
            shown_body(&self.settings, &body[..body.floor_char_boundary(limit)])
        };
        Some(FailedRequest {
            method: "PRODUCE".to_owned(),
            url: topic.ok()?,
            body: self.case_values.body(delivery, redact),
        })
    }

    /// Finds out whether the topic exists or, if events choose it, whether the brokers answer.
    async fn check(&self) -> Option<Result<String, Failure>> {
        let topic = self.topic.sample("x");
        let is_fixed = self.topic.is_fixed();
        Some(match Consumer::inspect(&self.cluster, &topic).await {
            Ok(survey) if is_fixed => Ok(format!(
                "topic {topic} has {}",
                count(survey.len(), "partition")
            )),
            Err(error)
                if is_fixed
                    || matches!(error.kind(), ErrorKind::Login | ErrorKind::Unavailable) =>
            {
                Err(Failure::outage(error.to_string()))
            }
            _ => Ok("the brokers answer; events choose the topics".to_owned()),
        })
    }
}

fn feeds_itself(context: &Context<'_>, cluster: &Cluster, topic: &str) -> bool {
    let route = context.route;
    let is_target = |name| match context.config.sources.get(name).map(|it| &it.origin) {
        Some(Origin::Kafka(source)) => {
            source.topic.as_str() == topic && cluster.is_same_as(source.cluster())
        }
        _ => false,
    };
    route.when.is_none() && route.entities.is_empty() && route.sources().any(is_target)
}
