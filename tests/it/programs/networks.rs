//! A company's network: a proxy, and servers that ask for a client certificate.

use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const MOST_CONNECTIONS: usize = 100;

fn address_of(url: &str) -> String {
    url.split_once("://").unwrap().1.to_owned()
}

/// A proxy that alone knows where `salesforce.test` is, and asks for a password.
async fn proxy_to(pubsub: String, rest: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let tunnel = async |client: TcpStream, pubsub: String, rest: String| {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while client.read_line(&mut head).await? > 2 {}
        let upstream = if head.contains(":7443 ") {
            pubsub
        } else {
            rest
        };
        let is_allowed =
            head.starts_with("CONNECT salesforce.test:") && head.contains("Basic YXBwOmh1c2g=");
        if is_allowed {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?).await?;
        }
        std::io::Result::Ok(())
    };
    tokio::spawn(async move {
        for _ in 0..MOST_CONNECTIONS {
            tokio::spawn(tunnel(
                listener.accept().await.unwrap().0,
                pubsub.clone(),
                rest.clone(),
            ));
        }
    });
    address
}

#[tokio::test]
async fn pub_sub_goes_through_the_proxy_and_check_says_so() {
    let yaml = format!(
        "{FILE}notify: {{url: 'https://salesforce.test', ca_file: ca.pem}}\n\
         salesforce: {{login_url: $LOGIN, pubsub_url: 'https://salesforce.test:7443', \
         client_id: {CLIENT_ID}, client_secret: {CLIENT_SECRET}, ca_file: ca.pem}}"
    );
    let tls = Options {
        tls: true,
        ..Options::default()
    };
    let world = World::with(tls, Nats::start().await, &yaml).await;
    world.write("ca.pem", world.sim.ca_pem().unwrap());
    let proxy = proxy_to(
        address_of(&world.sim.pubsub_url()),
        address_of(&world.sim.login_url()),
    )
    .await;
    let handoff = |verb| {
        let mut command = world.command("handoff");
        let through = format!("http://app:hush@{proxy}");
        for name in ["HTTPS_PROXY", "https_proxy"] {
            command.env(name, &through);
        }
        command
            .arg(verb)
            .env_remove("NO_PROXY")
            .env_remove("no_proxy");
        command
    };
    let report = Process::run(&mut handoff("check")).await.success();
    assert!(
        report
            .matches(&format!("through the proxy {proxy}"))
            .count()
            == 2
            && !report.contains("hush"),
        "{report}"
    );
    let _handoff = Process::spawn(&mut handoff("run"));
    world.delivers().await;
}

#[tokio::test]
async fn a_target_is_shown_the_client_certificate() {
    let world = World::new(FILE).await;
    let issue = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (server, client) = (issue(), issue());
    world.write("server.pem", &server.cert.pem());
    world.write("client.pem", &client.cert.pem());
    world.write("client.key", &client.signing_key.serialize_pem());
    world.write("other.key", &server.signing_key.serialize_pem());

    let mut clients = rustls::RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    let key = PrivatePkcs8KeyDer::from(server.signing_key.serialize_der());
    #[expect(deprecated, reason = "the programs use ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone());
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![server.cert.der().clone()], key.into());
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("'https://{}'", listener.local_addr().unwrap());
    let receiver = address_of(&world.receiver.url());
    tokio::spawn(async move {
        for _ in 0..MOST_CONNECTIONS {
            if let Ok(mut client) = tls.accept(listener.accept().await.unwrap().0).await {
                let mut receiver = TcpStream::connect(&receiver).await.unwrap();
                drop(copy_bidirectional(&mut client, &mut receiver).await);
            }
        }
    });

    let configure = |keys: &str| {
        let target = format!("{url}, ca_file: server.pem, cert_file: client.pem, {keys}");
        world.configure(&FILE.replace("$RECEIVER", &target));
    };
    for (keys, cause) in [
        ("", "go together"),
        ("key_file: client.pem", "its key without a passphrase"),
        ("key_file: other.key", "cannot set up TLS"),
    ] {
        configure(keys);
        world.handoff(&["run"]).await.fails(2, cause);
    }
    configure("key_file: client.key");
    let _handoff = world.run();
    world.delivers().await;
}

#[tokio::test]
async fn the_stores_can_be_in_another_domain_than_the_server() {
    let leaves = Port::reserve();
    let hub = Nats::with_config(
        &format!("leafnodes {{ listen: '{leaves}' }}"),
        "domain: hub",
    )
    .await;
    let remote = format!("leafnodes {{ remotes: [{{ url: 'nats://{leaves}' }}] }}");
    let mut leaf = Nats::with_config(&remote, "domain: branch").await;
    leaf.nodes[0]
        .process
        .logged("JetStream using domains")
        .await;
    let file = FILE.replace("from:", "window: 8, from:") + "nats: {url: $NATS, domain: hub}";
    let world = World::with(Options::default(), leaf, &file).await;
    world.handoff(&["check"]).await.success();
    world
        .receiver
        .respond(|_| crate::support::Reply::status(422));
    let id = world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    let _handoff = world.run();
    world.problem("cases").await;
    world.receiver.respond(|_| crate::support::Reply::ok());
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await
        .success();
    world.delivers().await;
    assert!(
        world
            .handoff(&["events", "show", &id])
            .await
            .success()
            .contains(&id)
    );
    world.handoff(&["erase", &id, "--yes"]).await.success();
    for (nats, streams) in [(&hub, 7), (&world.nats, 0)] {
        assert_eq!(
            nats.jetstream()
                .await
                .query_account()
                .await
                .unwrap()
                .streams,
            streams
        );
    }
}
