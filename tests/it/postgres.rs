//! The PostgreSQL target, against a real server.

mod connection;
mod erase;
mod fence;
mod fitness;
mod mirror;
mod real_objects;
mod schema;
mod sql;
mod upkeep;
mod verify;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use handoff_core::hospital::Case;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Inspector, Postgres, Process, World, eventually, eventually_some};

const HOSTILE: &str = "O'Neil \"🦀\"; DROP TABLE account; -- $1 \\ %00 ?a=b&c=#d {\"x\"}";

/// A route `db` from a source `accounts`. `settings` go beside its `url`.
fn yaml(url: &str, settings: &str) -> String {
    format!(
        "journal: {{shards: 8}}\nsources: {{accounts: {{topic: /data/AccountChangeEvent}}}}\n\
         routes: {{db: {{from: [accounts], to: {{postgres: {{url: '{url}', {settings}}}}}}}}}"
    )
}

async fn world(settings: &str) -> (World, Postgres) {
    let database = Postgres::start().await;
    (World::new(&yaml(&database.url(), settings)).await, database)
}

/// Starts an edge, and returns once its backfill is over, so that nothing but its event brings a later change.
async fn capture(world: &World) -> (Inspector, Process) {
    let inspector = Inspector::new(world).await;
    let edge = world.edge();
    let backfills = inspector.config.routes["db"].is_mirror();
    inspector
        .position("accounts", |at| {
            !backfills || !at.reconciles.backfilled_routes.is_empty()
        })
        .await;
    inspector.settled("accounts").await;
    (inspector, edge)
}

/// A running mirror of Accounts, with short timers.
struct Mirror {
    /// The edge and the worker.
    programs: [Process; 2],
    world: World,
    database: Postgres,
    inspector: Inspector,
    ids: Vec<String>,
}

impl Mirror {
    /// Returns once it has the `count` records that the org began with.
    async fn of(settings: &str, count: usize, fields: Value) -> Self {
        let (world, database) = world(settings).await;
        let world = world.with_short_timers();
        let ids = seed(&world, "Account", count, fields);
        let inspector = Inspector::new(&world).await;
        let programs = [world.edge(), world.worker()];
        at_rest(&inspector).await;
        Self {
            programs,
            world,
            database,
            inspector,
            ids,
        }
    }
}

/// Waits until the mirror has done all that follows from its backfill and its refills, so that it
/// does not mend what a test then plants.
async fn at_rest(inspector: &Inspector) {
    eventually("the mirror to be at rest", async || {
        let position = inspector.settled("accounts").await;
        let mark = position.reconciles.sweep_mark(["db"]);
        let upkeep = inspector.journal.mirrors().get("db").await.unwrap().upkeep;
        let has_seen_rows = upkeep
            .tables
            .iter()
            .flatten()
            .all(|(_, table)| table.has_rows);
        let is_idle = upkeep.refills.is_empty() && upkeep.problems.is_empty();
        !mark.is_empty() && upkeep.has_swept("accounts", &mark) && is_idle && has_seen_rows
    })
    .await;
}

async fn all_is_well(world: &World) {
    eventually("all to be well", async || {
        world
            .handoff(&["status"])
            .await
            .success()
            .contains("all is well")
    })
    .await;
}

fn create(world: &World, name: &str) -> String {
    world.sim.create("Account", json!({"Name": name})).unwrap()
}

fn seed(world: &World, entity: &str, count: usize, fields: Value) -> Vec<String> {
    world
        .sim
        .seed(
            entity,
            count,
            fields,
            Timestamp::now() - SignedDuration::from_hours(100),
        )
        .unwrap()
}

async fn first_case(inspector: &Inspector) -> Case {
    eventually_some("a case", async || {
        inspector
            .journal
            .hospital()
            .cases(None)
            .await
            .unwrap()
            .pop()
    })
    .await
}

/// Waits until an object's table holds the org's records, and nothing else.
async fn assert_mirrors(world: &World, database: &Postgres, entity: &str) {
    let records = world.sim.records(entity).unwrap();
    let org: BTreeMap<_, _> = records
        .iter()
        .map(|(id, fields)| (id.clone(), comparable(&json!(fields))))
        .collect();
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let rows = database
            .rows(&format!("SELECT * FROM \"{}\"", entity.to_lowercase()))
            .await;
        let rows = rows.as_array().into_iter().flatten();
        let held: BTreeMap<_, _> = rows
            .map(|row| (row["id"].as_str().unwrap().to_owned(), comparable(row)))
            .collect();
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
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn comparable(record: &Value) -> BTreeMap<String, Value> {
    let fields = record
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, value)| *name != "id" && !value.is_null());
    let plain = |value: &Value| match (value.as_f64(), value.as_str().map(str::parse::<Timestamp>))
    {
        (Some(number), _) => json!(number),
        (_, Some(Ok(time))) => json!(time),
        _ => value.clone(),
    };
    fields
        .map(|(name, value)| (name.to_lowercase(), plain(value)))
        .collect()
}
