use std::sync::Arc;

use handoff_core::config::{Config, Target};
use handoff_edge::Edge;
use handoff_journal::Journal;
use handoff_ops::check::{self, Finding};
use handoff_worker::Worker;

use crate::cli::{Common, Format};
use crate::notify::Messenger;
use crate::serve::Service;
use crate::terminal::{count, print, print_json};
use crate::{Exit, Result, load, own_server};

pub async fn run(common: &Common, format: Format) -> Result<()> {
    let config = load::config(common).and_then(|config| {
        Service::edge(&config)?;
        Service::worker(&config, None)?;
        Messenger::new(&config)?;
        config
            .nats
            .url
            .as_ref()
            .map(|url| url.resolve())
            .transpose()?;
        Ok(config)
    });
    let summary = |config: &Arc<Config>| {
        format!(
            "{}, {}",
            count(config.sources.len(), "source"),
            count(config.routes.len(), "route")
        )
    };
    let mut findings = vec![Finding::new("file", config.as_ref().map(summary))];
    if let Ok(config) = &config {
        let journal = nats(common, config, &mut findings).await;
        findings.extend(check::salesforce(config, journal.as_ref()).await);
        for (source, found) in Edge::new(config.clone())?.check_apis().await {
            findings.push(Finding::new(format!("source {source}"), found));
        }
        for (route, found) in Worker::new(config, None)?.check_targets().await {
            findings.extend(found.map(|found| {
                Finding::new(
                    format!("route {route}"),
                    found.map_err(|failure| failure.error),
                )
            }));
        }
    }
    if format.json {
        print_json(&findings)?;
    } else if config.is_ok() {
        let width = findings
            .iter()
            .map(|finding| finding.check.len())
            .max()
            .unwrap_or(0);
        for Finding { check, ok, detail } in &findings {
            let detail = handoff_core::text::printable(detail, 2000);
            print(format!(
                "{}  {check:width$}  {detail}",
                if *ok { "ok  " } else { "FAIL" }
            ));
        }
    }
    let config = config?;
    let untried = config
        .enabled_routes()
        .filter(|(_, route)| matches!(route.to, Target::Http(_) | Target::Nats(_)));
    let untried = untried
        .map(|(name, _)| format!("route {name}"))
        .chain(config.notify.iter().map(|_| "notify".into()));
    if let untried @ [_, ..] = &Vec::from_iter(untried)[..] {
        eprintln!(
            "Not tried, since that would send something: {}.",
            untried.join(", ")
        );
    }
    match findings.iter().filter(|finding| !finding.ok).count() {
        0 => Ok(()),
        failed => Err(Exit::Failed(format!("{} failed", count(failed, "check")))),
    }
}

async fn nats(common: &Common, config: &Config, findings: &mut Vec<Finding>) -> Option<Journal> {
    let Ok(url) = load::nats_url(common, config) else {
        let version = own_server::installed_version().await;
        findings.push(Finding::new(
            "nats",
            version.map(|version| format!("`handoff run` will start nats-server {version}")),
        ));
        findings.push(Finding::new("storage", own_storage(common)));
        return None;
    };
    let connection = url.connect(config, "handoff").await;
    let version = connection
        .as_ref()
        .map(|connection| format!("server {}", connection.server_version()));
    findings.push(Finding::new("nats", version));
    let connection = connection.ok()?;
    let (journal, storage) = check::storage(&connection, config).await;
    findings.push(storage);
    findings.extend(check::queues(&connection, config).await);
    journal
}

fn own_storage(common: &Common) -> Result<String> {
    let data = own_server::directory(&common.config);
    let beside = if data.exists() {
        data.clone()
    } else {
        std::path::Path::new(".").join(&data).with_file_name(".")
    };
    let free = rustix::fs::access(&beside, rustix::fs::Access::WRITE_OK)
        .and_then(|()| rustix::fs::statvfs(&beside));
    let free = free.map_err(|error| {
        Exit::Failed(format!(
            "cannot write {}: {error}; move the file, or set nats.url",
            data.display()
        ))
    })?;
    Ok(format!(
        "{}, with {} free",
        data.display(),
        bytesize::ByteSize(free.f_bavail.saturating_mul(free.f_frsize))
    ))
}
