//! `handoff verify`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use handoff_core::lock;
use handoff_core::text::printable;
use handoff_ops::verify::{self, Mode, ObjectReport, Progress, Report};

use crate::cli::{Common, Format};
use crate::terminal::{count, print, print_json, progress_bar, table};
use crate::{Exit, Result, load};

const ROWS_SHOWN: usize = 20;
/// Without a terminal, progress is a line this often.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A route that is a PostgreSQL mirror
    route: String,
    /// Mend the differences, by sending those records through the journal again
    #[arg(long)]
    fix: bool,
    /// Remove rows that the org lacks, even if they are over a tenth of their table
    #[arg(long, requires = "fix")]
    allow_removals: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let (config, journal) = load::journal(common).await?;
    let mode = match (args.fix, args.allow_removals) {
        (false, _) => Mode::Report,
        (true, false) => Mode::Fix,
        (true, true) => Mode::FixAllowingRemovals,
    };
    let verification =
        verify::run(&config, &journal, &args.route, mode, progress_display()).await?;
    if args.format.json {
        print_json(&verification)?;
    } else {
        print(screen(&verification.report));
    }
    let summary = verification.summary();
    if let Some((advice, command)) = verification.remedy() {
        return Err(Exit::Failed(format!("{summary} {advice} Run `{command}`.")));
    }
    if !args.format.json {
        print(format!("\n{summary}"));
    }
    Ok(())
}

fn progress_display() -> impl Fn(&Progress) + Send + Sync {
    let bar = progress_bar(0, "");
    let logged_at = Mutex::new(Instant::now());
    move |progress| {
        bar.set_length(progress.total.unwrap_or(0).max(progress.compared));
        bar.set_position(progress.compared);
        bar.set_message(format!("{}: {}", progress.object, progress.step));
        let mut logged_at = lock(&logged_at);
        if bar.is_hidden() && logged_at.elapsed() > LOG_EVERY {
            *logged_at = Instant::now();
            eprintln!("{progress}");
        }
    }
}

fn screen(report: &Report) -> String {
    let counts = report.objects.iter().map(|object| {
        let [compared, missing, extra, different] = [
            object.compared,
            object.missing,
            object.extra,
            object.different,
        ]
        .map(|it| it.to_string());
        [object.object.clone(), compared, missing, extra, different]
    });
    let header = ["OBJECT", "COMPARED", "MISSING", "EXTRA", "DIFFERENT"];
    let mut sections = vec![table(header, counts)];
    sections.extend(report.objects.iter().filter_map(details));
    sections.join("\n\n")
}

fn details(object: &ObjectReport) -> Option<String> {
    let mut lines = Vec::new();
    if let Some(error) = &object.error {
        lines.push(format!("{}: {}", object.object, printable(error, 600)));
    }
    if !object.rows.is_empty() {
        let shown = object.rows.iter().take(ROWS_SHOWN);
        let rows = shown.map(|row| [row.id.clone(), row.kind.to_string(), row.columns.join(", ")]);
        lines.push(table([&object.object, "ROW IS", "COLUMNS"], rows));
    }
    if let more @ 1.. = object.found().saturating_sub(ROWS_SHOWN as u64) {
        lines.push(format!(
            "… and {more} more; --json lists up to 1,000 of each kind"
        ));
        let columns = object.columns.iter();
        let columns =
            Vec::from_iter(columns.map(|(name, rows)| format!("{name} ({})", count(*rows, "row"))));
        if !columns.is_empty() {
            lines.push(format!(
                "Columns that differ: {}",
                printable(&columns.join(", "), 2000)
            ));
        }
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
