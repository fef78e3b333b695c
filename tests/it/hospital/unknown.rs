//! A call whose outcome is unknown neither reorders nor doubles anything.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(2);
const HANG: Duration = Duration::from_secs(600);

fn with_http(settings: &str, more: &str) -> String {
    file(more).replace("url: $RECEIVER}", &format!("url: $RECEIVER, {settings}}}"))
}

/// Answers the first call for this change in one way, and every other call with 200.
fn first_call(world: &World, wanted: u64, reply: Reply) {
    let mut reply = Some(reply);
    world.receiver.respond(move |request| {
        reply
            .take_if(|_| number(&request.json) == wanted)
            .unwrap_or_else(Reply::ok)
    });
}

fn key(request: &Received) -> &str {
    request.header("idempotency-key").unwrap()
}

/// Waits for change 3, and checks that it came only once the first call for 2 could no longer be
/// running. A call is recorded a little after it has begun.
async fn assert_waited(world: &World, settle: Duration) {
    eventually("the later change", async || !tries(world, 3).is_empty()).await;
    let waited = tries(world, 3)[0].arrived - tries(world, 2)[0].arrived;
    assert!(waited >= settle.mul_f64(0.75), "{waited:?}");
}

#[tokio::test]
async fn later_changes_wait_until_the_call_can_no_longer_be_running_and_the_shard_flows() {
    let run = async |reply| {
        let world = World::new(&with_http("timeout: 2s", "retry: {first: 100ms}")).await;
        story(&world);
        first_call(&world, 2, reply);
        let _handoff = world.run();
        assert_waited(&world, 2 * TIMEOUT).await;
        assert!(tries(&world, 11)[0].arrived < tries(&world, 3)[0].arrived);
        let repeats = tries(&world, 2);
        assert!(repeats.len() > 1 && repeats.iter().all(|repeat| key(repeat) == key(&repeats[0])));
    };
    tokio::join!(
        run(Reply::ok().after(HANG)),
        run(Reply::status(502)),
        run(Reply::status(504))
    );
}

#[tokio::test]
async fn the_wait_survives_a_restart_and_an_operator_cannot_cut_it_short() {
    let world = World::new(&with_http("on_unknown: review, settle: 8s", "")).await;
    story(&world);
    first_call(&world, 2, Reply::status(502));
    let mut handoff = world.run();
    let case = cases(&world, "manual_review", 1).await[0]["id"].to_string();
    handoff.terminate().await;
    let _handoff = world.run();
    hospital(&world, &format!("skip {case} --wait 1s")).await;
    assert_waited(&world, Duration::from_secs(8)).await;
}

#[tokio::test]
async fn a_call_that_a_killed_worker_left_running_is_waited_for() {
    let world = World::new(&with_http("settle: 10s", ""))
        .await
        .with_short_timers();
    story(&world);
    first_call(&world, 2, Reply::ok().after(HANG));
    let mut handoff = world.run();
    eventually("the slow call", async || !tries(&world, 2).is_empty()).await;
    handoff.kill();
    let _handoff = world.run();
    assert_waited(&world, Duration::from_secs(10)).await;
    assert!(tries(&world, 11)[0].arrived < tries(&world, 3)[0].arrived);
}

#[tokio::test]
async fn nothing_waits_after_an_orderly_restart_or_with_no_settle() {
    let world = World::new(&with_http("settle: 1h", "")).await;
    let a = create(&world, 1);
    update(&world, &a, 2);
    update(&world, &a, 3);
    first_call(&world, 1, Reply::ok().after(Duration::from_secs(1)));
    let mut handoff = world.run();
    eventually("the first call", async || !tries(&world, 1).is_empty()).await;
    handoff.terminate().await;
    let mut handoff = world.run();
    arrived(&world, &[1, 2, 3]).await;
    handoff.terminate().await;

    world.configure(&with_http("settle: 0s, timeout: 1h", ""));
    first_call(&world, 4, Reply::status(502));
    update(&world, &a, 4);
    update(&world, &a, 5);
    let _handoff = world.run();
    arrived(&world, &[1, 2, 3, 4, 5]).await;
}

fn batch_numbers(request: &Received) -> Vec<u64> {
    request
        .json
        .as_array()
        .unwrap()
        .iter()
        .map(number)
        .collect()
}

fn batched(more: &str) -> String {
    with_http(
        "timeout: 1s, batch: {}",
        &format!("window: 16, retry: {{first: 100ms}}, {more}"),
    )
}

/// Journals records before any worker runs, so that they go in one batch.
async fn journal(world: &World, count: u64) -> Process {
    let inspector = crate::support::Inspector::new(world).await;
    for number in 0..count {
        create(world, number);
    }
    let edge = world.edge();
    inspector.wait_for(count as usize).await;
    edge
}

#[tokio::test]
async fn a_batch_that_times_out_is_sent_again_as_it_was() {
    let world = World::new(&batched("")).await;
    let _edge = journal(&world, 8).await;
    let mut first = Some(Reply::ok().after(HANG));
    world
        .receiver
        .respond(move |_| first.take().unwrap_or_else(Reply::ok));
    let _worker = world.worker();
    eventually("a second call with the first one's key", async || {
        let requests = world.receiver.requests();
        requests
            .iter()
            .filter(|request| key(request) == key(&requests[0]))
            .count()
            == 2
    })
    .await;
    crate::support::Inspector::new(&world).await.drained().await;
    eventually("the hospital to empty", async || parked(&world).await == 0).await;

    let mut by_key = HashMap::new();
    for request in world.receiver.requests() {
        let earlier = by_key.insert(key(&request).to_owned(), batch_numbers(&request));
        assert!(earlier.is_none_or(|earlier| earlier == batch_numbers(&request)));
    }
    assert!(batch_numbers(&world.receiver.requests()[0]).len() > 1);
    let mut applied: Vec<u64> = by_key.into_values().flatten().collect();
    applied.sort_unstable();
    assert_eq!(applied, Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_batch_that_is_sent_again_holds_the_keys_of_all_its_events() {
    let settle = Duration::from_secs(4);
    let http = "timeout: 2s, settle: 4s, batch: {}";
    let world = World::new(&with_http(http, "window: 16, retry: {first: 1h}")).await;
    let inspector = crate::support::Inspector::new(&world).await;
    let records: Vec<String> = (0..3).map(|number| create(&world, number)).collect();
    let _edge = world.edge();
    inspector.wait_for(3).await;
    let mut slow_calls = 0..2;
    let mut delay = move || slow_calls.next().map_or(Duration::ZERO, |_| HANG);
    world.receiver.respond(move |_| Reply::ok().after(delay()));
    let _worker = world.worker();
    let cases = cases(&world, "retryable_error", 3).await;
    let case_of = |record: usize| {
        let case = cases
            .iter()
            .find(|case| case["recordId"] == records[record]);
        case.unwrap()["id"].to_string()
    };

    hospital(&world, &format!("retry {} --wait 0s", case_of(0))).await;
    eventually("the second call", async || {
        world.receiver.requests().len() == 2
    })
    .await;
    update(&world, &records[1], 100);
    hospital(&world, &format!("skip {}", case_of(1))).await;
    let later = eventually_some("the later change", async || {
        let mut requests = world.receiver.requests().into_iter();
        requests.find(|request| batch_numbers(request) == [100])
    });
    let waited = later.await.arrived - world.receiver.requests()[1].arrived;
    assert!(waited >= settle.mul_f64(0.9), "{waited:?}");
}

#[tokio::test]
async fn a_target_that_is_down_is_not_hammered_with_the_halves_of_a_batch() {
    let world = World::new(&with_http("batch: {}", "window: 100")).await;
    let _edge = journal(&world, 100).await;
    world.receiver.respond(|_| Reply::status(500));
    let mut worker = world.worker();
    worker.logged("breaker open").await;
    let requests = world.receiver.requests();
    let seconds = requests[0].arrived.elapsed().as_secs_f64();
    let calls = requests.len();
    assert!(
        calls as f64 <= 40.0 + 20.0 * seconds,
        "{calls} calls in {seconds} s"
    );
}

#[tokio::test]
async fn one_bad_event_in_a_batch_holds_up_no_other() {
    let run = async |status, state| {
        let world = World::new(&batched("")).await.with_short_timers();
        let _edge = journal(&world, 16).await;
        world.receiver.respond(move |request| {
            Reply::status(if batch_numbers(request).contains(&5) {
                status
            } else {
                200
            })
        });
        let _worker = world.worker();
        let mut next = 100;
        eventually("the other events", async || {
            let requests = world.receiver.requests();
            let accepted = requests
                .iter()
                .filter(|request| request.status == 200)
                .flat_map(batch_numbers);
            if status != 422 && !requests.is_empty() {
                create(&world, next);
                next += 1;
            }
            accepted.filter(|number| *number < 16).count() == 15
        })
        .await;
        cases(&world, state, 1).await;
        world.receiver.requests().len()
    };
    let (halved, _) = tokio::join!(run(422, "permanent_error"), run(502, "retryable_error"));
    assert!(halved < 16, "{halved} calls");
}

/// Follows the IETF's draft on `Idempotency-Key`: it stores each key's answer, whatever that is, and
/// answers 409 while the first call is still running.
#[derive(Clone, Default)]
struct KeyedServer(Arc<Mutex<Keyed>>);

#[derive(Default)]
struct Keyed {
    answers: HashMap<String, u16>,
    applied: Vec<(String, u64)>,
    /// The status of each new call, and how many repeats of it get 409.
    status: u16,
    running: u32,
}

impl KeyedServer {
    fn start(world: &World) -> Self {
        let server = Self::default();
        server.set(200, 0);
        let state = server.0.clone();
        world.receiver.respond(move |request| {
            let state = &mut *state.lock().unwrap();
            match state.answers.get(key(request)) {
                Some(_) if state.running > 0 => {
                    state.running -= 1;
                    Reply::status(409)
                }
                Some(status) => Reply::status(*status),
                None => {
                    state.answers.insert(key(request).to_owned(), state.status);
                    if state.status == 200 {
                        state
                            .applied
                            .push((request.path.clone(), number(&request.json)));
                    }
                    Reply::status(state.status).after(if state.running > 0 {
                        HANG
                    } else {
                        Duration::ZERO
                    })
                }
            }
        });
        server
    }

    fn set(&self, status: u16, running: u32) {
        let mut state = self.0.lock().unwrap();
        state.status = status;
        state.running = running;
    }

    fn applied(&self) -> Vec<(String, u64)> {
        self.0.lock().unwrap().applied.clone()
    }
}

#[tokio::test]
async fn two_routes_to_one_server_send_different_keys() {
    let second = "  audit: {from: [accounts], to: {http: {url: $RECEIVER/audit}}}\n";
    let world = World::new(&(file("") + second)).await;
    let server = KeyedServer::start(&world);
    create(&world, 1);
    let _handoff = world.run();
    world.receiver.wait_for(2).await;
    assert_eq!(server.applied().len(), 2);
    for request in world.receiver.requests() {
        let event_key = request.json["eventKey"].as_str().unwrap();
        assert!(key(&request).starts_with(event_key));
        assert_eq!(request.header("handoff-event-key"), Some(event_key));
    }
}

#[tokio::test]
async fn the_key_changes_after_a_refusal_and_a_replay_repeats_the_last() {
    let world = World::new(&file("")).await;
    let server = KeyedServer::start(&world);
    server.set(422, 0);
    create(&world, 1);
    let mut handoff = world.run();
    cases(&world, "permanent_error", 1).await;
    server.set(200, 0);
    hospital(&world, "retry --all --yes").await.success();

    handoff.terminate().await;
    let _handoff = world.run();
    world
        .handoff(&["replay", "--route", "erp", "--all", "--yes"])
        .await
        .success();
    arrived(&world, &[1, 1]).await;
    assert_eq!(server.applied().len(), 1);
}

#[tokio::test]
async fn a_409_for_a_call_that_is_still_running_is_waited_out() {
    let world = World::new(&with_http(
        "timeout: 1s, settle: 0s",
        "retry: {first: 100ms, max: 100ms}",
    ))
    .await;
    let server = KeyedServer::start(&world);
    server.set(200, 3);
    create(&world, 1);
    let _handoff = world.run();
    cases(&world, "resolved", 1).await;
    assert_eq!(tries(&world, 1).len(), 5);
    assert_eq!(server.applied().len(), 1);
}
