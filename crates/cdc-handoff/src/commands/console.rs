//! `handoff console`.

use std::net::SocketAddr;

use handoff_console::{Access, Host};
use handoff_core::config::Config;
use handoff_journal::Journal;
use handoff_ops::status::Status;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::cli::Common;
use crate::signals::StopSignals;
use crate::terminal::print;
use crate::{Exit, Result, load};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9470")]
    listen: SocketAddr,
    /// Print no link that signs in, as where output goes to a log. Needs a token in the file
    #[arg(long)]
    no_link: bool,
}

struct Program<'a> {
    common: &'a Common,
    config: &'a Config,
}

impl Host for Program<'_> {
    async fn journal(&self) -> Result<Journal, String> {
        let attached = load::attach(self.common, self.config).await;
        attached.map_err(|error| error.to_string())
    }

    fn complete(&self, status: &mut Status) {
        let address = load::nats_address(self.common, self.config).ok();
        super::status::blame_disk(status, address.and_then(|it| it.data_dir).as_ref());
    }
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    let config = load::config(common)?;
    // NATS may come later, but a variable that is not set stays so.
    if let Some(url) = &config.nats.url {
        url.secret()?;
    }
    if args.no_link && config.console.token.is_none() && config.console.viewer_token.is_none() {
        let problem = "with --no-link nobody could sign in; set console.token";
        return Err(Exit::Usage(problem.to_owned()));
    }
    let unusable = |error| {
        let address = args.listen;
        Exit::Failed(format!(
            "cannot listen on {address}: {error}; choose another with --listen"
        ))
    };
    let listener = TcpListener::bind(args.listen).await.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    let mut access = Access::new(&config, address)?;
    if !address.ip().is_loopback() {
        tracing::warn!("the console speaks plain HTTP; put a proxy with TLS in front of {address}");
    }
    let stop = CancellationToken::new();
    tokio::spawn(StopSignals::listen()?.forward_to(stop.clone()));
    if args.no_link {
        tracing::info!("listening on {}", access.local_url());
    } else {
        let link = access.link(&load::operator());
        let link = link.map_err(|error| Exit::Failed(format!("cannot make a token: {error}")))?;
        eprintln!("The console is running. This link signs you in, until it stops:");
        print(link);
    }
    let program = Program {
        common,
        config: &config,
    };
    let served = handoff_console::serve(listener, config.clone(), access, program, stop);
    served.await.map_err(unusable)
}
