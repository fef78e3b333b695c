use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::rig::{
    Api, POLL_API, column, crash, journal, journaled, parameter, polled, position, remembered,
};
use crate::support::{Reply, World, eventually};

const BY_LINK: &str =
    "poll: {every: 200ms, http: {url: $API/orders, rows: .items, next: .next}}, start: backfill";

async fn polling(api: &Api, source: &str) -> World {
    World::new(&format!(
        "sources: {{feed: {{{}}}}}",
        source.replace("$API", &api.server.url())
    ))
    .await
}

/// The journal's record ids, after one more run.
async fn ids(world: &World) -> Value {
    polled(world).await;
    column(&journal(world).await, "/recordId")
}

#[tokio::test]
async fn equal_stamps_across_pages_and_late_rows_arrive_once_and_so_does_each_change() {
    let api = Api::start().await;
    let stamp = Timestamp::now();
    for id in 1..=5 {
        api.put_stamped(json!({"id": id, "state": "new"}), stamp);
    }
    let world = polling(&api, &format!("{POLL_API}, start: backfill")).await;
    let _edge = world.edge();
    polled(&world).await;
    api.put_stamped(json!({"id": "late"}), stamp - SignedDuration::from_mins(10));
    assert_eq!(ids(&world).await, json!(["1", "2", "3", "4", "5", "late"]));

    for state in ["paid", "new"] {
        api.put_stamped(json!({"id": 1, "state": state}), stamp);
        polled(&world).await;
    }
    let events = journal(&world).await;
    assert_eq!(
        column(&events[6..], "/fields/state"),
        json!(["paid", "new"])
    );
    assert_eq!(column(&events[6..], "/sequenceKey"), json!(["1", "1"]));
    assert_ne!(events[0]["eventKey"], events[7]["eventKey"]);
    assert_eq!(
        parameter(&api.server.requests()[0], "since").unwrap(),
        "1970-01-01T00:00:00Z"
    );
}

#[tokio::test]
async fn the_watermark_follows_the_servers_clock_from_the_first_run_on() {
    for hours in [-3, 3] {
        let api = Api::ahead_by(SignedDuration::from_hours(hours)).await;
        api.put_stamped(
            json!({"id": "before"}),
            api.table.now() - SignedDuration::from_mins(1),
        );
        let world = polling(&api, POLL_API).await;
        let _edge = world.edge();
        polled(&world).await;
        api.put(json!({"id": "after"}));
        assert_eq!(ids(&world).await, json!(["after"]), "{hours} hours ahead");
        let watermark: Timestamp = position(&world).await["poll"]["watermark"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            (api.table.now() - SignedDuration::from_mins(5)..api.table.now()).contains(&watermark)
        );
    }
}

#[tokio::test]
async fn an_empty_page_with_a_next_link_is_not_the_end() {
    let api = Api::start().await;
    api.server.respond(|request| match &*request.path {
        "/orders" => Reply::ok()
            .json(json!({"items": [], "next": "?page=2"}))
            .header("link", "<?page=2>; rel=\"next\""),
        _ => Reply::ok().json(json!({"items": [{"id": 1}], "next": null})),
    });
    for source in [BY_LINK.to_owned(), BY_LINK.replace(", next: .next", "")] {
        let world = polling(&api, &source).await;
        let _edge = world.edge();
        assert_eq!(ids(&world).await, json!(["1"]));
    }
}

#[tokio::test]
async fn a_run_that_goes_wrong_on_page_2_says_why_and_leaves_the_watermark_alone() {
    let page = |cursor: u32| Reply::ok().json(json!({"items": [], "cursor": cursor}));
    for (second_page, why) in [
        (
            page(2),
            "page 3: the API leads to a page that this run has read",
        ),
        (Reply::status(500).body("hunter2"), "page 2: HTTP 500"),
        (Reply::status(410), "page 2: HTTP 410"),
        (
            Reply::ok().body("<html>hunter2"),
            "page 2: the reply is not JSON",
        ),
        (
            Reply::ok().json(json!({"error": "hunter2"})),
            "page 2: found no list of rows",
        ),
    ] {
        let api = Api::start().await;
        for id in 1..=3 {
            api.put_stamped(
                json!({"id": id}),
                Timestamp::now() - SignedDuration::from_hours(1),
            );
        }
        let table = api.table.clone();
        api.server
            .respond(move |request| match parameter(request, "cursor") {
                Some(_) => second_page.clone(),
                None => table.answer(request),
            });
        let world = polling(&api, &format!("{POLL_API}, start: backfill")).await;
        let mut edge = world.edge();
        edge.logged(why).await;
        assert_eq!(position(&world).await["poll"]["watermark"], Value::Null);
        api.behave();
        assert_eq!(ids(&world).await, json!(["1", "2", "3"]), "{why}");
        assert!(!edge.log().contains("hunter2"));
    }
}

#[tokio::test]
async fn after_429_it_waits_as_told_and_asks_for_the_same_page() {
    let api = Api::start().await;
    for id in 1..=3 {
        api.put(json!({"id": id}));
    }
    let table = api.table.clone();
    let mut is_first = true;
    api.server
        .respond(move |request| match parameter(request, "cursor") {
            Some(_) if std::mem::take(&mut is_first) => {
                Reply::status(429).header("retry-after", "3")
            }
            _ => table.answer(request),
        });
    let world = polling(&api, &format!("{POLL_API}, start: backfill")).await;
    let _edge = world.edge();
    let events = journaled(&world, 3).await;
    let cursors: Vec<_> = api.server.requests()[..3]
        .iter()
        .map(|request| parameter(request, "cursor"))
        .collect();
    assert_eq!(cursors, [None, Some("2".to_owned()), Some("2".to_owned())]);
    let received = |index: usize| {
        events[index]["receivedAt"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
    };
    assert!(received(2) >= received(1) + SignedDuration::from_millis(2990));
}

#[tokio::test]
async fn a_link_to_another_server_is_not_followed() {
    let api = Api::start().await;
    let other = Api::start().await;
    let next = other.server.url();
    api.server
        .respond(move |_| Reply::ok().json(json!({"items": [], "next": next})));
    let world = polling(&api, BY_LINK).await;
    world.edge().logged("is not followed").await;
    assert!(other.server.requests().is_empty());
}

#[tokio::test]
async fn bad_rows_are_refused_once_each_and_the_rest_stay_exact() {
    let api = Api::start().await;
    let good =
        r#"{"id":9007199254740993,"sum":0.10000000000000000001,"at":"2026-03-01T09:30:00-03:30"}"#;
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let large = "x".repeat(4 << 20);
    let rows = format!(
        r#"[{{"id":1,"a":{deep}}}, 7, {{"id":2,"at":"noon"}}, {{"id":3,"a":"{large}"}}, {good}]"#
    );
    api.server.respond(move |_| Reply::ok().body(&rows));
    let source = "poll: {every: 200ms, http: {url: $API, body: '{after: $watermark}'}}, time: at, entity: Order";
    let world = polling(&api, source).await;
    let _edge = world.edge();
    polled(&world).await;
    assert_eq!(
        ids(&world).await,
        json!([null, null, null, null, "9007199254740993"])
    );

    let events = journal(&world).await;
    for (event, why) in events.iter().zip([
        "nested more than 64",
        "not a JSON object",
        "RFC 3339",
        "4 MiB",
    ]) {
        assert!(
            event["problem"].as_str().unwrap().contains(why),
            "{}",
            event["problem"]
        );
    }
    assert_eq!(events[4]["fields"].to_string(), good);
    assert_eq!(
        (&events[4]["entity"], &events[4]["commitTimestamp"]),
        (&json!("Order"), &json!("2026-03-01T13:00:00.000Z"))
    );
    assert!(api.server.requests()[0].json["after"].is_string());
}

#[tokio::test]
async fn a_row_is_remembered_while_it_is_seen_however_long_the_stop_and_then_forgotten() {
    let api = Api::start().await;
    let serve = |items: Value| {
        api.server
            .respond(move |_| Reply::ok().json(json!({"items": items})))
    };
    serve(json!([{"id": 1}, {"id": 2}]));
    let world = polling(&api, &BY_LINK.replace("every:", "overlap: 300ms, every:")).await;
    let mut edge = world.edge();
    polled(&world).await;
    crash(&world, &mut edge).await;
    let overlaps_later = Timestamp::now() + SignedDuration::from_secs(1);
    eventually("several overlaps to pass", async || {
        Timestamp::now() > overlaps_later
    })
    .await;

    let _edge = world.edge();
    assert_eq!(ids(&world).await, json!(["1", "2"]));
    assert_eq!(remembered(&world).await, 2);
    serve(json!([{"id": 2}]));
    eventually("one row to be forgotten", async || {
        remembered(&world).await == 1
    })
    .await;
    for _ in 0..4 {
        assert_eq!(ids(&world).await, json!(["1", "2"]));
    }
}

#[tokio::test]
async fn a_window_of_many_rows_keeps_the_position_small() {
    let api = Api::start().await;
    let page = json!({"items": (0..2500).map(|id| json!({"id": id})).collect::<Vec<_>>()});
    api.server.respond(move |_| Reply::ok().json(page.clone()));
    let world = polling(&api, BY_LINK).await;
    let _edge = world.edge();
    polled(&world).await;
    polled(&world).await;
    let journal = world.nats.stream("crm-journal").await;
    let mut positions = 0;
    let mut next = 1;
    while let Ok(position) = journal
        .get_first_raw_message_by_subject("crm.position.feed", next)
        .await
    {
        assert!(position.payload.len() < 64 << 10);
        positions += 1;
        next = position.sequence + 1;
    }
    assert_eq!(
        (next - 1 - positions, remembered(&world).await),
        (2500, 2500)
    );
}

#[tokio::test]
async fn runs_on_a_cron_schedule_never_overlap() {
    let api = Api::start().await;
    let takes = Duration::from_millis(1500);
    let arrivals = std::sync::mpsc::channel();
    api.server.respond(move |_| {
        let _ = arrivals.0.send(Timestamp::now());
        Reply::ok().json(json!([])).after(takes)
    });
    let world = polling(
        &api,
        "poll: {cron: '* * * * * *', http: {url: $API}}, start: backfill",
    )
    .await;
    let _edge = world.edge();
    eventually("three runs", async || api.server.requests().len() >= 3).await;
    let arrivals: Vec<Timestamp> = arrivals.1.try_iter().collect();
    assert!(
        arrivals.windows(2).all(|pair| pair[1] >= pair[0] + takes),
        "{arrivals:?}"
    );
}

const BY_NUMBER: &str = "poll: {every: 1h, http: {url: $API, rows: .items, cursor_param: page, \
                         cursor: 'if .items == [] then null else ($cursor // 1) + 1 end'}}, start: backfill";

#[tokio::test]
async fn an_answer_without_a_body_ends_the_run() {
    for status in [204, 200] {
        let api = Api::start().await;
        api.server
            .respond(move |request| match parameter(request, "page") {
                None => Reply::ok().json(json!({"items": [{"id": 1}]})),
                Some(_) => Reply::status(status),
            });
        let world = polling(&api, BY_NUMBER).await;
        let _edge = world.edge();
        eventually("the run to end", async || {
            position(&world).await["poll"]["lastRun"].is_string()
        })
        .await;
        assert_eq!(api.server.requests().len(), 2);
        assert_eq!(journal(&world).await.len(), 1);
    }
}

#[tokio::test]
async fn a_run_that_finds_nothing_new_page_after_page_slows_down_says_so_and_goes_on() {
    for idle_page in [json!([]), json!([{"id": 1}])] {
        let api = Api::start().await;
        api.server.respond(move |request| {
            let is_last = parameter(request, "page").is_some_and(|page| page == "13");
            let items = if is_last {
                json!([{"id": 13}])
            } else {
                idle_page.clone()
            };
            Reply::ok().json(json!({"items": items, "isLast": is_last}))
        });
        let world = polling(&api, &BY_NUMBER.replace(".items == []", ".isLast")).await;
        let mut edge = world.edge();
        edge.logged("slows to a page a second").await;
        eventually("the last page's row", async || {
            journal(&world)
                .await
                .iter()
                .any(|event| event["recordId"] == "13")
        })
        .await;
    }
}

#[tokio::test]
async fn a_bad_value_costs_at_most_its_row() {
    let api = Api::start().await;
    let rows = r#"{"items": [{"id": 1, "a": "cut \ud83d"}, {"id": 2, "a": NaN}, {"id": 3, "a": "C:\data"},
        {"id": 4, "a": {"$serde_json::private::Number": []}}, {"id": 5}]}"#;
    api.server.respond(move |_| Reply::ok().body(rows));
    let world = polling(&api, BY_LINK).await;
    let _edge = world.edge();
    polled(&world).await;
    assert_eq!(ids(&world).await, json!(["1", null, null, null, "5"]));
    assert_eq!(journal(&world).await[0]["fields"]["a"], "cut \u{fffd}");
}

#[tokio::test]
async fn equal_rows_without_ids_all_arrive_and_two_versions_of_an_id_do_not_take_turns() {
    let api = Api::start().await;
    let rows = json!({"items": [{"sum": 5}, {"sum": 5}, {"id": 1, "v": 2}, {"id": 1, "v": 1}]});
    api.server.respond(move |_| Reply::ok().json(rows.clone()));
    let world = polling(&api, BY_LINK).await;
    let _edge = world.edge();
    polled(&world).await;
    assert_eq!(ids(&world).await, json!([null, null, "1", null]));
    let events = journal(&world).await;
    assert_eq!(column(&events, "/fields/sum"), json!([5, 5, null, null]));
    assert!(events[3]["problem"].to_string().contains("set time"));
}

#[tokio::test]
async fn rows_wait_until_an_excluded_name_has_matched_a_key_on_any_page() {
    let api = Api::start().await;
    for id in 1..=4 {
        api.put(json!({"id": id}));
    }
    let world = polling(
        &api,
        &format!("{POLL_API}, start: backfill, exclude: [ssn]"),
    )
    .await;
    let mut edge = world.edge();
    edge.logged("which no message has had as a key").await;
    assert!(journal(&world).await.is_empty());
    api.put(json!({"id": 5, "SSN": "078-05-1120"}));
    assert_eq!(ids(&world).await, json!(["1", "2", "3", "4", "5"]));
    assert!(!world.nats.nodes[0].has_on_disk("078-05-1120").await);
}
