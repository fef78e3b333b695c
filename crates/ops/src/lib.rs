//! What the operator's commands do, one module for each. Everything here returns data and knows
//! nothing of terminals, so that any front end can call it.

pub mod asyncapi;
pub mod check;
pub mod erase;
mod error;
pub mod events;
pub mod hospital;
pub mod memory;
pub mod org;
pub mod reconcile;
pub mod record;
pub mod replay;
pub mod route;
pub mod status;
pub mod stores;
pub mod transform;
pub mod verify;

pub use error::{Error, ErrorKind, Result};

/// Stops compiling if one of these can no longer be awaited in a spawned task, as a server needs.
#[cfg(test)]
#[expect(dead_code, reason = "it only has to compile")]
fn futures_are_send(
    config: &handoff_core::config::Config,
    journal: &handoff_journal::Journal,
    command: hospital::Command,
    query: &events::Query,
    replay: &replay::Replay,
    request: &reconcile::Request,
) {
    fn is_send(_: impl Send) {}
    is_send(status::Watcher::new(config, journal).read());
    is_send(events::show(config, journal, query, drop));
    is_send(hospital::select(
        journal,
        hospital::Selection::Ids([].into()),
    ));
    let index = hospital::CaseIndex::new(journal);
    is_send(index.keep_current());
    is_send(index.select(hospital::Selection::Ids([].into())));
    is_send(hospital::carry_out(config, journal, command, drop));
    is_send(replay.carry_out(async {}));
    is_send(reconcile::plan(
        config,
        journal,
        None,
        reconcile::Records::All,
        None,
    ));
    is_send(request.follow(journal, |_, _| {}));
    let shared = std::sync::Arc::new(config.clone());
    is_send(verify::run(&shared, journal, "", verify::Mode::Fix, |_| {}));
}
