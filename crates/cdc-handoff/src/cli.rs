//! The edge's and the worker's command lines, and the options that several commands share.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use handoff_core::shards::ShardSet;
pub use handoff_core::time::past_time;

use crate::stand_in::StandIn;

/// Captures sources into the journal. Extra copies stand by.
#[derive(Parser)]
#[command(name = "handoff-edge", version)]
pub struct EdgeCli {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub serving: Serving,
}

/// Delivers the journal's events to targets. Copies share the shards evenly.
#[derive(Parser)]
#[command(name = "handoff-worker", version)]
pub struct WorkerCli {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub serving: Serving,
    /// Own exactly these shards, such as 0-7,12
    #[arg(long, value_name = "LIST")]
    pub shards: Option<ShardSet>,
}

// clap would show doc comments on these groups as help, so they have plain comments.

// The options of every program and command.
#[derive(Args)]
#[command(next_display_order = 900)]
pub struct Common {
    /// The configuration file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        default_value = "handoff.yaml"
    )]
    pub config: PathBuf,
    /// How logs are written to stderr
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "HANDOFF_LOG_FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,
    #[arg(skip)]
    pub stand_in: StandIn,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

// The options of a program that keeps running.
#[derive(Args)]
pub struct Serving {
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
}

// The options of a command that prints a result.
#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

// The options of a command that asks before it acts.
#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Show what would be done, and stop
    #[arg(long)]
    pub dry_run: bool,
}
