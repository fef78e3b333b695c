//! `handoff status`.

mod view;

use std::time::Duration;

use dialoguer::console::Term;
use handoff_core::text::{count, printable};
use handoff_ops::status::{Finding, FindingKind, Status, Watcher};

use crate::cli::{Common, Format};
use crate::data_dir::DataDir;
use crate::terminal::{json, print, width};
use crate::{Exit, Result, load};

const WATCH_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Report again every two seconds
    #[arg(short, long)]
    watch: bool,
    /// Exit with 1 if there is a problem
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let (config, journal) = load::journal_despite_mistakes(common).await?;
    let mut watcher = Watcher::new(&config, &journal);
    let data_dir = load::nats_address(common, &config)?.data_dir;
    let data_dir = data_dir.as_ref();
    if !args.watch {
        let status = read(&mut watcher, data_dir).await?;
        print(report(&status, args.format)?);
        return match status.problems.len() {
            problems @ 1.. if args.check => Err(Exit::Failed(count(problems, "problem"))),
            _ => Ok(()),
        };
    }
    loop {
        let status = read(&mut watcher, data_dir).await;
        let report = status.and_then(|status| report(&status, args.format));
        // Writing fails once whoever was reading has gone.
        if show(report, args.format).is_err() {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

async fn read(watcher: &mut Watcher<'_>, data_dir: Option<&DataDir>) -> Result<Status> {
    let mut status = watcher.read().await?;
    blame_disk(&mut status, data_dir);
    Ok(status)
}

fn report(status: &Status, format: Format) -> Result<String> {
    if format.json {
        return json(status);
    }
    Ok(view::screen(status, width()))
}

/// Only a program on the same machine can see that the disk of `handoff run` is full.
pub fn blame_disk(status: &mut Status, data_dir: Option<&DataDir>) {
    if let Some(full) = data_dir.and_then(DataDir::full_disk) {
        let advice = "Free some space. Handoff then goes on by itself.";
        status.blame_storage(Finding::new(
            FindingKind::DiskFull,
            format!("The {full}."),
            advice,
        ));
    }
}

/// On a terminal, text replaces the last report. Otherwise the reports follow each other.
fn show(report: Result<String>, format: Format) -> std::io::Result<()> {
    let report =
        report.map_err(|error| format!("No status: {}", printable(&error.to_string(), 400)));
    let screen = Term::stdout();
    if !format.json
        && let Some((rows, _)) = screen.size_checked()
    {
        let (Ok(text) | Err(text)) = report;
        screen.clear_screen()?;
        return screen.write_str(&view::top(&text, rows.into()));
    }
    match report {
        Ok(text) => screen.write_line(&format!("{text}\n")),
        Err(error) => Term::stderr().write_line(&error),
    }
}
