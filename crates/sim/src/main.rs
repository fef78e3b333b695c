//! `handoff-sim`: the simulated org as a program.

mod receiver;

use std::error::Error;
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::{Parser, Subcommand};
use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Options, Sim, Traffic, USERNAME, mq};
use serde_json::json;

/// A simulated Salesforce org, for demos and tests. Prints its URLs and credentials as one line of
/// JSON.
#[derive(Parser)]
#[command(name = "handoff-sim", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Where to serve OAuth, REST and the control API, which asks for no login; port 0 picks a free
    /// one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7480")]
    listen: SocketAddr,
    /// Where to serve the Pub/Sub API; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7443")]
    pubsub_listen: SocketAddr,
    /// Serve TLS, and write the new CA's certificate to this file
    #[arg(long, value_name = "CA_FILE")]
    tls: Option<PathBuf>,
    /// Accept JWT assertions signed by this RSA public key (PEM)
    #[arg(long, value_name = "FILE")]
    jwt_key: Option<PathBuf>,
    /// Milliseconds between keepalives on an idle stream
    #[arg(long, value_name = "MS", default_value = "1000")]
    keepalive_ms: NonZeroU64,
    /// Publish the captured events in this folder
    #[arg(long, value_name = "DIR")]
    samples: Option<PathBuf>,
    /// Add the object that this recorded describe reply is of; may be repeated
    #[arg(long, value_name = "FILE")]
    describe: Vec<PathBuf>,
    /// Make this many changes to Accounts a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Stop making changes after this many
    #[arg(long, value_name = "N", requires = "rate")]
    count: Option<u32>,
    /// The most Accounts that the changes keep alive
    #[arg(long, value_name = "N", default_value_t = 100)]
    records: usize,
    /// The same seed makes the same changes
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

#[derive(Subcommand)]
enum Command {
    /// Be an HTTP target instead of an org. Prints its URL, then a line for each event
    Receive {
        /// Where to serve /events and /tally; port 0 picks a free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7481")]
        listen: SocketAddr,
    },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let served = match arguments.command {
        Some(Command::Receive { listen }) => receiver::serve(listen),
        None => run(arguments),
    };
    let Err(error) = served else {
        return ExitCode::SUCCESS;
    };
    eprintln!("handoff-sim: {error}");
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let sim = Sim::start(Options {
        http: arguments.listen,
        pubsub: arguments.pubsub_listen,
        tls: arguments.tls.is_some(),
        keepalive: Duration::from_millis(arguments.keepalive_ms.get()),
        ..Options::default()
    })?;
    if let Some((path, pem)) = arguments.tls.as_ref().zip(sim.ca_pem()) {
        fs::write(path, pem).map_err(with_path(path))?;
    }
    if let Some(path) = &arguments.jwt_key {
        sim.trust_jwt_key(&fs::read_to_string(path).map_err(with_path(path))?)
            .map_err(with_path(path))?;
    }
    for path in &arguments.describe {
        sim.load_describe(path).map_err(with_path(path))?;
    }
    let mut samples = Vec::new();
    if let Some(path) = &arguments.samples {
        samples = sim.publish_samples(path).map_err(with_path(path))?;
    }
    let details = json!({
        "login_url": sim.login_url(),
        "pubsub_url": sim.pubsub_url(),
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "username": USERNAME,
        "org_id": sim.org_id(),
        "samples": samples.len(),
    "anypoint_mq": {
            "url": sim.mq().url(),
            "organization": mq::ORGANIZATION,
            "environment": mq::ENVIRONMENT,
            "client_id": mq::CONNECTED_APP[0],
            "client_secret": mq::CONNECTED_APP[1],
            "token_url": sim.mq().token_url(),
        },
    });
    println!("{details}");

    if let Some(rate) = arguments.rate {
        let mut traffic = Traffic::new(arguments.seed, arguments.records);
        let start = Instant::now();
        for step in 0..arguments.count.unwrap_or(u32::MAX) {
            let due = Duration::from_secs(step.into()) / rate.get();
            thread::sleep(due.saturating_sub(start.elapsed()));
            // Someone may have deleted one of the traffic's records through the control API.
            if let Err(error) = traffic.step(&sim) {
                eprintln!("handoff-sim: a generated change was refused: {error}");
            }
        }
    }
    loop {
        thread::park();
    }
}

fn with_path<E: Error>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}
