//! A message in a Kafka topic for each event.

#[cfg(feature = "kafka")]
mod target;

use async_trait::async_trait;
use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError, KafkaTopic, Setting};
use handoff_core::failure::Failure;
use handoff_jq::Template;
use serde_json::{Value, json};

use super::Kind;
use super::contract::{Context, Description, Jq, RequestPreview};
use super::delivery::HEADERS;
use super::driver::Driver;
use crate::scope::{Scope, VARIABLES};

impl Kind for config::KafkaTarget {
    #[cfg(feature = "kafka")]
    fn build(&self, context: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        Ok(super::driver::drive(target::Kafka::new(self, context)?))
    }

    #[cfg(not(feature = "kafka"))]
    fn build(&self, _: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        Err(self.cluster().not_built_in())
    }

    fn jq(&self) -> Result<Jq, ConfigError> {
        Ok(Jq {
            over_envelope: self.topic.placeholders()?,
            ..Jq::default()
        })
    }

    fn preview(&self) -> Result<Box<dyn RequestPreview>, ConfigError> {
        let topic = compile_topic(&self.topic.as_written())?;
        Ok(Box::new(KafkaPreview(topic)))
    }

    fn describe(&self) -> Description {
        Description {
            headers: HEADERS.to_vec(),
            ..Description::default()
        }
    }
}

struct KafkaPreview(Template);

#[async_trait]
impl RequestPreview for KafkaPreview {
    async fn show(
        &self,
        envelope: &Envelope,
        scope: &Scope,
        body: Value,
    ) -> Result<Value, Failure> {
        let topic = self.0.render(envelope, &scope.variables()).await?;
        Ok(json!({"topic": topic, "key": envelope.sequence_key, "body": body}))
    }
}

fn compile_topic(setting: &Setting) -> Result<Template, ConfigError> {
    Template::compile(setting, &VARIABLES, escape)
}

/// A topic's name has no way to escape a character, and replacing one could merge two topics.
fn escape(before: &str, value: &str) -> Result<String, &'static str> {
    if value.is_empty() || !value.chars().all(KafkaTopic::allows) {
        return Err("cannot be in a topic's name, which has only letters, digits, dots, _ and -");
    }
    if value.starts_with('_') && before.chars().all(|c| c == '_') {
        return Err("would begin the topic's name with _, as Kafka's own topics do");
    }
    Ok(value.to_owned())
}
