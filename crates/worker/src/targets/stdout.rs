//! One line of JSON for each event.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use handoff_core::config::{self, ConfigError};
use handoff_core::failure::Failure;
use serde_json::Value;
use tokio::sync::Mutex;

use super::Kind;
use super::contract::{Answer, Context, Description, Pacing, Reply, Target};
use super::delivery::Delivery;
use super::driver::{Driver, drive};
use crate::batch::BatchLimits;

const BATCH: BatchLimits = BatchLimits {
    size: 1024,
    linger: Duration::ZERO,
    more_lingers: 0,
    calls: 1,
};
const TIMEOUT: Duration = Duration::from_secs(30);

impl Kind for config::Stdout {
    fn build(&self, _: &Context<'_>) -> Result<Box<dyn Driver>, ConfigError> {
        Ok(drive(Stdout::default()))
    }

    fn describe(&self) -> Description {
        Description {
            writes_to_stdout: true,
            ..Description::default()
        }
    }
}

#[derive(Default)]
struct Stdout {
    /// A blocked write cannot be cancelled. It holds this, so that no others pile up behind it.
    writing: Arc<Mutex<()>>,
}

impl Stdout {
    async fn write(&self, text: Vec<u8>) -> std::io::Result<()> {
        let writing = self.writing.clone().lock_owned().await;
        let write = move || {
            let _writing = writing;
            let mut stdout = std::io::stdout().lock();
            stdout.write_all(&text)?;
            stdout.flush()
        };
        tokio::task::spawn_blocking(write).await?
    }
}

#[async_trait]
impl Target for Stdout {
    type Item = Vec<u8>;

    fn pacing(&self) -> Pacing {
        Pacing {
            batch: Some(BATCH),
            ..Pacing::default()
        }
    }

    async fn prepare(&self, delivery: &Arc<Delivery>) -> Result<Vec<u8>, Failure> {
        let mut line = delivery.json()?;
        line.push(b'\n');
        Ok(line)
    }

    async fn send(&self, lines: &[&Vec<u8>]) -> Result<Vec<Reply>, Failure> {
        let mut text = Vec::with_capacity(lines.iter().map(|line| line.len()).sum());
        for line in lines {
            text.extend_from_slice(line);
        }
        match tokio::time::timeout(TIMEOUT, self.write(text)).await {
            Ok(Ok(())) => Ok(lines
                .iter()
                .map(|_| Ok(Answer::Accepted(Value::Null)))
                .collect()),
            Ok(Err(error)) => Err(Failure::outage(format!("cannot write to stdout: {error}"))),
            Err(_) => Err(Failure::outage("nothing is reading stdout")),
        }
    }
}
