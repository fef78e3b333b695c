//! Work that the target finishes later. Between polls the event is parked, so its key waits and
//! its shard does not.

use std::time::Duration;

use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError};
use handoff_core::failure::{Class, Effect, Failure};
use handoff_core::hospital::Task;
use handoff_http::{HeaderTemplates, UrlTemplate};
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::contract::{Answer, Rejection, Reply, Unfinished};
use super::super::delivery::correlation_header;
use super::server::Server;
use crate::scope::is_truthy;

/// A target's `task` settings. Without any, every answer is final.
pub(super) struct Tasks(Option<Polling>);

struct Polling {
    id: Program,
    url: UrlTemplate,
    succeeded: Program,
    failed: Program,
    every: Duration,
    /// The timeout, counted in polls so that an outage uses none of it.
    most_polls: u32,
}

enum Status {
    Running,
    Succeeded,
    Failed,
}

impl Tasks {
    pub fn new(server: &Server, http: &config::Http) -> Result<Self, ConfigError> {
        let Some(settings) = &http.task else {
            return Ok(Self(None));
        };
        // The headers go with every poll too, and a poll has no jq variables.
        HeaderTemplates::compile(&http.headers, &[])?;
        let every = settings.every.0;
        let polls = settings.timeout.0.as_millis().div_ceil(every.as_millis());
        Ok(Self(Some(Polling {
            id: Program::compile(&settings.id, &[])?,
            url: server.url(&settings.url, &[])?,
            succeeded: Program::compile(&settings.succeeded, &[])?,
            failed: Program::compile(&settings.failed, &[])?,
            every,
            most_polls: polls.try_into().unwrap_or(u32::MAX),
        })))
    }

    /// As [`Self::read`]. Without tasks, the event is accepted whatever the body is, and a route
    /// that needs more from it says so later.
    pub async fn read_reply(&self, reply: &handoff_http::Reply) -> Reply {
        if reply.is_cut && self.0.is_some() {
            let problem = "the target accepted the event, but its answer was cut short or is over \
                           the size limit, and may have named a task";
            return Err(Rejection::Task {
                failure: Failure::permanent(problem).for_review(),
                unfinished: None,
            });
        }
        self.read(reply.answer().unwrap_or_default()).await
    }

    /// Tells whether the target's answer is final, or names a task.
    pub async fn read(&self, answer: Value) -> Reply {
        let Some(polling) = &self.0 else {
            return Ok(Answer::Accepted(answer));
        };
        match polling.id.run(&answer, &[]).await {
            Ok(Value::Null) => Ok(Answer::Accepted(answer)),
            Ok(id) => Ok(Answer::Pending(Task {
                id,
                polls: 0,
                next_poll: polling.next_poll(),
            })),
            Err(failure) => Err(Rejection::Task {
                failure: failure.for_review(),
                unfinished: Some(Unfinished::Unread(answer)),
            }),
        }
    }

    pub async fn resume(
        &self,
        server: &Server,
        unfinished: Unfinished,
        envelope: &Envelope,
    ) -> Reply {
        match (&self.0, unfinished) {
            (None, unfinished) => unfinished.without_tasks(),
            (Some(_), Unfinished::Unread(answer)) => self.read(answer).await,
            (Some(polling), Unfinished::Task(task)) => polling.poll(server, task, envelope).await,
        }
    }
}

impl Polling {
    /// The answer of a task that has succeeded is `{status, taskId, attempts, data}`.
    async fn poll(&self, server: &Server, mut task: Task, envelope: &Envelope) -> Reply {
        let (status, data) = match self.ask(server, &task, envelope).await {
            Ok(answer) => answer,
            // A poll that fails says nothing about the task, and the next may work.
            Err(failure) if failure.class == Class::Retryable => (Status::Running, Value::Null),
            Err(failure) => return Err(unfinished(task, failure)),
        };
        task.polls += 1;
        task.next_poll = self.next_poll();
        let result = |status| json!({"status": status, "taskId": task.id, "attempts": task.polls, "data": data});
        let failure = |error, status| Failure {
            detail: Some(Box::new(result(status))),
            ..Failure::permanent(error).quoting(&data.to_string())
        };
        match status {
            Status::Succeeded => Ok(Answer::Accepted(result("succeeded"))),
            // Nothing is kept of the task, so a retry submits another.
            Status::Failed => Err(Rejection::Task {
                failure: failure("the target's task failed", "failed").with_effect(Effect::Refused),
                unfinished: None,
            }),
            Status::Running if task.polls.is_multiple_of(self.most_polls) => {
                let failure = failure("the target's task did not finish in time", "timeout");
                Err(unfinished(task, failure))
            }
            Status::Running => Ok(Answer::Pending(task)),
        }
    }

    async fn ask(
        &self,
        server: &Server,
        task: &Task,
        envelope: &Envelope,
    ) -> Result<(Status, Value), Failure> {
        let url = self.url.render(&json!({"taskId": task.id}), &[]).await?;
        let mut headers = server.client.headers(envelope, &[]).await?;
        let (name, correlation_id) = correlation_header(envelope);
        if let Ok(value) = correlation_id.try_into() {
            headers.insert(name, value);
        }
        let data = server.get(&url, headers).await?;
        let status = if is_truthy(&self.failed.run(&data, &[]).await?) {
            Status::Failed
        } else if is_truthy(&self.succeeded.run(&data, &[]).await?) {
            Status::Succeeded
        } else {
            Status::Running
        };
        Ok((status, data))
    }

    fn next_poll(&self) -> Timestamp {
        Timestamp::now()
            .checked_add(self.every)
            .unwrap_or(Timestamp::MAX)
    }
}

/// The task may still finish, so no policy may pass over it, and a retry goes on polling.
fn unfinished(task: Task, failure: Failure) -> Rejection {
    let failure = Failure {
        needs_review: failure.class != Class::Outage,
        ..failure
    };
    Rejection::Task {
        failure,
        unfinished: Some(Unfinished::Task(task)),
    }
}
