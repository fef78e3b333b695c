//! A route in each direction, with an ERP that announces every change that it is sent.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use handoff_sim::{Call, Trigger};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::support::Reply;

const CHANGES: &str = "topic: /data/Invoice__ChangeEvent, start: earliest";
const POLL: &str = "poll: {object: Invoice__c, every: 200ms}, start: backfill";
const BACK: &str = "transform: '.fields | {ERP_Id__c, Total__c, Status__c}'";

/// The ERP gives this invoice a new number at each save.
const VERSIONED: &str = "versioned";

struct TwoWay {
    world: World,
    handoff: Process,
}

impl TwoWay {
    /// `back` has more keys for the route to the ERP. An ERP that `stamps` adds the time of each save.
    async fn start(source: &str, back: &str, trigger: Trigger, stamps: bool) -> Self {
        let world = with_queue(&format!(
            "journal: {{shards: 4}}\nsources: {{{ERP}, org: {{{source}}}}}\nroutes:\n  \
             in: {{from: [erp], to: {{salesforce: {{object: Invoice__c, upsert: ERP_Id__c, \
             delete_when: .fields.void}}}}, transform: '.fields | del(.Revision__c)'}}\n  \
             back: {{from: [org], to: {{http: {{url: $RECEIVER}}}}, {back}}}\n  \
             log: {{from: [org], to: {{stdout: {{}}}}}}"
        ))
        .await;
        world
            .sim
            .quirks("Invoice__c", |it| it.trigger = trigger)
            .unwrap();
        let account = json!({"ERP_Id__c": "C-42"});
        world.sim.create("Account", account).unwrap();
        let mq = world.sim.mq().clone();
        let saves = AtomicI64::new(0);
        world.receiver.respond(move |request| {
            let mut invoice = request.json.clone();
            invoice["Account__r"] = json!({"ERP_Id__c": "C-42"});
            if stamps {
                let time = Timestamp::from_second(saves.fetch_add(1, Relaxed)).unwrap();
                invoice["ERP_Updated__c"] = time.to_string().into();
            }
            if invoice["ERP_Id__c"] == VERSIONED {
                invoice["Total__c"] = saves.fetch_add(1, Relaxed).into();
            }
            mq.publish("erp", mq::Message::new(invoice)).unwrap();
            Reply::ok()
        });
        let handoff = world.run();
        Self { world, handoff }
    }

    /// Waits until nothing is on its way in either direction, and gives what the ERP was sent.
    async fn at_rest(&self) -> Vec<Value> {
        let world = &self.world;
        let inspector = Inspector::new(world).await;
        let progress = || (world.sim.history().len(), world.receiver.requests().len());
        eventually("both sides to rest", async || {
            let before = progress();
            journaled(world).await;
            inspector.drained().await;
            // Once a later change has been journaled, so have all of the writes.
            let marker = world.sim.history().len();
            let marker = json!({"ERP_Id__c": "marker", "Total__c": marker});
            let marker = world.sim.create("Invoice__c", marker).unwrap();
            eventually("the marker", async || {
                self.handoff.stdout().contains(&marker)
            })
            .await;
            inspector.drained().await;
            let is_empty = world.sim.mq().counts("erp").unwrap().held == 0;
            is_empty && progress() == (before.0 + 1, before.1)
        })
        .await;
        world.receiver.accepted()
    }

    async fn change_in_erp(&self, fields: Value) -> Vec<Value> {
        let sent_before = self.world.receiver.accepted().len();
        send(&self.world, [fields]);
        self.at_rest().await.split_off(sent_before)
    }
}

fn back(more: &str) -> String {
    format!("when: '.fields.ERP_Id__c != \"marker\"', {more}")
}

fn total(total: u32) -> Value {
    json!({"ERP_Id__c": "i1", "Total__c": total})
}

fn sets_status(status: &str) -> Trigger {
    Trigger {
        sets: [("Status__c".into(), status.into())].into(),
        ..Trigger::default()
    }
}

fn counts() -> Trigger {
    Trigger {
        counts_in: Some("Revision__c".into()),
        ..Trigger::default()
    }
}

#[tokio::test]
async fn by_default_a_change_comes_back_once_with_what_a_trigger_added() {
    for (source, stamps) in [(CHANGES, false), (CHANGES, true), (POLL, true)] {
        let both = TwoWay::start(source, &back(BACK), sets_status("checked"), stamps).await;
        both.change_in_erp(total(1)).await;
        let sent = both.change_in_erp(total(2)).await;
        let expected = json!({"ERP_Id__c": "i1", "Total__c": 2.0, "Status__c": "checked"});
        assert_eq!(sent, [expected], "{source}");
        cases(&both.world, 0).await;
    }
}

#[tokio::test]
async fn a_trigger_that_changes_something_at_every_save_gets_out_and_both_sides_agree() {
    for echoes in ["", ", echoes: drop"] {
        let route = back(&format!(
            "{}{echoes}",
            BACK.replace("Status__c", "Revision__c")
        ));
        let both = TwoWay::start(CHANGES, &route, counts(), false).await;
        both.change_in_erp(total(1)).await;
        let sent = both.change_in_erp(total(2)).await;
        let invoice = &invoices(&both.world)["i1"];
        assert_eq!(sent.last().unwrap()["Revision__c"], invoice["Revision__c"]);
        assert!(sent.len() <= 2, "{sent:?}");
        cases(&both.world, 0).await;
    }
}

#[tokio::test]
async fn with_drop_only_news_goes_back_and_other_routes_get_everything() {
    let route = back(&format!("{BACK}, echoes: drop"));
    let both = TwoWay::start(CHANGES, &route, Trigger::default(), true).await;
    let world = &both.world;
    let new = json!({"ERP_Id__c": "i1", "Total__c": 1, "Account__r": {"ERP_Id__c": "C-42"}});
    assert_eq!(both.change_in_erp(new).await.len(), 1, "a create is sent");

    // Sent back, these would overwrite one another in the ERP, and chase each other for ever.
    send(world, [total(2), total(3)]);
    assert_eq!(both.change_in_erp(total(4)).await, [Value::Null; 0]);
    assert_eq!(invoices(world)["i1"]["Total__c"], 4.0);
    let logged = both.handoff.json_lines();
    assert!(
        logged
            .iter()
            .any(|it| it["changeType"] == "UPDATE" && it["fields"]["Total__c"] == 3.0)
    );

    // A trigger overrules a value that was written.
    let trigger = sets_status("checked");
    world
        .sim
        .quirks("Invoice__c", |it| it.trigger = trigger)
        .unwrap();
    let sent = both
        .change_in_erp(json!({"ERP_Id__c": "i1", "Status__c": "open"}))
        .await;
    assert_eq!(
        sent,
        [json!({"ERP_Id__c": "i1", "Total__c": 4.0, "Status__c": "checked"})]
    );

    // A user's change goes out, and so does the same change again after the ERP has undone it.
    let id = world.sim.history()[1].record_id.clone();
    for _ in 0..2 {
        let sent_before = world.receiver.accepted().len();
        world.sim.update(&id, json!({"Total__c": 9})).unwrap();
        assert_eq!(both.at_rest().await[sent_before..].len(), 1);
        assert_eq!(both.change_in_erp(total(4)).await.len(), 0);
        assert_eq!(invoices(world)["i1"]["Total__c"], 4.0);
    }
    let sent = both
        .change_in_erp(json!({"ERP_Id__c": "i1", "void": true}))
        .await;
    assert_eq!((sent.len(), world.sim.record(&id)), (0, None));
    let shown = world.handoff(&["events", "show", &id]).await.success();
    assert!(shown.contains("dropped as an echo"), "{shown}");
}

#[tokio::test]
async fn with_drop_a_write_goes_back_if_an_older_change_has_gone_after_it() {
    let route = back(&format!("{BACK}, echoes: drop"));
    let both = TwoWay::start(CHANGES, &route, Trigger::default(), false).await;
    let world = &both.world;
    both.change_in_erp(total(1)).await;
    world.receiver.respond(|_| Reply::ok());
    world.handoff(&["route", "pause", "back"]).await.success();
    let id = world.sim.history()[1].record_id.clone();
    world.sim.update(&id, json!({"Total__c": 2})).unwrap();
    send(world, [total(3)]);
    eventually("the echo to be journaled", async || {
        let logged = both.handoff.json_lines();
        let is_echo = |it: &Value| it["changeType"] == "UPDATE" && it["fields"]["Total__c"] == 3.0;
        logged.iter().any(is_echo)
    })
    .await;
    world.handoff(&["route", "resume", "back"]).await.success();
    assert_eq!(both.at_rest().await.last().unwrap()["Total__c"], 3.0);
}

#[tokio::test]
async fn a_repeated_write_is_left_out_only_while_the_record_holds_it() {
    let route = "when: false";
    let both = TwoWay::start(CHANGES, route, Trigger::default(), false).await;
    let world = &both.world;
    let invoice = json!({"ERP_Id__c": "i1", "Total__c": 1, "Account__r": {"ERP_Id__c": "C-42"}});
    deliver(world, [invoice.clone(), invoice.clone()]).await;
    assert_eq!(world.sim.calls(Call::Upsert), 1);
    let id = world.sim.history()[1].record_id.clone();
    let written = json!(world.sim.record(&id));
    for (field, value) in [("Total__c", json!(2)), ("Account__c", Value::Null)] {
        world.sim.update(&id, json!({field: value})).unwrap();
        deliver(world, [invoice.clone()]).await;
        assert_eq!(world.sim.record(&id).unwrap()[field], written[field]);
    }
    world.sim.delete(&id).unwrap();
    deliver(world, [invoice]).await;
    assert_eq!(invoices(world).len(), 1);
}

#[tokio::test]
async fn a_record_that_both_sides_change_at_every_save_becomes_a_case() {
    for echoes in ["", ", echoes: drop"] {
        let route = back(&format!(
            "{}{echoes}",
            BACK.replace("Status__c", "Revision__c")
        ));
        let both = TwoWay::start(CHANGES, &route, counts(), true).await;
        send(&both.world, [total(1)]);
        let case = cases(&both.world, 1).await.pop_first().unwrap().1;
        assert_case(&case, "PERMANENT_ERROR", "looks like a loop");
        assert!((50..100).contains(&both.at_rest().await.len()));
    }
}

#[tokio::test]
async fn a_loop_that_brings_a_new_value_each_time_ends_too() {
    let route = BACK.replace("Status__c", "Revision__c") + ", echoes: drop";
    let both = TwoWay::start(CHANGES, &back(&route), counts(), false).await;
    send(&both.world, [json!({"ERP_Id__c": VERSIONED})]);
    for rounds in (20..=500).step_by(20) {
        both.world.receiver.wait_for(rounds).await;
    }
    let case = cases(&both.world, 1).await.pop_first().unwrap().1;
    assert_case(&case, "PERMANENT_ERROR", "500 times in a row");
}

#[tokio::test]
async fn a_busy_record_is_no_loop_once_the_route_says_where_it_leads() {
    for echoes in ["drop", "deliver"] {
        let route = format!("transform: '.fields | {{Revision__c}}', echoes: {echoes}");
        let TwoWay {
            world,
            handoff: _handoff,
        } = TwoWay::start(CHANGES, &route, counts(), false).await;
        world.receiver.respond(|_| Reply::ok());
        for number in 1..=55 {
            send(&world, [total(number)]);
            world.receiver.wait_for(number as usize).await;
        }
    }
}
