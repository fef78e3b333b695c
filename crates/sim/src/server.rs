//! Serves an org on two ports: one for OAuth, REST, Anypoint MQ and the control API, and one for Pub/Sub.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::time::Duration;

use axum::serve::Listener as _;
use futures_util::stream;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::listener::{Listener, Tls};
use crate::mq::Mq;
use crate::pubsub::Service;
use crate::pubsub::wire::pub_sub_server::PubSubServer;
use crate::{Org, control, oauth, rest};

/// How to serve the org. The default picks free ports on loopback.
#[derive(Debug, Clone)]
pub struct Options {
    pub http: SocketAddr,
    pub pubsub: SocketAddr,
    /// Serves both ports with TLS, under a new CA.
    pub tls: bool,
    /// The time between keepalives on an idle stream.
    pub keepalive: Duration,
    /// How long a stream stays open without credit.
    pub idle_close: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        Self {
            http: any_port,
            pubsub: any_port,
            tls: false,
            keepalive: Duration::from_secs(1),
            idle_close: Duration::from_secs(60),
        }
    }
}

/// A running org. It has a thread of its own, so it answers whatever its owner is doing, and it
/// stops when dropped.
pub struct Sim {
    org: Org,
    mq: Mq,
    pubsub_url: String,
    ca_pem: Option<String>,
    runtime: Option<Runtime>,
}

impl Sim {
    pub fn start(options: Options) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("sim")
            .enable_all()
            .build()?;
        let served = {
            let _context = runtime.enter();
            Self::serve(options)
        };
        match served {
            Ok(mut sim) => {
                sim.runtime = Some(runtime);
                Ok(sim)
            }
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    fn serve(options: Options) -> io::Result<Self> {
        let tls = options
            .tls
            .then(Tls::generate)
            .transpose()
            .map_err(io::Error::other)?;
        let acceptor = |protocol| tls.as_ref().map(|tls| tls.acceptor(protocol));
        let cuts = watch::Sender::new(());
        let http = Listener::bind(options.http, acceptor("http/1.1"), watch::Sender::new(()))?;
        let pubsub = Listener::bind(options.pubsub, acceptor("h2"), cuts.clone())?;
        let org = Org::new(http.url()?);
        let mq = Mq::new(http.url()?);
        let pubsub_url = pubsub.url()?;
        org.lock().streams.cuts = cuts;

        let routes = oauth::routes()
            .merge(rest::routes(&org))
            .route_layer(axum::middleware::from_fn_with_state(
                org.clone(),
                rest::front_door,
            ))
            .merge(control::routes())
            .with_state(org.clone())
            .merge(mq.routes());
        tokio::spawn(axum::serve(http, routes).into_future());
        let service = Service {
            org: org.clone(),
            keepalive: options.keepalive,
            idle_close: options.idle_close,
        };
        let connections = stream::unfold(pubsub, async |mut listener| {
            Some((io::Result::Ok(listener.accept().await.0), listener))
        });
        tokio::spawn(
            tonic::transport::Server::builder()
                .serve_with_incoming(PubSubServer::new(service), connections),
        );
        Ok(Self {
            org,
            mq,
            pubsub_url,
            ca_pem: tls.map(|tls| tls.ca_pem),
            runtime: None,
        })
    }

    /// Also the instance URL.
    pub fn login_url(&self) -> String {
        self.lock().instance_url.clone()
    }

    pub fn pubsub_url(&self) -> String {
        self.pubsub_url.clone()
    }

    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }

    /// Anypoint MQ, which is served beside REST.
    pub fn mq(&self) -> &Mq {
        &self.mq
    }

    /// A handle to move into a task.
    pub fn org(&self) -> Org {
        self.org.clone()
    }
}

impl Deref for Sim {
    type Target = Org;

    fn deref(&self) -> &Org {
        &self.org
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        // A plain drop would wait for the thread, which async code may not do.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
