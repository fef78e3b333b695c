//! The three programs, as somebody who sets them up meets them.

mod check;
mod networks;
mod own_server;
mod security;

use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Options};
use serde_json::{Value, json};

use crate::support::{
    Inspector, Nats, Port, Process, World, eventually, eventually_some, http_client,
};

const FILE: &str = "journal: {shards: 2}
sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}
routes: {erp: {from: [accounts], to: {http: {url: $RECEIVER}}}}
";

#[tokio::test]
async fn init_writes_a_file_that_runs_and_never_overwrites_one() {
    let world = World::new(FILE).await;
    world.handoff(&["init"]).await.fails(1, "exists already");
    world.handoff(&["init", "-c", "new.yaml"]).await.success();
    let starter = std::fs::read_to_string(world.dir.path().join("new.yaml")).unwrap();
    let urls = format!(
        "{}\n  pubsub_url: {}",
        world.sim.login_url(),
        world.sim.pubsub_url()
    );
    world.write(
        "new.yaml",
        &starter.replace("https://YOUR-DOMAIN.my.salesforce.com", &urls),
    );
    world
        .handoff(&["check", "-c", "new.yaml"])
        .await
        .fails(2, "the environment variable SF_CLIENT_");

    let mut run = world.command("handoff");
    run.args(["run", "-c", "new.yaml"])
        .env("SF_CLIENT_ID", CLIENT_ID)
        .env("SF_CLIENT_SECRET", CLIENT_SECRET);
    let handoff = Process::spawn(&mut run);
    world.subscribed(1).await;
    let id = world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    assert_eq!(
        eventually_some("a line", async || handoff.json_lines().pop()).await["recordId"],
        *id
    );
}

#[tokio::test]
async fn bad_usage_and_bad_files_exit_with_2_and_failures_with_1() {
    let world = World::new(FILE).await;
    world.write("typo.yaml", "name: crm\nsurces: {}\n");
    for program in ["handoff-edge", "handoff-worker"] {
        Process::run(world.command(program).arg("--nonsense"))
            .await
            .fails(2, "--nonsense");
        Process::run(world.command(program).args(["-c", "typo.yaml"]))
            .await
            .fails(2, "typo.yaml:2");
    }
    for at in 0..=2 {
        let mut line = vec!["hospital", "list"];
        line.splice(at..at, ["-c", "absent.yaml"]);
        world
            .handoff(&line)
            .await
            .fails(2, "there is no absent.yaml; write one with `handoff init`");
    }
    world
        .handoff(&["hospital", "list"])
        .await
        .fails(1, "has not run here");
}

#[tokio::test]
async fn an_edge_needs_no_target_s_variable() {
    let world = World::new(&FILE.replace("$RECEIVER", "\"${ERP_URL}\"")).await;
    Process::run(&mut world.command("handoff-worker"))
        .await
        .fails(2, "ERP_URL");
    let _edge = world.edge();
    world.subscribed(1).await;
    let _worker = Process::spawn(
        world
            .command("handoff-worker")
            .env("ERP_URL", world.receiver.url()),
    );
    world.delivers().await;
}

#[tokio::test]
async fn a_program_is_healthy_without_nats_and_ready_only_with_it() {
    let mut world = World::new(FILE).await;
    let port = Port::reserve();
    world.nats.kill();
    let listen = ["run", "--listen", &port.to_string()].map(str::to_owned);
    let _handoff = Process::spawn(world.command("handoff").args(&listen));
    let answers = async |path: &str, status: u16| {
        let get = async || {
            http_client()
                .get(format!("http://{port}/{path}"))
                .send()
                .await
        };
        eventually(&format!("{path} to be {status}"), async || {
            get().await.is_ok_and(|got| got.status() == status)
        })
        .await;
    };
    answers("healthz", 200).await;
    answers("readyz", 503).await;
    world.nats.restart().await;
    answers("readyz", 200).await;
    world.nats.kill();
    answers("readyz", 503).await;
    answers("healthz", 200).await;
    Process::run(world.command("handoff").args(&listen))
        .await
        .fails(1, "cannot listen on");
}

#[tokio::test]
async fn default_limits_fit_a_small_server_and_leave_room() {
    const STORE: i64 = 200 << 20;
    let nats = Nats::with_config("", &format!("max_file_store: {STORE}")).await;
    let world = World::with(Options::default(), nats, FILE).await;
    let _programs = (world.edge(), world.worker());
    world.delivers().await;

    let jetstream = world.nats.jetstream().await;
    let streams: Vec<_> = futures_util::TryStreamExt::try_collect(jetstream.streams())
        .await
        .unwrap();
    let limits: Vec<i64> = streams
        .iter()
        .map(|stream| stream.config.max_bytes)
        .collect();
    assert!(
        limits.iter().all(|limit| *limit > 0) && limits.iter().sum::<i64>() < STORE * 9 / 10,
        "{limits:?}"
    );
    assert!(
        (STORE * 2 / 5..=STORE / 2).contains(limits.iter().max().unwrap()),
        "{limits:?}"
    );
}

#[tokio::test]
async fn a_changed_shard_count_is_refused() {
    let world = World::new(FILE).await;
    let mut handoff = world.run();
    world.delivers().await;
    assert!(handoff.terminate().await.success());

    world.configure(&FILE.replace("shards: 2", "shards: 3"));
    world
        .handoff(&["run"])
        .await
        .fails(2, "set journal.shards to 2");
    assert!(
        check::failure(&world, "storage")
            .await
            .contains("set journal.shards to 2")
    );
}

#[tokio::test]
async fn a_server_with_the_wrong_key_is_not_asked_to_erase_the_journal() {
    let mut world = World::with(
        Options::default(),
        Nats::with_config("", "key: right").await,
        FILE,
    )
    .await;
    world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    let mut edge = world.edge();
    Inspector::new(&world).await.wait_for(1).await;
    assert!(edge.terminate().await.success());
    world.sim.expire_events(0);

    let file = world.nats.nodes[0].store().with_file_name("nats.conf");
    let right = std::fs::read_to_string(&file).unwrap();
    for attempt in 0..14 {
        std::fs::write(
            &file,
            right.replace("right", &format!("wrong{}", attempt / 2)),
        )
        .unwrap();
        world.nats.restart().await;
        Process::run(&mut world.command("handoff-edge"))
            .await
            .fails(1, "mend its encryption key");
    }
    std::fs::write(&file, right).unwrap();
    world.nats.restart().await;
    let _handoff = world.run();
    assert_eq!(world.receiver.wait_for(1).await[0]["changeType"], "CREATE");
}

#[tokio::test]
async fn a_run_that_prints_ends_when_its_reader_does() {
    let world = World::new(&FILE.replace("{http: {url: $RECEIVER}}", "{stdout: {}}")).await;
    world
        .sim
        .create("Account", json!({"Name": "Acme"}))
        .unwrap();
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", "\"$0\" run | head -1"])
        .arg(World::program("handoff"))
        .current_dir(&world.dir);
    assert_eq!(Process::run(&mut shell).await.json()["entity"], "Account");
}
