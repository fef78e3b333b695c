//! One line of JSON for each event.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::failure::Failure;
use serde_json::Value;

use super::{Delivery, Target};
use crate::batch::Batcher;

const MOST_LINES: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Stdout(Batcher<Vec<u8>, ()>);

impl Stdout {
    pub fn new() -> Self {
        Self(Batcher::spawn(
            MOST_LINES,
            Duration::ZERO,
            |lines: Vec<Vec<u8>>| async move {
                let count = lines.len();
                let written = tokio::task::spawn_blocking(move || {
                    let mut stdout = std::io::stdout().lock();
                    stdout
                        .write_all(&lines.concat())
                        .and_then(|()| stdout.flush())
                });
                let written = written.await.unwrap_or_else(|error| Err(error.into()));
                vec![
                    written.map_err(|error| Failure::outage(format!(
                        "cannot write to stdout: {error}"
                    )));
                    count
                ]
            },
        ))
    }
}

#[async_trait]
impl Target for Stdout {
    async fn deliver(&self, delivery: &Arc<Delivery>) -> Result<Value, Failure> {
        let mut line = delivery.json()?;
        line.push(b'\n');
        let written = tokio::time::timeout(PATIENCE, self.0.submit(line, &delivery.lease)).await;
        written
            .map_err(|_| Failure::outage("nothing is reading stdout"))?
            .map(|()| Value::Null)
    }
}
