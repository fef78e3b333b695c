//! The ways to log in to NATS, and secrets staying secret.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;

use super::*;
use crate::support::Reply;

/// With the `wrong` settings for `nats`, `check` gives the advice. With the `right` ones, events flow.
async fn logs_in(server: &str, wrong: &str, advice: &str, right: &str) {
    let file = |settings: &str| format!("{FILE}nats: {{url: $NATS, {settings}}}");
    let world = World::with(
        Options::default(),
        Nats::with_config(server, "").await,
        &file(wrong),
    )
    .await;
    let refusal = check::failure(&world, "nats").await;
    assert!(
        refusal.contains(advice) && !refusal.contains("hush"),
        "{refusal}"
    );

    world.configure(&file(right));
    let handoff = Process::spawn(
        world
            .command("handoff")
            .arg("run")
            .env("HANDOFF_LOG", "trace"),
    );
    world.delivers().await;
    assert!(!handoff.log().contains("hush"));
}

#[tokio::test]
async fn a_token() {
    logs_in(
        "authorization { token: hush }",
        "token: hush-not",
        "nats.token",
        "token: hush",
    )
    .await;
}

#[tokio::test]
async fn a_user_and_password() {
    let server = "authorization { user: app, password: hush }";
    logs_in(
        server,
        "user: app, password: hush-not",
        "password",
        "user: app, password: hush",
    )
    .await;
}

#[tokio::test]
async fn tls_with_a_private_authority_and_a_client_certificate() {
    let folder = tempfile::TempDir::new().unwrap();
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        format!("{:?}", folder.path().join(name))
    };
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let ca = write("ca", authority.pem());
    let cert = write("cert", leaf.pem());
    let key = write("key", key.serialize_pem());

    let identity = format!("cert_file: {cert}, key_file: {key}");
    let files = format!("{identity}, ca_file: {ca}");
    logs_in(
        &format!("tls {{ {files}, verify: true }}"),
        &identity,
        "nats.ca_file",
        &files,
    )
    .await;
    logs_in(
        &format!("tls {{ {identity}, handshake_first: true }}"),
        "tls_first: true",
        "nats.ca_file",
        &format!("tls_first: true, ca_file: {ca}"),
    )
    .await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap())
    )
}

#[tokio::test]
async fn a_credentials_file_for_an_account_with_limits() {
    let operator = KeyPair::new_operator();
    let system = KeyPair::new_account();
    let account = KeyPair::new_account();
    let limits = json!({
        "subs": -1, "data": -1, "payload": -1, "conn": -1, "streams": -1, "consumer": -1, "disk_storage": 500 << 20,
    });
    let server = format!(
        "operator: {:?}\nsystem_account: {system_key}\nresolver: MEMORY\nresolver_preload {{ {system_key}: {:?}, {}: {:?} }}",
        jwt(
            &operator,
            &operator,
            json!({"type": "operator", "version": 2})
        ),
        jwt(&operator, &system, json!({"type": "account", "version": 2})),
        account.public_key(),
        jwt(
            &operator,
            &account,
            json!({"type": "account", "version": 2, "limits": limits})
        ),
        system_key = system.public_key(),
    );
    let user = KeyPair::new_user();
    let file = tempfile::NamedTempFile::new().unwrap();
    let token = jwt(
        &account,
        &user,
        json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}),
    );
    let block = |kind, text| format!("-----BEGIN {kind}-----\n{text}\n------END {kind}------\n\n");
    std::fs::write(
        &file,
        block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap()),
    )
    .unwrap();
    logs_in(
        &server,
        "",
        "credentials_file",
        &format!("credentials_file: {:?}", file.path()),
    )
    .await;
}

#[tokio::test]
async fn secrets_are_in_no_log_error_or_nats_message() {
    let target = r#""${ERP_URL}", headers: {Authorization: "Bearer ${ERP_TOKEN}"}"#;
    let mut world = World::new(&FILE.replace("$RECEIVER", target)).await;
    let mut run = world.command("handoff");
    run.arg("run").env(
        "ERP_URL",
        format!("{}/hush-path?key=hush-query", world.receiver.url()),
    );
    run.env("ERP_TOKEN", "hush-token")
        .env("HANDOFF_LOG", "trace");
    world.receiver.down().await;
    let mut handoff = Process::spawn(&mut run);
    world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    handoff.logged("breaker open").await;
    world.receiver.respond(|_| Reply::status(400));
    world.receiver.up().await;
    handoff.logged("PERMANENT_ERROR").await;
    handoff.terminate().await;

    let bad_header = Process::run(run.env("ERP_TOKEN", "hush\nline"))
        .await
        .fails(2, "handoff.yaml:");
    let bad_url = Process::run(run.env("ERP_TOKEN", "x").env("ERP_URL", "hush"))
        .await
        .fails(2, "handoff.yaml:");
    world.configure(&format!(
        "{FILE}nats: {{url: \"{}\"}}",
        world.nats.url().replace("//", "//app:hush@")
    ));
    let in_url = world
        .handoff(&["run"])
        .await
        .fails(2, "with credentials in user, password or token");
    for said in [
        handoff.log(),
        bad_header.stderr,
        bad_url.stderr,
        in_url.stderr,
    ] {
        assert!(
            !said.contains("hush") && !said.contains(CLIENT_SECRET),
            "{said}"
        );
    }
    let stored = async |text: &str| {
        let mut grep = std::process::Command::new("grep");
        Process::run(grep.args(["-rq", text]).arg(world.nats.nodes[0].store()))
            .await
            .code
            == Some(0)
    };
    assert_eq!(
        [
            stored("Acme").await,
            stored("hush").await,
            stored(CLIENT_SECRET).await
        ],
        [true, false, false]
    );
}
