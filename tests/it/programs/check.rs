use super::*;

/// What `handoff check` says of the one check that fails.
pub(super) async fn failure(world: &World, check: &str) -> String {
    let output = world
        .handoff(&["check", "--json"])
        .await
        .fails(1, "1 check failed");
    let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    let failed = findings
        .iter()
        .find(|finding| finding["ok"] == false)
        .unwrap();
    assert_eq!(failed["check"], check, "{failed}");
    failed["detail"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_sound_set_up_passes_and_nothing_is_left_behind() {
    let world = World::new(FILE).await;
    let report = world.handoff(&["check"]).await.success();
    assert_eq!(
        report.lines().filter(|line| line.starts_with("ok")).count(),
        6,
        "{report}"
    );
    assert_eq!(world.receiver.requests().len(), 0);
    assert_eq!(
        world
            .nats
            .jetstream()
            .await
            .query_account()
            .await
            .unwrap()
            .streams,
        0
    );
}

#[tokio::test]
async fn each_failure_says_what_to_do() {
    let nats = Nats::with_config("", "max_file_store: 100MB").await;
    let world = World::with(Options::default(), nats, FILE).await;
    let nobody = Port::reserve();
    let salesforce = |login: &str, secret: &str| {
        format!(
            "{FILE}salesforce: {{login_url: {login}, pubsub_url: $PUBSUB, client_id: {CLIENT_ID}, client_secret: {secret}}}"
        )
    };
    let beside =
        |source: &str| FILE.replace("sources: {", &format!("sources: {{other: {source}, "));
    let mistakes = [
        (salesforce("$LOGIN", "wrong"), "login", "client_secret"),
        (
            salesforce(&format!("http://{nobody}"), CLIENT_SECRET),
            "login",
            "login_url",
        ),
        (
            FILE.replace("AccountChange", "AcountChange"),
            "source accounts",
            "case-sensitive",
        ),
        (
            FILE.replace("start:", "exclude: [SNN__c], start:"),
            "source accounts",
            "did you mean SSN__c?",
        ),
        (
            beside("{topic: /event/Order_Shipped__e, key: Customer__c}"),
            "source other",
            "check its spelling",
        ),
        (
            beside("{queue: {stream: JOBS}}"),
            "source other",
            "stream JOBS does not exist",
        ),
        (
            beside(&format!(
                "{{id: id, poll: {{http: {{url: 'http://{nobody}'}}}}}}"
            )),
            "source other",
            "cannot connect",
        ),
        (
            FILE.replace("$RECEIVER", &format!("'http://{nobody}'")),
            "route erp",
            "cannot connect",
        ),
        (
            FILE.replace(
                "$RECEIVER",
                "$RECEIVER, auth: {oauth: {token_url: $RECEIVER, client_id: a, client_secret: b}}",
            ),
            "route erp",
            "no OAuth token",
        ),
        (
            format!("{FILE}notify: {{url: 'http://{nobody}'}}"),
            "notify",
            "cannot connect",
        ),
        (
            FILE.replace("shards: 2", "max_bytes: 1GiB"),
            "storage",
            "raise the server's max_file_store",
        ),
        (
            format!("{FILE}nats: {{url: $NATS, replicas: 3}}"),
            "storage",
            "set nats.replicas to 1",
        ),
        (
            format!("{FILE}nats: {{url: \"nats://{nobody}\"}}"),
            "nats",
            "check nats.url",
        ),
    ];
    let mut unhelpful = Vec::new();
    for (file, check, advice) in mistakes {
        world.configure(&file);
        unhelpful
            .extend(Some(failure(&world, check).await).filter(|detail| !detail.contains(advice)));
    }
    assert_eq!(unhelpful, [""; 0]);
}

#[tokio::test]
async fn a_server_without_jetstream_is_told_apart() {
    let nats = Nats::with_config("", "enabled: false").await;
    let world = World::with(Options::default(), nats, FILE).await;
    assert!(failure(&world, "storage").await.contains("is JetStream on"));
}

#[tokio::test]
async fn a_missing_nats_server_comes_with_where_to_get_it() {
    let world = World::new(&format!("{FILE}nats: {{}}")).await;
    for command in ["check", "run"] {
        let output = Process::run(
            world
                .command("handoff")
                .arg(command)
                .env("PATH", world.dir.path()),
        )
        .await;
        assert!(
            output.code == Some(1) && format!("{output:?}").contains("install nats-server 2.14"),
            "{output:?}"
        );
    }
}
