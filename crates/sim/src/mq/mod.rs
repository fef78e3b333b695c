//! Anypoint MQ: queues, both kinds of login, and the broker calls that a consumer makes.

mod api;
mod control;
mod login;
mod queue;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use login::{CLIENT_APP, CONNECTED_APP};
pub use queue::{Counts, Message, QueueSettings};

use crate::{Error, Result};
use login::Logins;
use queue::Queue;

/// The id of the one organization.
pub const ORGANIZATION: &str = "sim-organization";
/// The id of the one environment.
pub const ENVIRONMENT: &str = "sim-environment";

/// A handle on the service. Clones share it.
#[derive(Clone)]
pub struct Mq {
    /// The server's URL, without a path.
    origin: String,
    state: Arc<Mutex<State>>,
    written: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    queues: BTreeMap<String, Queue>,
    logins: Logins,
    faults: Faults,
    calls: Calls,
}

/// The faults that are switched on, and the choices where the real service's behaviour is not known.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    /// Broker calls get 503, and so do the polls that are waiting.
    pub outage: bool,
    /// Only acks get 503.
    pub ack_outage: bool,
    /// Broker calls get 429.
    pub over_quota: bool,
    /// The apps lack `subscribe:destinations`, so broker calls get 403.
    pub no_scope: bool,
    /// The most messages in one reply. At 0, every poll gets 204 at once.
    pub messages_per_reply: Option<usize>,
    /// A batch of acks is answered with a single result, as in the specification.
    pub one_result_per_batch: bool,
    /// A lock that has run out fails its whole batch with 400, and not only its own result.
    pub expired_lock_fails_batch: bool,
    /// A batch may hold more than 10 acks.
    pub long_batches: bool,
}

/// How many calls have come, refused ones included. The real service bills each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Calls {
    pub logins: u64,
    pub receives: u64,
    pub acks: u64,
    pub nacks: u64,
}

/// A refused call's status and message.
type Refusal = (StatusCode, &'static str);

impl Mq {
    pub(crate) fn new(origin: String) -> Self {
        Self {
            origin,
            state: Arc::default(),
            written: watch::Sender::new(()),
        }
    }

    pub(crate) fn routes(&self) -> Router {
        let routes = api::routes().merge(login::routes());
        routes.merge(control::routes()).with_state(self.clone())
    }

    /// The broker API's base.
    pub fn url(&self) -> String {
        format!("{}/api/v1", self.origin)
    }

    /// Where the connected app logs in.
    pub fn token_url(&self) -> String {
        format!("{}{}", self.origin, login::TOKEN_PATH)
    }

    /// Makes an empty queue, in place of any of that name.
    pub fn create_queue(&self, name: &str, settings: QueueSettings) {
        self.write(|state| state.queues.insert(name.to_owned(), Queue::new(settings)));
    }

    pub fn publish(&self, queue: &str, message: Message) -> Result<()> {
        self.write(|state| state.queue(queue)?.publish(message))
    }

    pub fn counts(&self, queue: &str) -> Result<Counts> {
        Ok(self.lock().queue(queue)?.counts())
    }

    pub fn calls(&self) -> Calls {
        self.lock().calls
    }

    /// Reads or changes the faults: `mq.faults(|f| f.outage = true)`.
    pub fn faults<T>(&self, change: impl FnOnce(&mut Faults) -> T) -> T {
        self.write(|state| change(&mut state.faults))
    }

    /// New calls need a new login.
    pub fn revoke_tokens(&self) {
        self.lock().logins.revoke();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state and wakes the polls.
    fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.written.send_replace(());
        result
    }
}

impl State {
    fn queue(&mut self, name: &str) -> Result<&mut Queue> {
        let queue = self.queues.get_mut(name);
        queue.ok_or_else(|| Error::not_found(name))
    }
}
