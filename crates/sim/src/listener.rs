//! Accepts connections, with or without TLS, and relays each through a pipe that can be cut.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

/// A listening socket whose open connections can all be cut at once.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    cuts: watch::Sender<()>,
}

impl Listener {
    /// A message on `cuts` closes the connections that are open at that moment.
    pub fn bind(
        address: SocketAddr,
        tls: Option<TlsAcceptor>,
        cuts: watch::Sender<()>,
    ) -> io::Result<Self> {
        let socket = std::net::TcpListener::bind(address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: TcpListener::from_std(socket)?,
            tls,
            cuts,
        })
    }

    pub fn url(&self) -> io::Result<String> {
        let address = self.socket.local_addr()?;
        Ok(format!(
            "{}://{address}",
            if self.tls.is_some() { "https" } else { "http" }
        ))
    }
}

impl axum::serve::Listener for Listener {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (socket, peer) = axum::serve::Listener::accept(&mut self.socket).await;
        let (server_end, relay_end) = duplex(1 << 16);
        let tls = self.tls.clone();
        let mut cuts = self.cuts.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                _ = relay(socket, tls, relay_end) => {}
                _ = cuts.changed() => {}
            }
        });
        (server_end, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

async fn relay(
    mut socket: TcpStream,
    tls: Option<TlsAcceptor>,
    mut pipe: DuplexStream,
) -> io::Result<(u64, u64)> {
    socket.set_nodelay(true)?;
    match tls {
        Some(tls) => copy_bidirectional(&mut tls.accept(socket).await?, &mut pipe).await,
        None => copy_bidirectional(&mut socket, &mut pipe).await,
    }
}

/// A new CA, and a certificate from it for loopback.
pub struct Tls {
    pub ca_pem: String,
    config: ServerConfig,
}

impl Tls {
    pub fn generate() -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name
            .push(DnType::CommonName, "handoff-sim CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let mut server = CertificateParams::new(
            ["localhost", "127.0.0.1", "::1", "salesforce.test"].map(String::from),
        )?;
        server
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate()?;
        let chain = vec![server.signed_by(&key, &ca)?.der().clone()];
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, which loopback can do without"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Self {
            ca_pem: ca.pem(),
            config,
        })
    }

    pub fn acceptor(&self, protocol: &str) -> TlsAcceptor {
        let mut config = self.config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}
