//! The manifests in k8s/, rendered by kustomize and run with the real programs. scripts/check-k8s shows them to a
//! real API server.

use std::collections::BTreeMap;

use handoff_sim::{Options, Sim};
use serde_json::{Value, json};

use super::kubelet::{Manifests, Pod, Variables};
use super::{password, salesforce_variables};
use crate::support::{Process, Receiver, eventually, has_program, http_client};

fn variables<const N: usize>(pairs: [(&str, String); N]) -> Variables {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Runs every pod of a folder until a change is delivered, and then takes away the target, the org and NATS. Gives
/// the pods' logs. `shares` says what shards these worker pods must come to own.
async fn delivers_and_outlives_outages(
    folder: &str,
    shares: &[(&str, &str)],
) -> BTreeMap<String, String> {
    let sim = Sim::start(Options::default()).unwrap();
    let mut receiver = Receiver::start().await;
    let secrets = BTreeMap::from([
        (
            "handoff-nats",
            variables(
                ["edge", "worker", "operator", "admin", "route"].map(|key| (key, password(key))),
            ),
        ),
        ("handoff-salesforce", variables(salesforce_variables(&sim))),
        (
            "handoff-targets",
            variables([
                ("ERP_URL", receiver.url()),
                ("ERP_TOKEN", "erp-token".to_owned()),
            ]),
        ),
    ]);
    let pods = Manifests::render(folder).await.pods(&secrets);
    let named = |role: &'static str| pods.iter().filter(move |pod| pod.container["name"] == role);
    let programs: Vec<&Pod> = named("edge").chain(named("worker")).collect();
    for pod in &programs {
        let limit = pod.container["resources"]["limits"]["memory"]
            .as_str()
            .unwrap();
        let mib = limit.strip_suffix("Gi").unwrap().parse::<u64>().unwrap() << 10;
        assert!(handoff_jq::MOST_MEMORY_MIB + 256 <= mib, "{}", pod.name);
    }
    assert!(named("edge").all(|edge| !edge.variables.contains_key("ERP_TOKEN")));
    let mut running: BTreeMap<&str, Process> =
        pods.iter().map(|pod| (&*pod.name, pod.start())).collect();
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        for pod in pods.iter().filter(|pod| pod.container.get(probe).is_some()) {
            eventually(&format!("{probe} of {}", pod.name), async || {
                pod.passes(probe).await
            })
            .await;
        }
    }

    // A ready worker may own nothing yet: one that started sooner has to hand shards over first.
    for (pod, shards) in shares {
        running[pod].owning(shards).await;
    }

    eventually("a subscription", async || sim.open_streams() == 1).await;
    let id = sim.create("Account", json!({"Name": "Acme"})).unwrap();
    assert_eq!(receiver.wait_for(1).await[0]["recordId"], id);
    assert_eq!(
        receiver.requests()[0].header("authorization"),
        Some("Bearer erp-token")
    );
    Process::run(
        &mut named("operator")
            .next()
            .unwrap()
            .exec(&["handoff", "check"]),
    )
    .await
    .success();

    // The console's log has its link, and its NATS user may do what the pages do.
    let link = running["handoff-console-0"].stdout();
    let (url, token) = link.trim().split_once("/sign-in?token=").unwrap();
    for path in [
        "/",
        "/cases",
        &format!("/records?q={id}"),
        "/routes/erp",
        "/sources/accounts",
    ] {
        eventually(path, async || {
            let response = http_client()
                .get(format!("{url}{path}"))
                .bearer_auth(token)
                .send()
                .await;
            response.unwrap().status() == 200
        })
        .await;
    }

    let pages = async |path: &str| {
        let pages = futures_util::future::join_all(
            programs.iter().map(|pod| pod.get("readinessProbe", path)),
        )
        .await;
        pages.into_iter().flatten().collect::<String>()
    };
    receiver.down().await;
    sim.update(&id, json!({"Name": "Acme Ltd"})).unwrap();
    eventually("the breaker to open", async || {
        running
            .values()
            .any(|pod| pod.log().contains("breaker open"))
    })
    .await;
    eventually("the backlog that KEDA reads", async || {
        let is_backlog = |line: &str| {
            line.starts_with(r#"handoff_backlog{route="erp",shard="#) && line.ends_with(" 1")
        };
        pages("/metrics").await.lines().any(is_backlog)
    })
    .await;
    drop(sim);
    eventually("the org's outage to show", async || {
        pages("/readyz").await.contains("source accounts")
    })
    .await;
    for server in named("nats") {
        running.get_mut(&*server.name).unwrap().kill();
    }
    for pod in &programs {
        eventually("readiness to fail", async || {
            !pod.passes("readinessProbe").await
        })
        .await;
        assert!(pod.passes("livenessProbe").await, "{}", pod.name);
    }

    let logs: BTreeMap<_, _> = running
        .iter()
        .map(|(name, process)| ((*name).to_owned(), process.log()))
        .collect();
    assert!(
        logs.values().all(|log| !log.contains("Violation")),
        "{logs:#?}"
    );
    logs
}

#[tokio::test]
async fn the_base_with_a_pinned_worker_runs() {
    if has_program("kubectl") {
        let shares = [
            ("handoff-worker-0-7-0", "8 of 32 shards: 0-7"),
            ("handoff-worker-0", "12 of 32"),
            ("handoff-worker-1", "12 of 32"),
        ];
        let logs = delivers_and_outlives_outages("k8s/overlays/pinned", &shares).await;
        assert!(logs.contains_key("nats-2"));
    }
}

#[tokio::test]
async fn the_single_node_overlay_runs() {
    if has_program("kubectl") {
        assert!(
            !delivers_and_outlives_outages("k8s/overlays/single-node", &[])
                .await
                .contains_key("nats-1")
        );
    }
}

#[tokio::test]
async fn keda_scales_the_workers_up_to_the_shard_count() {
    if has_program("kubectl") {
        let manifests = Manifests::render("k8s/overlays/keda").await;
        let scaler = &manifests.get("ScaledObject", "handoff-worker")["spec"];
        let workers = &manifests.get(
            "Deployment",
            scaler["scaleTargetRef"]["name"].as_str().unwrap(),
        )["spec"];
        assert_eq!(workers.get("replicas"), None);
        let file = manifests
            .0
            .iter()
            .find_map(|object| object["data"]["handoff.yaml"].as_str())
            .unwrap();
        assert_eq!(
            scaler["maxReplicaCount"],
            serde_saphyr::from_str::<Value>(file).unwrap()["journal"]["shards"]
        );
    }
}
