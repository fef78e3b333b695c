//! `handoff check`: would this configuration run?

use std::fmt::Display;
use std::sync::Arc;

use handoff_core::config::{Config, SalesforceAccess};
use handoff_core::failure::Failure;
use handoff_core::text::count;
use handoff_edge::Edge;
use handoff_http::{Notifier, proxy_for};
use handoff_journal::{Connection, History, Journal};
use handoff_salesforce::Org;
use handoff_worker::Worker;
use serde::Serialize;

use crate::{Error, Result};

/// A journal that is fuller than this fails the check.
const NEARLY_FULL: f64 = 0.95;

/// The result of one check.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// What was checked, such as `login` or `route erp`.
    pub check: String,
    pub ok: bool,
    /// What was found or, for a failure, what to do.
    pub detail: String,
}

/// The results of all the checks.
#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What cannot be tried without sending something, such as `route erp`.
    pub untried: Vec<String>,
}

/// What the caller found when it looked for NATS.
pub enum Nats {
    Connected(Connection),
    Unreachable(handoff_journal::Error),
    /// The file names no server, and `handoff run` has not started its own. The caller has checked
    /// whether it could.
    NotStarted(Vec<Finding>),
}

/// A configuration that an edge and a worker both accept, ready to be tried against the systems
/// that it names.
pub struct Checker {
    config: Arc<Config>,
    edge: Edge,
    worker: Worker,
    notifier: Option<Notifier>,
}

impl Finding {
    pub fn new(check: impl Into<String>, result: Result<String, impl Display>) -> Self {
        Self {
            check: check.into(),
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
        }
    }
}

impl Report {
    /// How many checks failed.
    pub fn failures(&self) -> usize {
        self.findings.iter().filter(|finding| !finding.ok).count()
    }

    fn add(&mut self, check: &str, result: Result<String, impl Display>) {
        self.findings.push(Finding::new(check, result));
    }

    /// Adds what a source or a target says of itself.
    fn add_trial(&mut self, check: &str, result: Result<String, Failure>) {
        self.add(check, result.map_err(|failure| failure.error));
    }
}

impl Checker {
    /// Resolves every variable and compiles every expression. Connects to nothing.
    pub fn new(config: Arc<Config>) -> Result<Self> {
        let edge = Edge::new(config.clone())?;
        let worker = Worker::new(&config, None)?;
        let notifier = config
            .notify
            .as_ref()
            .map(|it| Notifier::new(it, &config))
            .transpose()?;
        if let Some(url) = &config.nats.url {
            url.resolve()?;
        }
        Ok(Self {
            config,
            edge,
            worker,
            notifier,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Tries NATS, the login, each source and each target. Nothing is delivered.
    pub async fn run(&self, nats: Nats) -> Report {
        let config = self.config();
        let mut report = Report::default();
        let sources = count(config.sources.len(), "source");
        let routes = count(config.routes.len(), "route");
        report.add("file", Ok::<_, Error>(format!("{sources}, {routes}")));

        let mut connection = None;
        let mut journal = None;
        match nats {
            Nats::NotStarted(findings) => report.findings.extend(findings),
            Nats::Unreachable(error) => report.add("nats", Err(error)),
            Nats::Connected(connected) => {
                let version = format!("server {}", connected.server_version());
                report.add("nats", Ok::<_, Error>(version));
                journal = storage(config, &connected, &mut report).await;
                connection = Some(connected);
            }
        }

        // Both log in. Together, an org that does not answer costs one timeout and not two.
        let (login, sources) = tokio::join!(
            login(config, journal.as_ref()),
            self.edge.check_sources(connection.as_ref())
        );
        let is_logged_in = login.is_ok();
        if let Some(login) = login.transpose() {
            report.add("login", login);
        }
        for (name, result) in sources {
            report.add_trial(&format!("source {name}"), result);
        }

        if is_logged_in {
            for (name, result) in self.worker.check_fields().await {
                report.add_trial(&format!("route {name}, fields"), result);
            }
        }
        for (name, result) in self.worker.check_targets().await {
            let check = format!("route {name}");
            match result {
                Some(result) => report.add_trial(&check, result),
                None => report.untried.push(check),
            }
        }
        for (name, result) in self.worker.check_lookups().await {
            report.add_trial(&format!("lookup {name}"), result);
        }
        if let Some(notifier) = &self.notifier {
            report.add_trial("notify", notifier.check().await);
        }
        report
    }
}

/// Logs in, if the file has an org. It must be the one that the journal belongs to.
async fn login(config: &Config, journal: Option<&Journal>) -> Result<Option<String>> {
    let Some(settings) = &config.salesforce else {
        return Ok(None);
    };
    let proxies = proxies(&settings.access(std::fs::read_to_string)?);
    let id = match Org::configured(config)?.org_id().await {
        Err(error) if error.kind() == handoff_salesforce::ErrorKind::Unavailable => {
            let advice = "check login_url, and any proxy or firewall";
            return Err(Error::from(error).explain(|cause| format!("{cause}{proxies}; {advice}")));
        }
        id => id?,
    };
    if let Some(journal) = journal
        && let Some(pinned) = journal.sources().pinned_org().await?
        && pinned != id
    {
        return Err(Error::conflict(format!(
            "this is org {id}, but the journal belongs to {pinned}; \
             correct the credentials or, for a refreshed sandbox, run `handoff org adopt`"
        )));
    }
    Ok(Some(format!("org {id}{proxies}")))
}

/// Says which of the org's servers are reached through a proxy, as the end of a sentence.
fn proxies(access: &SalesforceAccess) -> String {
    let servers = [("REST", &access.login_url), ("Pub/Sub", &access.pubsub_url)];
    let said = |(api, url)| {
        Some(format!(
            "; {api} goes through the proxy {}",
            proxy_for(url)?
        ))
    };
    servers.into_iter().filter_map(said).collect()
}

/// Checks the server's storage, and returns the journal if there is one yet.
async fn storage(config: &Config, connection: &Connection, report: &mut Report) -> Option<Journal> {
    let gone = Journal::refuse_gone(connection, config, History::Unknown).await;
    let attached = gone.and(Journal::attach(connection, config).await);
    let is_new = matches!(attached, Err(handoff_journal::Error::Missing(_)));
    if (is_new || attached.is_ok())
        && let Err(error) = connection.check_account(config, !is_new).await
    {
        report.add("limits", Err(error));
    }
    match attached {
        Ok(journal) => {
            report.add("storage", journal_state(config, &journal).await);
            return Some(journal);
        }
        Err(handoff_journal::Error::Missing(_)) => {
            let room = connection.try_storage(config).await;
            let detail = "there is room for the journal, which the first run makes";
            report.add("storage", room.map(|_| detail.to_owned()));
        }
        Err(error) => report.add("storage", Err(error)),
    }
    None
}

async fn journal_state(config: &Config, journal: &Journal) -> Result<String> {
    journal.check_shards(config)?;
    journal.try_write().await?;
    let fill = journal.events().usage().await?.fill();
    let state = format!(
        "the journal has {} shards and is {:.0}% full",
        journal.shards(),
        fill * 100.0
    );
    if fill > NEARLY_FULL {
        return Err(Error::conflict(format!(
            "{state}; let the routes catch up, or raise journal.max_bytes"
        )));
    }
    Ok(state)
}
