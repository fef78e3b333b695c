use tokio_util::sync::CancellationToken;

use crate::cli::{Common, Serving};
use crate::export::Export;
use crate::own_server::OwnServer;
use crate::serve::{Service, serve};
use crate::{Result, load};

pub async fn run(common: &Common, serving: &Serving) -> Result<()> {
    let config = load::config(common)?;
    let _export = Export::start("handoff", serving)?;
    let services = vec![Service::edge(&config)?, Service::worker(&config, None)?];
    if config.nats.url.is_some() {
        return serve(
            &config,
            services,
            &load::nats_url(common, &config)?,
            serving,
        )
        .await;
    }
    let (server, served) = (
        OwnServer::prepare(&common.config).await?,
        CancellationToken::new(),
    );
    let work = async {
        let _then_stop_the_server = served.drop_guard_ref();
        serve(&config, services, &server.url, serving).await
    };
    tokio::join!(work, server.supervise(&served)).0
}
