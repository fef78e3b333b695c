//! Says when NATS stores nothing, and gets the server of `handoff run` going again.

use std::convert::Infallible;
use std::time::Duration;

use handoff_core::notification::{Kind, Notification};
use handoff_core::timing::scaled;
use handoff_journal::{Component, WriteFailure};

use crate::listen::Probe;
use crate::own_server::OwnServer;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// While this has a problem, the program is not ready.
pub fn component() -> Component {
    Component::program("storage")
}

pub async fn watch(probes: &[Probe], server: Option<&OwnServer>) -> Infallible {
    let Some(Probe { health, .. }) = probes.first() else {
        return std::future::pending().await;
    };
    let reporter = health.reporter(component());
    let mut was_failing = false;
    let mut was_disk_full = false;
    loop {
        tokio::time::sleep(scaled(LOOK_EVERY)).await;
        let full_disk = server.and_then(|server| server.data_dir.full_disk());
        let mut connections = probes.iter().filter_map(Probe::connection);
        let failure = connections.find_map(|connection| connection.write_failure());
        if let Some(server) = server {
            // After an error from its disk, the server stores nothing until it is restarted.
            let is_wedged = failure.as_ref().is_some_and(|it| !it.is_over_limit);
            if full_disk.is_none() && (was_disk_full || is_wedged) {
                server.restart();
            }
        }
        was_disk_full = full_disk.is_some();
        let problem = match (full_disk, failure) {
            (Some(full), _) => Some(format!(
                "the {full}; free some space, and Handoff goes on by itself"
            )),
            (None, failure) => failure.map(|failure| describe(&failure, server)),
        };
        match &problem {
            Some(cause) => reporter.raise(cause),
            None => reporter.clear(),
        }
        if let Some(cause) = problem.as_ref().filter(|_| !was_failing) {
            health.notify(Notification::new(Kind::NotStoring, "NATS", cause));
        }
        was_failing = problem.is_some();
    }
}

fn describe(
    WriteFailure {
        cause,
        is_over_limit,
    }: &WriteFailure,
    server: Option<&OwnServer>,
) -> String {
    match server {
        _ if *is_over_limit => cause.clone(),
        Some(server) => format!(
            "writes fail, so the server is restarted; see {} ({cause})",
            server.log_path().display()
        ),
        None => format!(
            "writes fail; if the server's disk has been full, free some space and restart the \
             server ({cause})"
        ),
    }
}
