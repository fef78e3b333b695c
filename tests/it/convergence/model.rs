//! Seeded random changes and faults, racing a backfill. Whatever the target, it must end equal to the org.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use handoff_sim::{Change, Fields, Sim};
use serde_json::{Value, json};

use super::{minutes_ago, source_with};
use crate::support::{Inspector, Process, World, eventually};

const STEPS: usize = 600;
/// What REST gives and no event does.
const NOT_IN_EVENTS: [&str; 2] = ["SystemModstamp", "Display_Name__c"];

/// Accounts by id.
pub type Records = BTreeMap<String, Fields>;

/// What a target holds that applies these envelopes in turn.
pub fn fold(envelopes: &[Value]) -> Records {
    let mut records = Records::new();
    for envelope in envelopes {
        let id = envelope["recordId"].as_str().unwrap().to_owned();
        if envelope["changeType"] == "DELETE" {
            records.remove(&id);
        } else {
            records
                .entry(id)
                .or_default()
                .extend(envelope["fields"].as_object().unwrap().clone());
        }
    }
    records
}

/// Waits until the target's records are the org's, and otherwise shows one that is not. Null is the same as absent.
pub async fn assert_converges(sim: &Sim, mut target: impl AsyncFnMut() -> Records) {
    let org = sim.records("Account").unwrap();
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let mut held = target().await;
        for fields in held.values_mut() {
            fields
                .retain(|name, value| !value.is_null() && !NOT_IN_EVENTS.contains(&name.as_str()));
        }
        let Some(id) = org
            .keys()
            .chain(held.keys())
            .find(|id| org.get(*id) != held.get(*id))
        else {
            return;
        };
        assert!(
            Instant::now() < deadline,
            "{id} is {:?} in the org, but {:?}",
            org.get(id),
            held.get(id)
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Plays one seed in a world whose source `accounts` backfills, and returns once every route has taken all that follows from
/// it, which may still be in the hospital. The caller then waits for its targets, while the returned programs run.
pub async fn play(world: &World, seed: u64) -> [Process; 2] {
    play_with(world, seed, async |_, _| {}).await
}

/// As [`play`], and `meddle` is given each step's number, with the edge and the worker.
pub async fn play_with(
    world: &World,
    seed: u64,
    mut meddle: impl AsyncFnMut(usize, &mut [Process; 2]),
) -> [Process; 2] {
    let sim = &world.sim;
    let inspector = Inspector::new(world).await;
    let mut random = fastrand::Rng::with_seed(seed);
    let live = sim
        .seed(
            "Account",
            150,
            json!({"Name": "seeded", "Description": text(0)}),
            minutes_ago(600),
        )
        .unwrap();
    let mut model = Model {
        random: random.fork(),
        live,
        binned: Vec::new(),
    };
    sim.faults(|faults| faults.page_size = Some(4));
    let mut programs = [world.edge(), world.worker()];
    world.subscribed(1).await;
    let crashes = [
        random.usize(20..STEPS / 4),
        random.usize(..STEPS),
        random.usize(..STEPS),
    ];
    for step in 0..STEPS {
        match crashes.iter().position(|crash| *crash == step) {
            Some(0 | 1) => {
                programs[0].kill();
                world.expire_leases("edge").await;
                programs[0] = world.edge();
            }
            // Dropping a process is a kill -9.
            Some(_) => programs[1] = world.worker(),
            None => {}
        }
        meddle(step, &mut programs).await;
        match random.u8(..100) {
            0 => sim.expire_events(random.usize(..5)),
            1 => sim.cut_streams(),
            2..5 => {
                let changes: Vec<Change> = (0..5).map(|_| model.change(step).silent()).collect();
                sim.transaction(changes).unwrap();
                sim.overflow("Account").unwrap();
            }
            roll => {
                let change = model.change(step);
                let announced = match roll {
                    ..20 => change.gap(),
                    20..50 => change.diff(),
                    _ => change,
                };
                sim.commit(announced).unwrap();
            }
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
        // Otherwise most of the run would pass before the new edge has started.
        if crashes[..2].iter().any(|crash| crash + 30 == step) {
            programs[0].logged("this edge is active").await;
        }
    }
    let end = jiff::Timestamp::now();
    sim.faults(|faults| faults.page_size = None);
    let last = sim.create("Account", json!({"Name": "last"})).unwrap();
    let is_last = |event: &Value| event["recordId"] == last && event["changeType"] == "CREATE";
    eventually("the last event", async || {
        inspector.events().await.iter().any(is_last)
    })
    .await;
    inspector
        .position("accounts", |at| {
            at.heard > Some(end) && at.reconciles.pending.is_empty()
        })
        .await;
    inspector.drained().await;
    let cases = inspector.journal.hospital().cases(None).await.unwrap();
    assert_eq!(
        cases.iter().find(|case| case.state.is_stuck()),
        None,
        "seed {seed} needs an operator"
    );
    programs
}

struct Model {
    random: fastrand::Rng,
    live: Vec<String>,
    binned: Vec<String>,
}

impl Model {
    fn change(&mut self, step: usize) -> Change {
        let random = &mut self.random;
        // A few records take most of the changes, so that these meet each other.
        let among = if random.bool() { 8 } else { self.live.len() };
        let index = random.usize(..among);
        match (random.u8(..20), self.binned.last().cloned()) {
            (0..2, _) => Change::create(
                "Account",
                json!({"Name": format!("new {step}"), "BillingCity": "Osaka"}),
            ),
            (2..5, _) => {
                self.binned.push(self.live.remove(index));
                Change::delete(&self.binned[self.binned.len() - 1])
            }
            (5..7, Some(id)) => {
                self.live.insert(0, id.clone());
                self.binned.pop();
                Change::undelete(&id)
            }
            (7, Some(id)) => {
                self.binned.pop();
                Change::purge(&id)
            }
            (8..12, _) => Change::update(&self.live[index], json!({"Description": text(step)})),
            (12..15, _) => Change::update(
                &self.live[index],
                json!({"Phone": null, "BillingCity": null}),
            ),
            _ => {
                let fields =
                    json!({"Phone": step.to_string(), "BillingCity": format!("City {step}")});
                Change::update(&self.live[index], fields)
                    .and(&self.live[(index + 1) % self.live.len()])
            }
        }
    }
}

/// Long enough to come as a diff.
fn text(version: usize) -> String {
    let lines = (0..40).map(|line| {
        format!(
            "Line {line} of a long description, {}",
            if line == 7 { version } else { 0 }
        )
    });
    lines.collect::<Vec<_>>().join("\r\n")
}

#[tokio::test]
async fn folding_the_deliveries_always_gives_the_org() {
    let first: u64 = std::env::var("HANDOFF_SEED").map_or(1, |seed| seed.parse().unwrap());
    join_all(
        (first..)
            .zip(["full", "ids", "[Name, Phone]"])
            .map(async |(seed, payload)| {
                // The keys that a killed worker had in flight wait for this long, by default a minute.
                let yaml = source_with(&format!("start: backfill, payload: {payload}"))
                    .replace("$RECEIVER", "$RECEIVER, settle: 10s");
                let world = World::new(&yaml).await;
                let _programs = play(&world, seed).await;
                assert_converges(&world.sim, async || fold(&world.receiver.accepted())).await;
            }),
    )
    .await;
}
