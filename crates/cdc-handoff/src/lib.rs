//! Handoff's three programs: their command lines, their output and their telemetry.
//!
//! A command parses its options, asks and prints. What it does is in `handoff_ops`.

mod cli;
mod commands;
mod data_dir;
mod exit;
mod export;
mod listen;
mod load;
mod nats_address;
mod notify;
mod own_server;
mod predecessors;
mod serve;
mod signals;
mod storage_watch;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use cli::{Common, EdgeCli, WorkerCli};
use commands::HandoffCli;
use exit::{Exit, Result};
use export::Export;
use serve::Service;

/// The `handoff` program.
pub fn handoff() -> ExitCode {
    let cli: HandoffCli = command_line();
    start(&cli.common, commands::dispatch(&cli.common, cli.command))
}

/// The `handoff-edge` program.
pub fn edge() -> ExitCode {
    let cli: EdgeCli = command_line();
    start(&cli.common, async {
        let config = load::config(&cli.common)?;
        let _export = Export::start("handoff-edge", &cli.serving)?;
        let services = vec![Service::edge(&config)?];
        let nats = load::nats_address(&cli.common, &config)?;
        serve::serve(&config, services, &nats, &cli.serving, None).await
    })
}

/// The `handoff-worker` program.
pub fn worker() -> ExitCode {
    let cli: WorkerCli = command_line();
    start(&cli.common, async {
        let config = load::config(&cli.common)?;
        let _export = Export::start("handoff-worker", &cli.serving)?;
        let services = vec![Service::worker(&config, cli.shards)?];
        let nats = load::nats_address(&cli.common, &config)?;
        serve::serve(&config, services, &nats, &cli.serving, None).await
    })
}

fn command_line<T: Parser>() -> T {
    // jq runs in copies of this program, which never get past this line.
    handoff_jq::serve_if_child();
    T::parse()
}

/// Sets up logs, TLS and the runtime, and runs the program to its end.
fn start(common: &Common, program: impl Future<Output = Result<()>>) -> ExitCode {
    telemetry::start_logging(common.log_format);
    #[expect(
        deprecated,
        reason = "ring builds with only a C compiler, and no server that we speak to needs more"
    )]
    drop(rustls::crypto::ring::default_provider().install_default());
    let runtime = match runtime() {
        Ok(runtime) => runtime,
        Err(error) => return Exit::Failed(format!("cannot start: {error}")).report(),
    };
    let outcome = runtime.block_on(program);
    // A write to a stdout that nobody reads would otherwise hold the exit for ever.
    runtime.shutdown_background();
    outcome.map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // The work is mostly waiting. More threads would spend their time waking each other, and each
    // has a heap of its own.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads((cores / 2).clamp(1, 4))
        // A debug build keeps copies of nested futures on the stack, and needs more than the usual
        // 2 MiB. Only the part that is used takes memory.
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()
}
