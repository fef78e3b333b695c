//! What is shipped beside the programs: the NATS configurations, the Kubernetes manifests, the systemd
//! unit, and help for editors.

mod editors;
mod kubelet;
mod kubernetes;
mod maintenance;
mod nats;

use std::process::Command;

use handoff_sim::{CLIENT_ID, CLIENT_SECRET, Sim};

use crate::support::World;

fn password(user: &str) -> String {
    format!("{user}Password1")
}

fn salesforce_variables(sim: &Sim) -> [(&'static str, String); 4] {
    [
        ("SF_LOGIN_URL", sim.login_url()),
        ("SF_PUBSUB_URL", sim.pubsub_url()),
        ("SF_CLIENT_ID", CLIENT_ID.to_owned()),
        ("SF_CLIENT_SECRET", CLIENT_SECRET.to_owned()),
    ]
}

fn handoff() -> Command {
    Command::new(World::program("handoff"))
}
