mod view;

use std::time::Duration;

use dialoguer::console::Term;
use handoff_core::text::printable;
use handoff_ops::status::Watcher;

use crate::cli::{Common, Format};
use crate::terminal::{json, print, width};
use crate::{Exit, Result, load};

const WATCH_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Report again every two seconds
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let ((config, journal), screen) = (load::journal(common).await?, Term::stdout());
    let mut watcher = Watcher::new(&config, &journal);
    let mut report = async || {
        let status = watcher.read().await?;
        if args.format.json {
            json(&status)
        } else {
            Ok(view::screen(&status, width()))
        }
    };
    if !args.watch {
        return report().await.map(print);
    }
    loop {
        let report = report()
            .await
            .map_err(|error: Exit| format!("No status: {}", printable(&error.to_string(), 400)));
        let shown = match (report, screen.size_checked().filter(|_| !args.format.json)) {
            (Ok(text) | Err(text), Some((rows, _))) => screen
                .clear_screen()
                .and_then(|()| screen.write_str(&view::top(&text, rows.into()))),
            (Ok(text), None) => screen.write_line(&format!("{text}\n")),
            (Err(error), None) => Term::stderr().write_line(&error),
        };
        // Whoever was reading has gone.
        if shown.is_err() {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}
