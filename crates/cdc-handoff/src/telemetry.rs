//! Logs.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

use crate::cli::LogFormat;

/// Libraries stay quiet unless named, since their debug lines can hold payloads and tokens.
const OUR_CRATES: [&str; 2] = ["handoff", "cdc_handoff"];

pub fn start_logging(format: LogFormat) {
    let wanted = std::env::var("HANDOFF_LOG").unwrap_or_else(|_| "info".to_owned());
    let filter = match wanted.parse::<tracing::Level>() {
        Ok(level) => {
            OUR_CRATES.map(|name| format!("{name}={level}")).join(",") + ",opentelemetry_sdk=warn"
        }
        Err(_) => wanted,
    };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(stderr)
        // Saying that stderr is gone, as when a terminal hangs up, would panic.
        .log_internal_errors(false)
        .with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
