//! `handoff check`: would this configuration run?

use std::fmt::Display;

use handoff_core::config::{ApiName, Config, Key, Payload, Source};
use handoff_journal::{Connection, Journal};
use handoff_salesforce::{ErrorKind, FieldSet, Org};
use serde::Serialize;

use crate::{Error, Result};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub ok: bool,
    /// What was found or, for a failure, what to do.
    pub detail: String,
}

impl Finding {
    pub fn new(check: impl Into<String>, result: Result<String, impl Display>) -> Self {
        Self { check: check.into(), ok: result.is_ok(), detail: result.unwrap_or_else(|error| error.to_string()) }
    }
}

/// The login, and then each source. With a journal, the org must be the one that it belongs to.
pub async fn salesforce(config: &Config, journal: Option<&Journal>) -> Vec<Finding> {
    if config.salesforce.is_none() {
        return Vec::new();
    }
    let login = async {
        let org = crate::org(config)?;
        let id = org.org_id().await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => Error::Failed(format!("{error}; check login_url, and any proxy or firewall")),
            _ => error.into(),
        })?;
        if let Some(journal) = journal
            && let Some(pinned) = journal.pinned_org().await?.filter(|pinned| *pinned != id)
        {
            let advice = "correct the credentials or, for a refreshed sandbox, run `handoff org adopt`";
            return Err(Error::Failed(format!("this is org {id}, but the journal belongs to {pinned}; {advice}")));
        }
        Ok((org, id))
    };
    let (org, id) = match login.await {
        Ok(login) => login,
        Err(error) => return vec![Finding::new("login", Err(error))],
    };
    let mut findings = vec![Finding::new("login", Ok::<_, Error>(format!("org {id}")))];
    for (name, settings) in config.sources.iter().filter(|(_, source)| source.reads_salesforce()) {
        findings.push(Finding::new(format!("source {name}"), source(&org, settings).await));
    }
    findings
}

async fn source(org: &Org, source: &Source) -> Result<String> {
    if let Some(topic) = source.topic()
        && !org.topic(topic.as_str()).await?.can_subscribe
    {
        return Err(Error::Failed(format!("the user may not subscribe to {topic}; grant it View All on the object")));
    }
    let listed = match &source.payload {
        Payload::Only(fields) => &fields[..],
        Payload::Full | Payload::Ids => &[],
    };
    // A misspelt exclusion would let the very field through that it was meant to stop.
    let mut unknown: Vec<&ApiName> = source.exclude.iter().chain(listed).collect();
    let objects = source.objects();
    for object in &objects {
        let describe = org.describe(object).await?;
        unknown.retain(|name| {
            let named = FieldSet::new([&***name]);
            !describe.fields.iter().any(|field| named.contains(&field.name))
        });
    }
    if let Some(name) = unknown.first().filter(|_| !objects.is_empty()) {
        let objects = objects.join(" or ");
        return Err(Error::Failed(format!("{objects} has no field {name} that the user can read; check its spelling")));
    }
    if let Key::Parents(parents) = &source.key {
        for (object, field) in parents {
            if org.describe(object).await?.field(field).is_none() {
                return Err(Error::Failed(format!(
                    "{object} has no field {field} that the user can read; correct key"
                )));
            }
        }
    }
    Ok(source
        .topic()
        .map_or_else(|| format!("may read {}", objects.join(", ")), |topic| format!("may subscribe to {topic}")))
}

/// The journal, if there is one yet, and what is to be said of the server's storage.
pub async fn storage(connection: &Connection, config: &Config) -> (Option<Journal>, Finding) {
    let journal = Journal::attach(connection, config).await;
    let detail = async {
        let journal = match &journal {
            Ok(journal) => journal,
            Err(handoff_journal::Error::Missing(_)) => {
                connection.try_storage(config).await?;
                return Ok("there is room for the journal, which the first run makes".to_owned());
            }
            Err(error) => return Err(Error::Failed(error.to_string())),
        };
        journal.check_shards(config)?;
        let usage = journal.usage().await?;
        let state = format!("the journal has {} shards and is {:.0}% full", journal.shards(), usage.fill() * 100.0);
        if usage.fill() > 0.95 {
            return Err(Error::Failed(format!("{state}; let the routes catch up, or raise journal.max_bytes")));
        }
        Ok(state)
    };
    let finding = Finding::new("storage", detail.await);
    (journal.ok(), finding)
}
