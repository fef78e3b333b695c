//! The handle that every call goes through.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use handoff_core::config::{Config, ConfigError, SalesforceAccess};
use handoff_core::lock;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::auth::{Login, Session};
use crate::clock::Clock;
use crate::pubsub::PubSub;
use crate::rest::Rest;
use crate::{Error, ErrorKind, http, ids};

/// How often to log in again while the credentials lead to the wrong org. That session is never
/// used, so it would otherwise never be refused and replaced.
const WRONG_ORG_RECHECK: Duration = Duration::from_secs(30);

/// One Salesforce org. Clones share its session, pin and caches.
#[derive(Clone)]
pub struct Org(Arc<Shared>);

struct Shared {
    pin: Mutex<Option<Pin>>,
    clients: Option<Clients>,
}

struct Clients {
    login: Login,
    pubsub: PubSub,
    rest: Rest,
    clock: Arc<Clock>,
}

/// The only org that calls may go to.
struct Pin {
    org_id: String,
    recheck_at: Instant,
}

impl Org {
    /// Checks the key and the certificates. Connects to nothing.
    pub fn new(access: SalesforceAccess) -> Result<Self, Error> {
        let client = http::client(&access)?;
        let clock = Arc::new(Clock::default());
        let clients = Clients {
            login: Login::new(client.clone(), &access, clock.clone())?,
            pubsub: PubSub::new(&access)?,
            rest: Rest::new(client, &access.api_version, clock.clone()),
            clock,
        };
        Ok(Self(Arc::new(Shared {
            pin: Mutex::default(),
            clients: Some(clients),
        })))
    }

    /// The org in the configuration file. Without a `salesforce` section, every call to the org
    /// fails with an error that says so.
    pub fn configured(config: &Config) -> Result<Self, ConfigError> {
        let Some(section) = &config.salesforce else {
            return Ok(Self(Arc::new(Shared {
                pin: Mutex::default(),
                clients: None,
            })));
        };
        let access = section.access(std::fs::read_to_string)?;
        Self::new(access).map_err(|error| section.error(&error).caused_by(error))
    }

    /// The 18-character id of the org that the credentials lead to, pinned or not.
    pub async fn org_id(&self) -> Result<String, Error> {
        Ok(self.clients()?.login.session().await?.org_id.clone())
    }

    /// The 18-character id of the user that Handoff logs in as.
    pub async fn user_id(&self) -> Result<String, Error> {
        Ok(self.session().await?.user_id.clone())
    }

    /// How far the org's clock is ahead of this machine's. It is known from the first login on.
    pub fn clock_ahead(&self) -> SignedDuration {
        self.clients()
            .map(|clients| clients.clock.ahead())
            .unwrap_or_default()
    }

    /// The time by the org's clock.
    pub fn now(&self) -> Timestamp {
        self.clients()
            .map_or_else(|_| Timestamp::now(), |clients| clients.clock.now())
    }

    /// From now on, a call that would reach any other org fails with [`ErrorKind::WrongOrg`] and is
    /// not sent.
    pub fn pin(&self, org_id: &str) {
        let org_id = ids::to_18(org_id).unwrap_or_else(|| org_id.to_owned());
        let mut pin = lock(&self.0.pin);
        if pin.as_ref().is_none_or(|pin| pin.org_id != org_id) {
            *pin = Some(Pin {
                org_id,
                recheck_at: Instant::now(),
            });
        }
    }

    /// The current session, unless it belongs to an org other than the pinned one.
    pub(crate) async fn session(&self) -> Result<Arc<Session>, Error> {
        let session = self.clients()?.login.session().await?;
        let mut pin = lock(&self.0.pin);
        let Some(pin) = pin.as_mut().filter(|pin| pin.org_id != session.org_id) else {
            return Ok(session);
        };
        if pin.recheck_at <= Instant::now() {
            pin.recheck_at = Instant::now() + WRONG_ORG_RECHECK;
            session.end();
        }
        let message = format!(
            "the credentials lead to org {}, but the journal belongs to org {}; correct them or, if the change is \
             meant (a refreshed sandbox), run `handoff org adopt`",
            session.org_id, pin.org_id
        );
        Err(Error::new(ErrorKind::WrongOrg, message))
    }

    /// Makes a call, and makes it once more with a new session if Salesforce refuses the first.
    pub(crate) async fn authorised<T, F>(
        &self,
        call: impl Fn(Arc<Session>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut is_first_try = true;
        loop {
            let session = self.session().await?;
            let outcome = call(session.clone()).await;
            let refused = outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::SessionEnded);
            if refused {
                session.end();
            }
            if !refused || !is_first_try {
                return outcome;
            }
            is_first_try = false;
        }
    }

    pub(crate) fn pubsub(&self) -> Result<&PubSub, Error> {
        Ok(&self.clients()?.pubsub)
    }

    pub(crate) fn rest(&self) -> Result<&Rest, Error> {
        Ok(&self.clients()?.rest)
    }

    fn clients(&self) -> Result<&Clients, Error> {
        let absent = || {
            Error::new(
                ErrorKind::Config,
                "this needs Salesforce; add a salesforce section to the file",
            )
        };
        self.0.clients.as_ref().ok_or_else(absent)
    }
}
