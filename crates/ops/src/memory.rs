//! `handoff memory`: looking at what a route remembers, and correcting it.

use std::collections::BTreeSet;

use handoff_core::Fields;
use handoff_core::config::{Config, Route};
use handoff_journal::{Journal, Memory};
use handoff_salesforce::ids;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{Error, ErrorKind, Result, route};

/// What one route remembers of one record.
#[derive(Debug, Serialize)]
pub struct Remembered {
    pub route: String,
    /// In a list, a name that is not like a Salesforce id is given as its hash.
    pub record: String,
    pub values: Fields,
    pub parent: Option<String>,
    /// Set while the record is deleted.
    pub expires: Option<Timestamp>,
}

/// The first of a route's records.
#[derive(Debug)]
pub struct Listing {
    pub records: Vec<Remembered>,
    pub has_more: bool,
}

/// The memory of one route that the file has and that has run.
pub struct RouteMemory<'a> {
    config: &'a Config,
    journal: &'a Journal,
    name: &'a str,
    route: &'a Route,
}

impl<'a> RouteMemory<'a> {
    pub async fn open(config: &'a Config, journal: &'a Journal, name: &'a str) -> Result<Self> {
        route::refuse_renaming(&route::find(journal, name).await?)?;
        let Some(route) = config.routes.get(name) else {
            return Err(Error::new(
                ErrorKind::UnknownRoute,
                format!("route {name} is not in the file"),
            ));
        };
        if route.remember.is_none() {
            return Err(Error::bad_request(format!(
                "route {name} has no remember section"
            )));
        }
        Ok(Self {
            config,
            journal,
            name,
            route,
        })
    }

    pub async fn list(&self, limit: usize) -> Result<Listing> {
        let store = self.journal.memory();
        let mut records = Vec::new();
        for record in store.stored_names(self.name).await? {
            let memory = store.get_stored(self.name, &record).await?;
            if let Some(memory) = memory.filter(|memory| !memory.values.is_empty()) {
                if records.len() == limit {
                    return Ok(Listing {
                        records,
                        has_more: true,
                    });
                }
                records.push(self.remembered(record, memory));
            }
        }
        Ok(Listing {
            records,
            has_more: false,
        })
    }

    /// It is an error if nothing is remembered.
    pub async fn show(&self, record: &str) -> Result<Remembered> {
        let record = self.record_name(record)?;
        let memory = self.journal.memory().get(self.name, &record).await?;
        if memory.values.is_empty() {
            return Err(Error::not_found(format!(
                "route {} remembers nothing of {record:?}",
                self.name
            )));
        }
        Ok(self.remembered(record, memory))
    }

    /// Each assignment is `name=text` or `name:=JSON`. Other values stay.
    pub async fn set(&self, record: &str, assignments: &[String]) -> Result<Remembered> {
        let record = self.record_name(record)?;
        let store = self.journal.memory();
        let known = store.get(self.name, &record).await?.values;
        let values = assignments
            .iter()
            .map(|assignment| self.parse(assignment, &known));
        let values = values.collect::<Result<Fields>>()?;
        let set = |mut memory: Memory| {
            memory.set(&values);
            memory
        };
        let memory = store.change(self.name, &record, set).await?;
        Ok(self.remembered(record, memory))
    }

    /// Gives what has been forgotten.
    pub async fn forget(&self, record: &str) -> Result<Remembered> {
        let before = self.show(record).await?;
        let forget = |mut memory: Memory| {
            memory.forget();
            memory
        };
        self.journal
            .memory()
            .change(self.name, &before.record, forget)
            .await?;
        Ok(before)
    }

    /// With a plain `=`, a value that is a number stays one.
    fn parse(&self, assignment: &str, known: &Fields) -> Result<(String, Value)> {
        let Some((name, text)) = assignment.split_once('=') else {
            return Err(Error::bad_request(
                "write a value as name=text or name:=JSON",
            ));
        };
        let (name, value) = match name.strip_suffix(':') {
            Some(name) => (name, text.parse().ok()),
            None if known.get(name).is_some_and(Value::is_number) => (
                name,
                Some(text.parse().map_or_else(|_| text.into(), Value::Number)),
            ),
            None => (name, Some(text.into())),
        };
        let settings = self.route.remember.iter();
        let names: BTreeSet<&str> = settings
            .flat_map(|it| it.values.keys().chain(it.seed.keys()))
            .map(String::as_str)
            .collect();
        if !names.contains(name) {
            let names = Vec::from_iter(names).join(", ");
            return Err(Error::bad_request(format!(
                "route {} remembers no {name:?}, only {names}",
                self.name
            )));
        }
        match value {
            None => Err(Error::bad_request(format!("{name}:= needs JSON"))),
            Some(value) if value.is_null() || value == "" => Err(Error::bad_request(format!(
                "{name} needs a value; to remove it, run `handoff memory forget`"
            ))),
            Some(value) => Ok((name.to_owned(), value)),
        }
    }

    /// Salesforce ids are stored with 18 characters. Other sources' names are stored as they are.
    fn record_name(&self, given: &str) -> Result<String> {
        let sources = Vec::from_iter(
            self.route
                .sources()
                .filter_map(|name| self.config.sources.get(name)),
        );
        let is_salesforce = sources.iter().all(|source| source.has_records());
        match ids::to_18(given.trim()) {
            Some(id) if sources.iter().any(|source| source.has_records()) => Ok(id),
            _ if is_salesforce => Err(Error::bad_request(format!(
                "{given:?} is not a record id of 15 or 18 characters"
            ))),
            _ => Ok(given.to_owned()),
        }
    }

    fn remembered(&self, record: String, memory: Memory) -> Remembered {
        Remembered {
            route: self.name.to_owned(),
            record,
            values: memory.values,
            parent: memory.parent,
            expires: memory.expires,
        }
    }
}
