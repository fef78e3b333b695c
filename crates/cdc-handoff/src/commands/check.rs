//! `handoff check`.

use std::net::Ipv4Addr;
use std::path::Path;

use bytesize::ByteSize;
use handoff_core::config::Config;
use handoff_core::text::{count, printable};
use handoff_ops::check::{Checker, Finding, Nats};
use rustix::fs::{Access, access, statvfs};

use crate::cli::{Common, Format};
use crate::data_dir::DataDir;
use crate::terminal::{print, print_json};
use crate::{Exit, Result, load, own_server};

pub async fn run(common: &Common, format: Format) -> Result<()> {
    let checker = match load_checker(common) {
        Ok(checker) => checker,
        Err(error) => {
            if format.json {
                print_json(&[Finding::new("file", Err(&error))])?;
            }
            return Err(error);
        }
    };
    let nats = find_nats(common, checker.config()).await;
    let report = checker.run(nats).await;
    if format.json {
        print_json(&report.findings)?;
    } else {
        print_findings(&report.findings);
    }
    if !report.untried.is_empty() {
        let untried = report.untried.join(", ");
        eprintln!("Not tried, since that would send something: {untried}.");
    }
    match report.failures() {
        0 => Ok(()),
        failed => Err(Exit::Failed(format!("{} failed", count(failed, "check")))),
    }
}

fn load_checker(common: &Common) -> Result<Checker> {
    let config = load::config(common)?;
    handoff_console::Access::new(&config, (Ipv4Addr::LOCALHOST, 0).into())?;
    Ok(Checker::new(config)?)
}

fn print_findings(findings: &[Finding]) {
    let names = findings.iter().map(|finding| &finding.check);
    let width = names.map(String::len).max().unwrap_or(0);
    for Finding { check, ok, detail } in findings {
        let mark = if *ok { "ok  " } else { "FAIL" };
        let detail = printable(detail, 2000);
        print(format!("{mark}  {check:width$}  {detail}"));
    }
}

/// Connects to NATS or, if there is none, checks that `handoff run` could start its own.
async fn find_nats(common: &Common, config: &Config) -> Nats {
    let reached = load::reach_nats(common, config).await;
    let has_journal = DataDir::of(&common.config, config).is_ok_and(|data| data.has_journal());
    let Ok(address) = reached else {
        if has_journal {
            return Nats::NotStarted(vec![Finding::new("nats", reached.map(|_| String::new()))]);
        }
        let version = own_server::installed_version().await;
        let server = version.map(|it| format!("`handoff run` will start nats-server {it}"));
        return Nats::NotStarted(vec![
            Finding::new("nats", server),
            Finding::new("storage", own_storage(common, config)),
        ]);
    };
    match address.connect(config, "handoff").await {
        Ok(connection) => Nats::Connected(connection),
        Err(error) => Nats::Unreachable(error),
    }
}

/// Whether `handoff run` could write its data, and how much room there is.
fn own_storage(common: &Common, config: &Config) -> Result<String> {
    let data = DataDir::of(&common.config, config)?;
    data.refuse_orphans(&common.config, config)?;
    let from_here = Path::new(".").join(&data.path);
    let existing = from_here.ancestors().find(|folder| folder.exists());
    let data_or_parent = existing.unwrap_or(&from_here);
    let data = data.path.display();
    let unusable = |error| {
        Exit::Failed(format!(
            "cannot write {data}: {error}; set nats.data_dir, or nats.url"
        ))
    };
    access(data_or_parent, Access::WRITE_OK).map_err(unusable)?;
    let disk = statvfs(data_or_parent).map_err(unusable)?;
    let free = ByteSize(disk.f_bavail.saturating_mul(disk.f_frsize));
    Ok(format!("{data}, with {free} free"))
}
