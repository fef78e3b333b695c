//! Everything that changes something, for pages and the API alike.
//!
//! An action is first prepared, which fixes what it will touch and gives its preview. Confirming it
//! starts it, once, however often that is asked. It then runs in the background, and can be followed
//! by its id. The other files here each prepare the actions on one kind of thing.

pub mod cases;
pub mod routes;
pub mod sources;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use handoff_core::keys;
use handoff_core::text::printable;
use handoff_core::time::seconds_between;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, RwLock, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::App;
use crate::access::User;
use crate::error::{Error, Result};
use crate::filter::given;

const PREVIEW_LASTS_SECONDS: f64 = 1800.0;
/// So many previews are kept, and as many actions that have ended.
const MOST_KEPT: usize = 100;
const WIND_DOWN_WITHIN: Duration = Duration::from_secs(15);

type Work = Box<dyn FnOnce(Run) -> BoxFuture<'static, Result<Outcome>> + Send>;

/// An action that has not been given an id yet.
pub struct Prepared {
    preview: Preview,
    work: Work,
}

/// What an action would do.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub title: String,
    /// The page of what it acts on.
    pub page: String,
    pub effects: Vec<String>,
    pub warnings: Vec<String>,
    /// What the command's `--dry-run --json` gives.
    pub plan: serde_json::Value,
    #[serde(skip)]
    pub cases: Option<cases::Sample>,
    #[serde(skip)]
    pub reason: Reason,
    #[serde(skip)]
    pub has_nothing_to_do: bool,
}

/// Whether an action takes a reason for the audit trail.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reason {
    #[default]
    Unused,
    Optional,
    Required,
}

/// How far an action has got.
#[derive(Clone, Default, Serialize)]
pub struct Standing {
    pub state: Phase,
    /// Who confirmed it.
    pub who: Option<String>,
    pub progress: Option<Progress>,
    #[serde(flatten)]
    pub outcome: Option<Arc<Outcome>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Previewed,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Serialize)]
pub struct Progress {
    pub done: u64,
    pub total: Option<u64>,
    pub note: String,
}

/// What came of an action.
#[derive(Default, Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub ok: bool,
    pub message: String,
    /// What the command's `--json` gives.
    pub result: Option<Box<RawValue>>,
    #[serde(skip)]
    pub endings: Vec<cases::Ending>,
}

pub struct Action {
    pub id: String,
    pub created_at: Timestamp,
    pub preview: Preview,
    /// A digest of the request that made it, to tell a repeat from another use of its key.
    request: String,
    /// The reason that was given with that request.
    reason: Option<String>,
    /// Taken by the first confirmation.
    work: Mutex<Option<Work>>,
    standing: watch::Sender<Standing>,
}

/// What an action's work is given.
pub struct Run {
    app: Arc<App>,
    action: Arc<Action>,
    who: String,
    why: Option<String>,
}

/// How somebody asks for an action.
pub struct Asking<'a> {
    pub user: &'a User,
    /// Only prepare it.
    pub dry_run: bool,
    pub reason: &'a str,
    /// Requests with the same key are one action. Empty text is no key.
    pub key: &'a str,
    /// The request as text.
    pub request: String,
}

pub struct Actions {
    /// The oldest first.
    all: Mutex<Vec<Arc<Action>>>,
    stop: CancellationToken,
    /// Work that must clean up holds this for reading. The program waits for it before it exits.
    delays_exit: RwLock<()>,
}

impl Prepared {
    fn new<F>(preview: Preview, work: impl FnOnce(Run) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        Self {
            preview,
            work: Box::new(|run| Box::pin(work(run))),
        }
    }
}

impl Outcome {
    fn new(ok: bool, message: impl Into<String>, result: &impl Serialize) -> Result<Self> {
        Ok(Self {
            ok,
            message: message.into(),
            result: Some(serde_json::value::to_raw_value(result).map_err(Error::internal)?),
            endings: Vec::new(),
        })
    }
}

impl Run {
    fn report(&self, done: u64, total: Option<u64>, note: String) {
        let progress = Some(Progress { done, total, note });
        self.action
            .standing
            .send_modify(|standing| standing.progress = progress);
    }
}

impl Actions {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            all: Mutex::default(),
            stop,
            delays_exit: RwLock::default(),
        }
    }

    pub async fn get(&self, id: &str) -> Result<Arc<Action>> {
        let found = self
            .all
            .lock()
            .await
            .iter()
            .find(|action| action.id == id)
            .cloned();
        found.ok_or_else(|| {
            Error::not_found("this action is no longer known; the console may have been restarted")
        })
    }

    /// Those that have been confirmed, the newest first.
    pub async fn started(&self) -> Vec<Arc<Action>> {
        let all = self.all.lock().await;
        let started = all
            .iter()
            .rev()
            .filter(|it| it.standing().state != Phase::Previewed);
        started.cloned().collect()
    }

    /// Keeps the action, unless one with its id came first.
    async fn add(&self, action: Action) -> Arc<Action> {
        let mut all = self.all.lock().await;
        if let Some(first) = all.iter().find(|it| it.id == action.id) {
            return first.clone();
        }
        for phases in [&[Phase::Previewed][..], &[Phase::Succeeded, Phase::Failed]] {
            let is_such = |it: &Arc<Action>| phases.contains(&it.standing().state);
            if all.iter().filter(|it| is_such(it)).count() >= MOST_KEPT
                && let Some(oldest) = all.iter().position(is_such)
            {
                all.remove(oldest);
            }
        }
        let action = Arc::new(action);
        all.push(action.clone());
        action
    }

    pub async fn wind_down(&self) {
        drop(timeout(WIND_DOWN_WITHIN, self.delays_exit.write()).await);
    }
}

/// Prepares an action and, unless it is a dry run, confirms it.
pub async fn ask(
    app: &Arc<App>,
    asking: Asking<'_>,
    prepare: BoxFuture<'_, Result<Prepared>>,
) -> Result<Arc<Action>> {
    let id = given(asking.key).map_or_else(keys::random_id, |key| keys::digest([key.as_str()]));
    let request = keys::digest([asking.request.as_str()]);
    let action = match prepare.await {
        Ok(Prepared { preview, work }) => {
            let action = Action {
                id,
                created_at: Timestamp::now(),
                preview,
                request: request.clone(),
                reason: given(asking.reason),
                work: Mutex::new(Some(work)),
                standing: watch::Sender::default(),
            };
            // A request that is refused must not use up its key.
            if !asking.dry_run {
                action.check_reason(action.reason.as_ref())?;
            }
            app.actions.add(action).await
        }
        // A repeat may fail just because the first request has had its effect.
        Err(error) => app.actions.get(&id).await.map_err(|_| error)?,
    };
    if action.request != request {
        return Err(Error::conflict(
            "this form or key has been used for another request; start again",
        ));
    }
    if !asking.dry_run {
        action.confirm(app, asking.user, asking.reason).await?;
    }
    Ok(action)
}

impl Action {
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// Starts the action, unless it has been started.
    pub async fn confirm(
        self: &Arc<Self>,
        app: &Arc<App>,
        user: &User,
        reason: &str,
    ) -> Result<()> {
        let mut unstarted = self.work.lock().await;
        let why = given(reason).or(self.reason.clone());
        if unstarted.is_some() {
            self.check_reason(why.as_ref())?;
            if seconds_between(self.created_at, Timestamp::now()) > PREVIEW_LASTS_SECONDS {
                return Err(Error::conflict(
                    "this preview is over half an hour old; make a new one",
                ));
            }
        }
        let Some(work) = unstarted.take() else {
            return Ok(());
        };
        tracing::info!("{}: {}", user.name, printable(&self.preview.title, 200));
        self.standing.send_modify(|standing| {
            standing.state = Phase::Running;
            standing.who = Some(user.name.clone());
        });
        let run = Run {
            app: app.clone(),
            action: self.clone(),
            who: user.name.clone(),
            why,
        };
        tokio::spawn(self.clone().finish(app.clone(), work(run)));
        Ok(())
    }

    fn check_reason(&self, why: Option<&String>) -> Result<()> {
        if self.preview.reason == Reason::Required && why.is_none() {
            return Err(Error::bad_request(
                "this needs a reason, for the audit trail",
            ));
        }
        Ok(())
    }

    async fn finish(self: Arc<Self>, app: Arc<App>, work: BoxFuture<'static, Result<Outcome>>) {
        let outcome = work.await.unwrap_or_else(|error| Outcome {
            message: crate::words::sentence(&error.message),
            ..Outcome::default()
        });
        // Whoever sees that it has ended must also see its effect.
        app.monitor.catch_up().await;
        self.standing.send_modify(|standing| {
            standing.state = if outcome.ok {
                Phase::Succeeded
            } else {
                Phase::Failed
            };
            standing.outcome = Some(Arc::new(outcome));
        });
    }

    /// The action's phase once it has ended, or after `patience`.
    pub async fn wait(&self, patience: Duration) -> Phase {
        let mut standing = self.standing.subscribe();
        drop(timeout(patience, standing.wait_for(|it| it.outcome.is_some())).await);
        self.standing().state
    }
}
