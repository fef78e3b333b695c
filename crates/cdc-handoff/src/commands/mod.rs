//! The subcommands of `handoff`, one module each.

mod asyncapi;
mod check;
mod completions;
mod console;
mod erase;
mod events;
mod hospital;
mod init;
mod losses;
mod memory;
mod org;
mod reconcile;
mod replay;
mod route;
mod run;
mod schema;
mod status;
mod stores;
mod transform;
mod verify;

use clap::{Parser, Subcommand};

use crate::Result;
use crate::cli::{Common, Format, Serving};

/// Durable Salesforce change capture on NATS JetStream.
#[derive(Parser)]
#[command(name = "handoff", version)]
pub struct HandoffCli {
    #[command(flatten)]
    pub common: Common,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a short configuration file to start from
    Init,
    /// Check the file, the login, topic access and NATS
    Check(Format),
    /// Print the configuration file's JSON Schema, for editors
    Schema(schema::Args),
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
    /// Capture and deliver in one process
    Run(Serving),
    /// Show whether everything is keeping up, and what is wrong
    Status(status::Args),
    /// Serve the web console and the HTTP API
    Console(console::Args),
    /// Look up what became of events
    #[command(subcommand)]
    Events(events::Command),
    /// Send a route's events again
    Replay(replay::Args),
    /// Show the request that an event would make, and check it against a file
    Transform(transform::Args),
    /// Look at failed events, and decide what becomes of them
    #[command(subcommand)]
    Hospital(Box<hospital::Command>),
    /// Show what has been lost, or dismiss that
    #[command(subcommand)]
    Losses(losses::Command),
    /// Pause, resume, rename or remove a route
    #[command(subcommand)]
    Route(route::Command),
    /// Show or correct what a route remembers of its records
    #[command(subcommand)]
    Memory(memory::Command),
    /// Remove records' values from all that Handoff stores
    Erase(erase::Args),
    /// Read records from Salesforce again, and send their current state to the routes
    Reconcile(reconcile::Options),
    /// Go on after NATS has lost one of Handoff's streams or buckets
    #[command(subcommand)]
    Stores(stores::Command),
    /// Compare a PostgreSQL mirror with the org, and mend it
    Verify(verify::Args),
    /// Say which org the journal belongs to
    #[command(subcommand)]
    Org(org::Command),
    /// Print an AsyncAPI 2.6 document for the configuration
    Asyncapi(Format),
}

pub async fn dispatch(common: &Common, command: Command) -> Result<()> {
    let outcome = carry_out(common, command).await;
    common.stand_in.stop().await;
    outcome
}

async fn carry_out(common: &Common, command: Command) -> Result<()> {
    match command {
        Command::Init => init::run(common),
        Command::Asyncapi(format) => asyncapi::run(common, format).await,
        Command::Check(format) => check::run(common, format).await,
        Command::Schema(args) => schema::run(&args),
        Command::Completions(args) => completions::run(&args),
        Command::Run(serving) => run::run(common, &serving).await,
        Command::Status(args) => status::run(common, args).await,
        Command::Console(args) => console::run(common, args).await,
        Command::Erase(args) => erase::run(common, args).await,
        Command::Events(command) => events::run(common, command).await,
        Command::Replay(args) => replay::run(common, args).await,
        Command::Transform(args) => transform::run(common, args).await,
        Command::Hospital(command) => hospital::run(common, *command).await,
        Command::Losses(command) => losses::run(common, command).await,
        Command::Route(command) => route::run(common, command).await,
        Command::Memory(command) => memory::run(common, command).await,
        Command::Reconcile(options) => reconcile::run(common, options).await,
        Command::Stores(command) => stores::run(common, command).await,
        Command::Verify(args) => verify::run(common, args).await,
        Command::Org(command) => org::run(common, command).await,
    }
}
