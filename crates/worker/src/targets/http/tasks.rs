//! Work that the target finishes later. Between polls the event is parked, so its key waits and its shard does not.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::Envelope;
use handoff_core::config::{self, ConfigError};
use handoff_core::failure::{Class, Failure, Stage};
use handoff_core::hospital::{Progress, Setback, Task};
use handoff_http::UrlTemplate;
use handoff_journal::Lease;
use handoff_jq::Program;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Server;
use crate::stages::holds;
use crate::targets::correlation_header;

pub(crate) struct Tasks {
    server: Arc<Server>,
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
    pub(super) fn new(server: &Arc<Server>, settings: &config::Tasks) -> Result<Self, ConfigError> {
        let polls = settings
            .timeout
            .0
            .as_millis()
            .div_ceil(settings.every.0.as_millis());
        Ok(Self {
            server: server.clone(),
            id: Program::compile(&settings.id, &[])?,
            url: server.url(&settings.url, &[])?,
            succeeded: Program::compile(&settings.succeeded, &[])?,
            failed: Program::compile(&settings.failed, &[])?,
            every: settings.every.0,
            most_polls: polls.try_into().unwrap_or(u32::MAX),
        })
    }

    pub async fn named_in(&self, answer: &Value) -> Result<Option<Task>, Failure> {
        let id = self.id.run(answer, &[]).await.map_err(|failure| Failure {
            needs_review: true,
            ..failure
        })?;
        Ok((!id.is_null()).then(|| Task {
            id,
            polls: 0,
            next_poll: self.next_poll(),
        }))
    }

    /// Gives `{status, taskId, attempts, data}` once the task has succeeded.
    pub async fn poll(
        &self,
        mut task: Task,
        envelope: &Envelope,
        lease: &Lease,
    ) -> Result<Value, Setback> {
        let (status, data) = match self.ask(&task, envelope, lease).await {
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
            Status::Succeeded => Ok(result("succeeded")),
            // Nothing is kept of the task, so a retry submits another.
            Status::Failed => Err(Setback::Failed {
                stage: Stage::Task,
                failure: failure("the target's task failed", "failed"),
                progress: None,
            }),
            Status::Running if task.polls.is_multiple_of(self.most_polls) => {
                let failure = failure("the target's task did not finish in time", "timeout");
                Err(unfinished(task, failure))
            }
            Status::Running => Err(Setback::Pending(task)),
        }
    }

    async fn ask(
        &self,
        task: &Task,
        envelope: &Envelope,
        lease: &Lease,
    ) -> Result<(Status, Value), Failure> {
        let url = self.url.render(&json!({"taskId": task.id}), &[]).await?;
        let mut headers = self.server.client.headers(envelope, &[]).await?;
        let (name, correlation_id) = correlation_header(envelope);
        if let Ok(value) = correlation_id.try_into() {
            headers.insert(name, value);
        }
        let data = self.server.get(&url, headers, lease).await?;
        let status = if holds(&self.failed.run(&data, &[]).await?) {
            Status::Failed
        } else if holds(&self.succeeded.run(&data, &[]).await?) {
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
fn unfinished(task: Task, failure: Failure) -> Setback {
    let failure = Failure {
        needs_review: failure.class != Class::Outage,
        ..failure
    };
    Setback::Failed {
        stage: Stage::Task,
        failure,
        progress: Some(Progress::Task(task)),
    }
}
