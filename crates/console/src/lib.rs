//! `handoff console`: pages for people, and the same as JSON under `/api/v1`.
//!
//! A request passes `guard` and `access`, and then reaches a handler in `pages` or `api`. Both read
//! what `monitor` keeps current, and both change things only through `actions`. What an action does
//! is in `handoff_ops`.

mod access;
mod actions;
mod advice;
mod api;
mod error;
mod export;
mod filter;
mod guard;
mod history;
mod monitor;
mod names;
mod pages;
mod searches;
mod source;
mod words;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};
use handoff_core::config::Config;
use handoff_journal::Journal;
use handoff_ops::status::Status;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use access::Access;

/// A repair's form carries every field of its event.
const LARGEST_REQUEST: usize = 16 << 20;

/// What every handler shares.
struct App {
    config: Arc<Config>,
    access: Access,
    monitor: monitor::Monitor,
    actions: actions::Actions,
    searches: searches::Searches,
    names: names::Names,
}

/// What the console needs of the program that runs it.
pub trait Host {
    /// Connects to NATS anew, or says why it cannot. The console asks again after every outage.
    fn journal(&self) -> impl Future<Output = Result<Journal, String>>;

    /// Adds to a status what NATS cannot tell.
    fn complete(&self, status: &mut Status);
}

/// Serves until `stop` is cancelled, whether or not NATS is there.
pub async fn serve(
    listener: TcpListener,
    config: Arc<Config>,
    access: Access,
    host: impl Host,
    stop: CancellationToken,
) -> std::io::Result<()> {
    let app = Arc::new(App {
        config,
        access,
        monitor: monitor::Monitor::default(),
        actions: actions::Actions::new(stop.clone()),
        searches: searches::Searches::default(),
        names: names::Names::default(),
    });
    let routes = Router::new()
        .nest("/api/v1", api::routes(&app))
        .merge(pages::routes(&app))
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .layer(middleware::from_fn_with_state(app.clone(), guard::guard))
        .with_state(app.clone());
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        () = Box::pin(app.monitor.run(&app.config, &host)) => {}
        () = stop.cancelled() => {}
    }
    app.actions.wind_down().await;
    Ok(())
}
