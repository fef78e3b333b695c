//! `handoff run`.

use tokio_util::sync::CancellationToken;

use crate::cli::{Common, Serving};
use crate::data_dir::DataDir;
use crate::export::Export;
use crate::own_server::OwnServer;
use crate::serve::Program;
use crate::service::Service;
use crate::{Result, load};

pub async fn run(common: &Common, serving: &Serving) -> Result<()> {
    let config = load::config(common)?;
    let _export = Export::start("handoff", serving)?;
    let make_services =
        |config: &_| Ok(vec![Service::edge(config)?, Service::worker(config, None)?]);
    let program = Program::new(common, &config, &make_services)?;
    if config.nats.url.is_some() {
        let nats = load::nats_address(common, &config)?;
        return program.serve(nats, serving, None).await;
    }
    let data_dir = DataDir::of(&common.config, &config)?;
    data_dir.refuse_orphans(&common.config, &config)?;
    let server = OwnServer::prepare(data_dir).await?;
    let stop_server = CancellationToken::new();
    let work = async {
        let outcome = program
            .serve(server.address.clone(), serving, Some(&server))
            .await;
        stop_server.cancel();
        outcome
    };
    let (outcome, ()) = tokio::join!(work, server.supervise(&stop_server));
    outcome
}
