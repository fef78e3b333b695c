//! The server that a command runs for itself, on the data of a `handoff run` that has stopped.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::data_dir::DataDir;
use crate::own_server::{self, OwnServer};
use crate::{Exit, Result};

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// While somebody else runs the server, which for a console can be days.
const STAND_BY_FOR: Duration = Duration::from_millis(500);
/// After a crash, a server reads all of its store before it listens.
const START_WITHIN: Duration = Duration::from_secs(300);

/// Runs the server whenever nobody else does. It makes way for `handoff run`, whose server has the
/// same address, so the command's connection goes on there.
#[derive(Default)]
pub struct StandIn {
    task: Mutex<Option<JoinHandle<Result<()>>>>,
    stop: CancellationToken,
}

impl StandIn {
    /// Returns once a server is listening. It does nothing where Handoff has never run.
    pub async fn provide(&self, data_dir: DataDir) -> Result<()> {
        if !data_dir.has_journal() {
            return Ok(());
        }
        let mut task = self.task.lock().await;
        let deadline = Instant::now() + START_WITHIN;
        task.get_or_insert_with(|| tokio::spawn(stand_by(data_dir.clone(), self.stop.clone())));
        while !own_server::is_listening(&data_dir) && Instant::now() < deadline {
            if let Some(ended) = task.take_if(|task| task.is_finished()) {
                return ended.await.unwrap_or(Ok(()));
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    /// Returns once the server has let go of its files.
    pub async fn stop(&self) {
        self.stop.cancel();
        if let Some(task) = self.task.lock().await.take() {
            drop(task.await);
        }
    }
}

async fn stand_by(data_dir: DataDir, stop: CancellationToken) -> Result<()> {
    let folder = data_dir.path.display();
    let failed = |why: String| Exit::Failed(format!("cannot start nats-server on {folder}: {why}"));
    while !stop.is_cancelled() {
        let borrowed = OwnServer::borrow(&data_dir);
        let Some(server) = borrowed.map_err(|error| failed(error.to_string()))? else {
            stop.run_until_cancelled(sleep(STAND_BY_FOR)).await;
            continue;
        };
        own_server::installed_version().await?;
        let make_way = stop.child_token();
        let watch = make_way.run_until_cancelled(async {
            while !own_server::is_claimed(&data_dir) {
                sleep(LOOK_EVERY).await;
            }
            make_way.cancel();
        });
        let run = async {
            let ended = server.run(&make_way).await;
            let was_asked = make_way.is_cancelled();
            make_way.cancel();
            ended.is_ok() && was_asked
        };
        if let (false, _) = tokio::join!(run, watch) {
            let cause = data_dir.full_disk().map(|full| format!("the {full}"));
            return Err(failed(
                cause.unwrap_or(format!("see {}", server.log_path().display())),
            ));
        }
    }
    Ok(())
}
