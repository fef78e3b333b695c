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
mod reload;
mod serve;
mod service;
mod signals;
mod stand_in;
mod storage_watch;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use cli::{Common, EdgeCli, WorkerCli};
use commands::HandoffCli;
use exit::{Exit, Result};
use export::Export;
use serve::Program;
use service::Service;

// Each event is a few dozen small allocations, which the system's allocator makes slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The `handoff` program.
pub fn handoff() -> ExitCode {
    let cli: HandoffCli = command_line();
    let runtime = match cli.command {
        commands::Command::Run(_) => service_runtime(),
        // Pages are served while a search or a verification keeps one thread busy.
        commands::Command::Console(_) => threads(2),
        // A command may wait for the terminal, and its connections must stay alive meanwhile.
        _ => threads(1),
    };
    start(
        &cli.common,
        runtime,
        commands::dispatch(&cli.common, cli.command),
    )
}

/// The `handoff-edge` program.
pub fn edge() -> ExitCode {
    let cli: EdgeCli = command_line();
    start(&cli.common, service_runtime(), async {
        let config = load::config(&cli.common)?;
        let _export = Export::start("handoff-edge", &cli.serving)?;
        let make_services = |config: &_| Ok(vec![Service::edge(config)?]);
        let program = Program::new(&cli.common, &config, &make_services)?;
        let nats = load::nats_address(&cli.common, &config)?;
        program.serve(nats, &cli.serving, None).await
    })
}

/// The `handoff-worker` program.
pub fn worker() -> ExitCode {
    let cli: WorkerCli = command_line();
    start(&cli.common, service_runtime(), async {
        let config = load::config(&cli.common)?;
        let _export = Export::start("handoff-worker", &cli.serving)?;
        let make_services = |config: &_| Ok(vec![Service::worker(config, cli.shards.clone())?]);
        let program = Program::new(&cli.common, &config, &make_services)?;
        let nats = load::nats_address(&cli.common, &config)?;
        program.serve(nats, &cli.serving, None).await
    })
}

fn command_line<T: Parser>() -> T {
    // jq runs in copies of this program, which never get past this line.
    handoff_jq::serve_if_child();
    T::parse()
}

/// Sets up logs, TLS and the runtime, and runs the program to its end.
fn start(
    common: &Common,
    mut runtime: Builder,
    program: impl Future<Output = Result<()>>,
) -> ExitCode {
    telemetry::start_logging(common.log_format);
    #[expect(
        deprecated,
        reason = "ring builds with only a C compiler, and no server that we speak to needs more"
    )]
    drop(rustls::crypto::ring::default_provider().install_default());
    let runtime = match runtime.enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Exit::Failed(format!("cannot start: {error}")).report(),
    };
    let outcome = runtime.block_on(program);
    // A write to a stdout that nobody reads would otherwise hold the exit for ever.
    runtime.shutdown_background();
    outcome.map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

fn service_runtime() -> Builder {
    // The work is mostly waiting. More threads would spend their time waking each other, and each
    // has a heap of its own.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    match (cores / 2).min(4) {
        // This scheduler runs tasks in the order in which they woke, so acks share network writes.
        0 | 1 => Builder::new_current_thread(),
        count => threads(count),
    }
}

fn threads(count: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    // A debug build keeps copies of nested futures on the stack, and needs as much as the main thread has.
    builder.worker_threads(count).thread_stack_size(8 << 20);
    builder
}
