//! The seconds that operators' commands take, among some records and among ten times as many.

use serde_json::{Map, Value, json};

use crate::hospital::measured;
use crate::rig;
use crate::speed::{self, HTTP};
use crate::support::{Reply, World};

/// Those that act on all of a mirror's records.
pub async fn on_a_mirror(usual: usize) -> Value {
    let mut results = Map::new();
    for records in [usual, usual * 10] {
        let (_, world, _postgres) = speed::mirrored(64, records, 0).await;
        world.sim.set_api_usage(0, 10_000_000);
        let _programs = (world.edge(), world.worker());
        let lines = [
            "verify r0",
            "check",
            "replay --route r0 --all --yes",
            "reconcile --all --yes",
        ];
        results.insert(records.to_string(), seconds(&world, &lines).await);
    }
    results.into()
}

/// Each hospital command, on one case and on a fifth of them, and a rename with all of them open.
pub async fn on_cases(usual: usize) -> Value {
    let mut results = Map::new();
    for cases in [usual, usual * 10] {
        let world = speed::backlog(1, 1, &format!("{HTTP}, window: 16"), cases).await;
        world.sim.set_api_usage(0, 10_000_000);
        world.receiver.respond(|request| {
            let number = request.json["fields"]["NumberOfEmployees"]
                .as_u64()
                .unwrap();
            Reply::status(422)
                .body(["alpha", "beta", "gamma", "delta", "omega"][number as usize % 5])
        });
        let _worker = world.worker();
        let bucket = rig::stream(&world, "KV_crm-cases").await;
        let opened = async || bucket.get_info().await.unwrap().state.messages as usize;
        let opened = rig::rate(cases, opened).await.round();
        let mut taken = seconds(&world, &["route rename r0 r1"]).await;
        measured(&world, "route rename r1 r0").await;

        speed::counting(&world, |_| Some(Reply::ok()));
        let listed = world
            .handoff(&["hospital", "list", "--json", "--error", "omega"])
            .await
            .json();
        let id = &listed[0]["id"];
        let lines = [
            &format!("hospital show {id}"),
            &format!("hospital repair {id} --set Name=Mended --yes"),
            "hospital refetch --all --yes --error alpha",
            "hospital collapse --all --yes --error beta",
            "hospital skip --all --yes --error gamma",
            "hospital discard --all --reason bench --yes --error delta",
        ];
        let more = seconds(&world, &lines).await;
        taken
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        taken["cases_opened_a_second"] = json!(opened);
        results.insert(cases.to_string(), taken);
    }
    results.into()
}

/// By each command's verb.
async fn seconds(world: &World, lines: &[&str]) -> Value {
    let mut taken = json!({});
    for line in lines {
        let verb = line
            .split(' ')
            .find(|word| !matches!(*word, "hospital" | "route"));
        taken[verb.unwrap()] = measured(world, line).await["seconds"].take();
    }
    taken
}
