//! `failed_when` and `retry_when`, for targets whose status does not tell the whole story.

use handoff_core::config::{self, ConfigError};
use handoff_core::failure::{Blame, Class, Effect, Failure};
use handoff_http::Reply;
use handoff_jq::Program;
use serde_json::Value;

use crate::scope::is_truthy;

pub(super) struct Conditions {
    failed_when: Option<Program>,
    retry_when: Option<Program>,
}

impl Conditions {
    pub fn compile(settings: &config::Http) -> Result<Self, ConfigError> {
        let compile = |expression| Program::compile(expression, &["status"]);
        Ok(Self {
            failed_when: settings.failed_when.as_ref().map(compile).transpose()?,
            retry_when: settings.retry_when.as_ref().map(compile).transpose()?,
        })
    }

    /// As [`Self::judge`], for a whole reply. A body that is neither JSON nor XML is judged as text.
    pub async fn judge_reply(&self, reply: &Reply, by_status: Option<Failure>) -> Option<Failure> {
        if self.failed_when.is_none() && self.retry_when.is_none() {
            return by_status;
        }
        let answer = match reply.answer() {
            Ok(answer) => answer,
            Err(failure) if reply.is_cut => return by_status.or(Some(failure.for_review())),
            Err(_) => String::from_utf8_lossy(&reply.body).trim().into(),
        };
        let failure = self
            .judge(reply.status.as_u16(), &answer, by_status)
            .await?;
        Some(Failure {
            retry_after: reply.retry_after(),
            ..reply.quoted_in(failure)
        })
    }

    /// The failure that an answer is, if any. `by_status` is what its status alone makes of it.
    pub async fn judge(
        &self,
        status: u16,
        answer: &Value,
        by_status: Option<Failure>,
    ) -> Option<Failure> {
        let holds = async |condition: &Option<Program>| match condition {
            Some(condition) => Ok(is_truthy(&condition.run(answer, &[&status.into()]).await?)),
            None => Ok::<_, Failure>(false),
        };
        let found = |class, setting| {
            let error = format!("HTTP {status}, with an answer that matches {setting}");
            Failure {
                is_ambiguous: class == Class::Retryable,
                ..Failure::new(class, error).with_effect(Effect::Refused)
            }
        };
        // An outage's error page is not the answer that these expressions were written for.
        if by_status
            .as_ref()
            .is_some_and(|failure| failure.blame() != Blame::Event)
        {
            return by_status;
        }
        let is_retryable = holds(&self.retry_when).await;
        if is_retryable == Ok(true) {
            return Some(found(Class::Retryable, "retry_when"));
        }
        if by_status.is_some() {
            return by_status;
        }
        match (holds(&self.failed_when).await, is_retryable) {
            (Ok(true), _) => Some(found(Class::Permanent, "failed_when")),
            // Only a person can tell whether the target has the event.
            (Err(failure), _) | (_, Err(failure)) => Some(failure.for_review()),
            (Ok(false), Ok(_)) => None,
        }
    }
}
