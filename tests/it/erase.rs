//! `handoff erase`. Each of Ada's values has `ADA` in it, so a search of the servers' files finds any.

use handoff_sim::Options;
use serde_json::{Value, json};

use crate::support::{
    Inspector, Nats, Output, Process, Proxy, Received, Reply, World, eventually, eventually_some,
};

pub const ADA: &str = "Lovelace~";
const ACCOUNTS: &str = "accounts: {topic: /data/AccountChangeEvent, start: earliest}";
/// A deletion needs the id that the route has remembered.
const ERP: &str = r#"to: {http: {url: $RECEIVER, requests: [{when: '.changeType == "DELETE"', method: DELETE, url: "$RECEIVER/{{ $remembered.id }}"}]}}, remember: {values: {id: .id}}"#;
const PLAIN: &str = "to: {http: {url: $RECEIVER}}";

fn file(sources: &str, route: &str) -> String {
    format!(
        "journal: {{shards: 1}}\nsources: {{{sources}}}\nroutes: {{erp: {{from: [accounts], {route}}}}}"
    )
}

fn named(name: &str) -> Value {
    json!({"Name": name.replace("Ada", ADA)})
}

fn create(world: &World, name: &str) -> String {
    world.sim.create("Account", named(name)).unwrap()
}

/// Refuses what is bad, and quotes the name in every answer.
fn answer(request: &Received) -> Reply {
    let name = request.json["fields"]["Name"].as_str();
    match name {
        Some(name) if name.contains("bad") => Reply::status(422).body(format!("{name} is no good")),
        Some(name) => Reply::ok().json(json!({"id": format!("{name}-id")})),
        None => Reply::ok(),
    }
}

async fn run(world: &World, line: &str) -> Output {
    world.handoff(&Vec::from_iter(line.split(' '))).await
}

/// Erases a record, and gives its part of the receipt.
pub async fn erase(world: &World, id: &str) -> Value {
    let receipt = run(world, &format!("erase {id} --yes --json")).await.json();
    assert_eq!(receipt["finished"], true);
    receipt["records"][0].clone()
}

async fn cases(world: &World, count: usize) -> Vec<Value> {
    eventually_some(&format!("{count} cases"), async || {
        let listed = run(world, "hospital list --json").await.stdout;
        let cases = serde_json::from_str::<Vec<Value>>(&listed).ok()?;
        (cases.len() == count).then_some(cases)
    })
    .await
}

/// The files of Handoff's streams, on any node, that have the text. Raft logs are elsewhere.
pub async fn files_with(world: &World, text: &str) -> String {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rlF", "--exclude-dir=JOBS", "--", text]);
    let streams = |store: std::path::PathBuf| store.join("jetstream/$G/streams");
    grep.args(world.nats.nodes.iter().map(|node| streams(node.store())));
    Process::run(&mut grep).await.stdout
}

async fn assert_no_alarm(world: &World, inspector: &Inspector) {
    // An audit after the erasure has to have run.
    let state = world
        .nats
        .jetstream()
        .await
        .get_key_value("crm-state")
        .await;
    let state = state.unwrap();
    eventually("an audit", async || {
        let usage = inspector.journal.events().usage().await.unwrap();
        let ledger = state.get("audit.ledger").await.unwrap().unwrap_or_default();
        let ledger: Value = serde_json::from_slice(&ledger).unwrap_or_default();
        ledger["absent"] == usage.last_sequence - usage.messages
    })
    .await;
    assert_eq!(world.losses().await, [] as [Value; 0]);
    eventually("all to be well", async || {
        run(world, "status").await.stdout.contains("all is well")
    })
    .await;
}

/// What was accepted, as `CREATE Bob` or `DELETE`, from the request at this place on.
fn sent_since(world: &World, place: usize) -> Vec<String> {
    let describe = |request: &Received| {
        let name = request.json["fields"]["Name"].as_str().unwrap_or_default();
        let kind = request.json["changeType"].as_str().unwrap_or("DELETE");
        format!("{kind} {name}").trim().to_owned()
    };
    let requests = world.receiver.requests();
    let accepted = requests[place..].iter().filter(|it| it.status == 200);
    accepted.map(describe).collect()
}

/// Ada has a remembered id, a case that was repaired, an open case, and a change and her deletion
/// parked behind it. Bob has a case too.
async fn story(world: &World) -> (String, Inspector, [Process; 2]) {
    world.receiver.respond(answer);
    let inspector = Inspector::new(world).await;
    let programs = [world.edge(), world.worker()];
    let ada = create(world, "Ada");
    world.sim.update(&ada, named("Ada bad 1")).unwrap();
    let case = &cases(world, 1).await[0]["id"];
    let repair = format!("hospital repair {case} --set Name={ADA}repaired --reason {ADA}called");
    run(world, &repair).await.success();
    world.sim.update(&ada, named("Ada bad 2")).unwrap();
    world.sim.update(&ada, named("Ada 3")).unwrap();
    world.sim.delete(&ada).unwrap();
    create(world, "Bob bad");
    cases(world, 2).await;
    inspector.drained().await;
    (ada, inspector, programs)
}

async fn mend_bob(world: &World) {
    let case = &cases(world, 1).await[0]["id"];
    let shown = run(world, &format!("hospital show {case}")).await.success();
    assert!(shown.contains("Bob bad is no good"), "{shown}");
    let repair = format!("hospital repair {case} --set Name=Bob");
    run(world, &repair).await.success();
}

async fn leaves_nothing_and_nothing_comes_back(nats: Nats) {
    let world = World::with(Options::default(), nats, &file(ACCOUNTS, ERP)).await;
    let (ada, inspector, mut programs) = story(&world).await;
    let held = files_with(&world, ADA).await;
    for store in ["journal", "hospital", "cases", "state"] {
        assert!(held.contains(&format!("crm-{store}")), "{held}");
    }
    let before = world.receiver.requests().len();
    let short = &ada[..15];
    run(&world, &format!("erase {short}"))
        .await
        .fails(2, "--yes");
    let preview = run(&world, &format!("erase {short} --dry-run")).await;
    assert!(preview.stderr.contains("pending on erp"), "{preview:?}");
    assert_eq!(files_with(&world, ADA).await, held);

    let expected = json!({
        "id": short, "sources": ["accounts"], "events": 4, "blobs": 0, "parked": 3, "cases": 2,
        "rowsKeptAside": 0, "rememberedBy": ["erp"], "deletionSeen": true, "deletionPendingOn": [],
    });
    assert_eq!(erase(&world, short).await, expected);
    let requests = world.receiver.requests();
    let paths = Vec::from_iter(requests[before..].iter().map(|it| it.path.clone()));
    assert_eq!(paths, [format!("/{ADA}repaired-id")]);
    // Followers apply the last steps a moment later.
    eventually("clean files", async || {
        let files = files_with(&world, ADA).await;
        eprint!("{files}");
        files.is_empty()
    })
    .await;
    mend_bob(&world).await;
    assert_no_alarm(&world, &inspector).await;

    // A new source reads the org's 72 hours again.
    for program in &mut programs {
        program.terminate().await;
    }
    let again = ACCOUNTS.replace("accounts", "again");
    world.configure(&file(&format!("{ACCOUNTS}, {again}"), ERP));
    let _programs = [world.edge(), world.worker()];
    let events = inspector.wait_for(4).await;
    let kinds = Vec::from_iter(events.iter().map(|event| event["changeType"].clone()));
    assert_eq!(kinds, ["DELETE", "CREATE", "DELETE", "CREATE"]);
    let before = world.receiver.requests().len();
    let replay = run(&world, "replay --route erp --since 1h --yes --json").await;
    assert_eq!(replay.json()["reaches"], true);
    inspector.drained().await;
    assert_eq!(sent_since(&world, before), ["CREATE Bob"]);
    assert_eq!(files_with(&world, ADA).await, "");
    assert_no_alarm(&world, &inspector).await;
}

#[tokio::test]
async fn one_node_keeps_nothing_and_nothing_comes_back() {
    leaves_nothing_and_nothing_comes_back(Nats::start().await).await;
}

#[tokio::test]
async fn three_nodes_keep_nothing_and_nothing_comes_back() {
    leaves_nothing_and_nothing_comes_back(Nats::cluster().await).await;
}

#[tokio::test]
async fn kill_9_half_way_is_no_damage_and_a_second_run_finishes() {
    let yaml = file(ACCOUNTS, ERP);
    let world = World::new(&yaml).await;
    let (ada, inspector, [_edge, mut worker]) = story(&world).await;
    worker.terminate().await;
    let before = world.receiver.requests().len();
    for (subject, mut passes) in [
        ("$KV.crm-state.route.", 0),
        ("$KV.crm-state.=filler", 3),
        ("$JS.API.STREAM.MSG.DELETE.crm-hospital", 0),
        ("$KV.crm-state.memory.erp.parked.", 1),
        ("$JS.API.STREAM.MSG.DELETE.crm-journal", 1),
    ] {
        let is_chosen = move |published: &str| {
            passes -= i32::from(published.starts_with(subject));
            passes < 0
        };
        let proxy = Proxy::start(&world.nats, is_chosen).await;
        world.configure(&format!("{yaml}\nnats: {{url: '{}'}}", proxy.url()));
        let mut command = Process::spawn(world.command("handoff").args(["erase", &ada, "--yes"]));
        eventually(subject, async || proxy.is_holding()).await;
        command.kill();
    }
    world.configure(&yaml);

    let _worker = world.worker();
    mend_bob(&world).await;
    run(&world, "replay --route erp --all --yes")
        .await
        .success();
    inspector.drained().await;
    assert_no_alarm(&world, &inspector).await;
    assert_eq!(
        sent_since(&world, before),
        ["DELETE", "CREATE Bob", "CREATE Bob"]
    );
    assert_eq!(
        world.receiver.requests()[before].path,
        format!("/{ADA}repaired-id")
    );

    assert_eq!(erase(&world, &ada).await["events"], 3);
    assert_eq!(files_with(&world, ADA).await, "");
    assert_no_alarm(&world, &inspector).await;
}

#[tokio::test]
async fn a_window_and_a_batch_in_doubt_let_go_of_her_events() {
    let route = "window: 8, to: {http: {url: $RECEIVER, settle: 0s, batch: {size: 8}}}";
    let world = World::new(&file(ACCOUNTS, route)).await.with_short_timers();
    world.receiver.respond(|_| Reply::status(504));
    create(&world, "Bob");
    let ada = create(&world, "Ada");
    world.sim.update(&ada, named("Ada 2")).unwrap();
    world.sim.delete(&ada).unwrap();
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.wait_for(4).await;
    let _worker = world.worker();
    eventually("a batch with both", async || {
        let requests = world.receiver.requests();
        requests
            .iter()
            .any(|it| it.body.contains(ADA) && it.body.contains("Bob"))
    })
    .await;

    erase(&world, &ada).await;
    let before = world.receiver.requests().len();
    world.receiver.respond(|_| Reply::ok());
    eventually("Bob, and the deletion", async || {
        run(&world, "hospital retry --all --yes").await;
        let accepted = json!(world.receiver.accepted()).to_string();
        accepted.contains("Bob") && accepted.contains("DELETE")
    })
    .await;
    let requests = world.receiver.requests();
    assert!(!requests[before..].iter().any(|it| it.body.contains(ADA)));
    assert_eq!(files_with(&world, ADA).await, "");
    assert_no_alarm(&world, &inspector).await;
}

#[tokio::test]
async fn under_an_aggregate_key_only_the_record_itself_goes() {
    let source =
        "accounts: {topic: /data/ChangeEvents, start: earliest, key: {Contact: AccountId}}";
    let world = World::new(&file(source, PLAIN).replace("shards: 1", "shards: 8")).await;
    let is_hers = |request: &Received| request.body.contains(ADA);
    let refuse = move |it: &Received| Reply::status(if is_hers(it) { 422 } else { 200 });
    world.receiver.respond(refuse);
    let acme = create(&world, "Acme");
    let contact = |name| {
        let fields = json!({"LastName": name, "AccountId": acme});
        world.sim.create("Contact", fields).unwrap()
    };
    let (ada, bob) = (contact(ADA), contact("Bob"));
    world.sim.delete(&ada).unwrap();
    let cy = contact("Cy");
    let inspector = Inspector::new(&world).await;
    let _handoff = world.run();
    inspector.wait_for(5).await;
    inspector.drained().await;

    // Her account's id is her sequence key, and must not take her along.
    assert_eq!(erase(&world, &acme).await["parked"], 0);
    assert_eq!(erase(&world, &ada).await["parked"], 2);
    let accepted = world.receiver.wait_for(4).await;
    let records = Vec::from_iter(accepted.iter().map(|event| event["recordId"].clone()));
    assert_eq!(records, [acme, bob, ada, cy]);
    assert_eq!(files_with(&world, ADA).await, "");
    assert_no_alarm(&world, &inspector).await;
}

#[tokio::test]
async fn a_deletion_that_was_collapsed_into_her_case_still_goes_out() {
    let world = World::new(&file(ACCOUNTS, PLAIN)).await;
    let refusal = || Reply::status(422).body(format!("{ADA} is locked"));
    world.receiver.respond(move |_| refusal());
    let ada = create(&world, "Ada");
    world.sim.delete(&ada).unwrap();
    let inspector = Inspector::new(&world).await;
    let _handoff = world.run();
    inspector.wait_for(2).await;
    inspector.drained().await;
    cases(&world, 1).await;
    let collapse = run(&world, "hospital collapse --all --yes").await;
    assert_eq!(collapse.code, Some(1));

    assert_eq!(
        erase(&world, &ada).await["deletionPendingOn"],
        json!(["erp"])
    );
    assert_eq!(files_with(&world, ADA).await, "");
    world.receiver.respond(|_| Reply::ok());
    run(&world, "hospital retry --all --yes").await.success();
    assert_eq!(sent_since(&world, 0), ["DELETE"]);
    assert_no_alarm(&world, &inspector).await;
}

#[tokio::test]
async fn a_gap_is_not_filled_from_a_read_that_another_route_made_before_the_erasure() {
    let routes = format!("{PLAIN}}}, log: {{from: [accounts], to: {{stdout: {{}}}}");
    let world = World::new(&file(ACCOUNTS, &routes)).await;
    let inspector = Inspector::new(&world).await;
    let handoff = world.run();
    handoff.owning("1 of 1").await;
    run(&world, "route pause erp").await.success();
    let gap = handoff_sim::Change::create("Account", named("Ada")).gap();
    world.sim.commit(gap).unwrap();
    let read = eventually_some("the read", async || handoff.json_lines().pop()).await;
    let ada = read["recordId"].as_str().unwrap();
    world.sim.delete(ada).unwrap();
    inspector.wait_for(2).await;

    erase(&world, ada).await;
    run(&world, "route resume erp").await.success();
    inspector.drained().await;
    assert_eq!(sent_since(&world, 0), ["DELETE", "DELETE"]);
}

#[tokio::test]
async fn what_a_deletion_needs_stays_until_it_is_delivered_and_the_receipt_says_so() {
    let source = "accounts: {topic: /data/Sales__chn, start: earliest}";
    let world = World::new(&file(source, ERP)).await;
    world
        .sim
        .define_channel("/data/Sales__chn", &[("Account", &["Name"])]);
    world.receiver.respond(answer);
    let inspector = Inspector::new(&world).await;
    let [mut edge, _worker] = [world.edge(), world.worker()];
    let ada = create(&world, "Ada");
    world.receiver.wait_for(1).await;
    run(&world, "route pause erp").await.success();
    world.sim.delete(&ada).unwrap();
    inspector.wait_for(2).await;

    let line = format!("erase {ada} --yes");
    let receipt = run(&world, &line).await.fails(1, "not finished").stdout;
    for text in [
        "until it has delivered the deletion",
        "enriched fields",
        "backups",
    ] {
        assert!(receipt.contains(text), "{receipt}");
    }
    assert!(!receipt.contains(ADA));
    run(&world, "route resume erp").await.success();
    inspector.drained().await;
    assert_eq!(world.receiver.requests()[1].path, format!("/{ADA}-id"));
    let memory = inspector.journal.memory().get("erp", &ada).await.unwrap();
    assert!(!memory.holds_values());
    erase(&world, &ada).await;
    assert_eq!(files_with(&world, ADA).await, "");

    // Nor does a route forget a record whose deletion may not be captured yet.
    let bob = create(&world, "Bob");
    world.receiver.wait_for(3).await;
    edge.terminate().await;
    world.sim.delete(&bob).unwrap();
    let unfinished = run(&world, &format!("erase {bob} --yes")).await;
    assert!(unfinished.stdout.contains("until an edge is running"));
    let _edge = world.edge();
    world.receiver.wait_for(4).await;
    assert_eq!(world.receiver.requests()[3].path, "/Bob-id");
}

#[tokio::test]
async fn a_blob_goes_and_another_sources_namesake_stays() {
    let queue = |name| {
        format!(
            "{name}: {{queue: {{stream: JOBS, subject: jobs.{name}}}, fields: ., entity: Job, record_id: who}}"
        )
    };
    let sources = format!("{}, {}", queue("accounts"), queue("ships"));
    let world = World::new(&file(&sources, PLAIN)).await;
    let jetstream = world.nats.jetstream().await;
    let stream = async_nats::jetstream::stream::Config {
        name: "JOBS".into(),
        subjects: vec!["jobs.>".into()],
        ..Default::default()
    };
    jetstream.create_stream(stream).await.unwrap();
    let id = "a.da*@example.com";
    let large = ADA.repeat(((1 << 20) - 200) / ADA.len());
    for (subject, text) in [("jobs.accounts", large.as_str()), ("jobs.ships", "Beagle")] {
        let job = json!({"who": id, "text": text}).to_string();
        jetstream
            .publish(subject, job.into())
            .await
            .unwrap()
            .await
            .unwrap();
    }
    let inspector = Inspector::new(&world).await;
    let _edge = world.edge();
    inspector.wait_for(2).await;
    assert!(files_with(&world, ADA).await.contains("crm-blobs"));

    // As when an edge dies between a blob and its event.
    let mut orphan = inspector.events().await[0].clone();
    orphan["source"] = "accounts".into();
    orphan["fields"] = json!({"text": ADA});
    let blobs = jetstream.get_object_store("crm-blobs").await.unwrap();
    blobs
        .put("orphan", &mut orphan.to_string().as_bytes())
        .await
        .unwrap();

    let misspelt = run(&world, "erase x --source acounts --yes").await;
    misspelt.fails(2, "accounts, ships");
    let erased = erase(&world, &format!("\u{feff}{id}\r --source accounts")).await;
    assert_eq!(
        (&erased["events"], &erased["blobs"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(files_with(&world, ADA).await, "");
    assert_eq!(inspector.events().await[0]["fields"]["text"], "Beagle");
}

#[tokio::test]
async fn moving_other_records_entries_keeps_their_expiry() {
    let world = World::new(&file(ACCOUNTS, ERP)).await;
    let (ada, _inspector, _programs) = story(&world).await;
    let discard = "hospital discard --all --error Bob --reason test --yes";
    run(&world, discard).await.success();
    erase(&world, &ada).await;
    let stream = world.nats.stream("KV_crm-cases").await;
    let bobs = eventually_some("Bob's closed case", async || {
        let last = stream.get_last_raw_message_by_subject(">").await.ok()?;
        (!last.payload.is_empty()).then_some(last)
    });
    assert!(bobs.await.headers.get("Nats-TTL").is_some());
}

#[tokio::test]
async fn a_deletion_that_is_captured_after_the_erasure_still_has_its_enriched_fields() {
    let source = "accounts: {topic: /data/Sales__chn, start: earliest}";
    let world = World::new(&file(source, PLAIN)).await;
    world
        .sim
        .define_channel("/data/Sales__chn", &[("Account", &["Name"])]);
    let [mut edge, _worker] = [world.edge(), world.worker()];
    let ada = create(&world, "Ada");
    world.receiver.wait_for(1).await;
    edge.terminate().await;
    world.sim.delete(&ada).unwrap();
    let receipt = run(&world, &format!("erase {ada} --yes")).await;
    assert!(
        receipt
            .fails(1, "not finished")
            .stdout
            .contains("may yet be")
    );
    let _edge = world.edge();
    world.receiver.wait_for(2).await;
    assert_eq!(sent_since(&world, 1), [format!("DELETE {ADA}")]);
    erase(&world, &ada).await;
    assert_eq!(files_with(&world, ADA).await, "");
}

#[tokio::test]
async fn a_record_that_the_target_has_and_the_route_has_not_linked_is_not_erased() {
    let route = format!(r#"{PLAIN}, remember: {{values: {{id: 'error("no id")'}}}}"#);
    let world = World::new(&file(ACCOUNTS, &route)).await;
    world.receiver.respond(answer);
    let _handoff = world.run();
    let ada = create(&world, "Ada");
    cases(&world, 1).await;
    run(&world, &format!("erase {ada} --yes"))
        .await
        .fails(1, "Let the case finish");
    run(&world, "hospital discard --all --yes --reason gone")
        .await
        .success();
    erase(&world, &ada).await;
}
