//! Which sources a reconcile covers, and how many records and API calls it takes.

use std::collections::BTreeSet;

use handoff_core::config::{Config, Payload, Source};
use handoff_core::keys;
use handoff_core::position::{Position, Reason, Run, Scope};
use handoff_journal::{Journal, RouteRecord};
use handoff_salesforce::{FieldSet, Org, Selection, ids};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Error, Result, route};

/// The source's position carries the ids in every batch until the run is over.
const MOST_IDS: usize = 1000;
/// The last page, the describe and the deletes take a call each.
const EXTRA_CALLS_PER_OBJECT: u64 = 3;

/// The records to read again.
pub enum Records {
    /// Those that were changed or deleted since then.
    Since(Timestamp),
    All,
    Ids(Vec<String>),
}

/// A reconcile that has been estimated, but not yet asked for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub sources: Vec<Request>,
    /// Of the org's daily calls, if it says.
    pub api_calls_left: Option<u64>,
}

/// One source's part of a [`Plan`].
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub source: String,
    pub objects: Vec<String>,
    pub records: u64,
    pub api_calls: u64,
    #[serde(skip)]
    pub(super) run: Run,
}

/// Estimates a reconcile of one source, or of every source of records. With `route`, only that
/// route gets the rows.
pub async fn plan(
    config: &Config,
    journal: &Journal,
    source: Option<&str>,
    records: Records,
    route: Option<&str>,
) -> Result<Plan> {
    let routes = match route {
        Some(name) => vec![route::find(journal, name).await?],
        None => route::list(journal).await?,
    };
    let sources = choose_sources(config, source, route.and(routes.first()))?;
    let org = Org::configured(config)?;
    let mut run = records.into_run()?;
    run.only = route.map(str::to_owned);
    if let Some(pinned) = journal.sources().pinned_org().await? {
        org.pin(&pinned);
    }

    let mut requests = Vec::new();
    let mut matched_ids = BTreeSet::new();
    for (name, source) in sources {
        let mut request = Request {
            source: name.to_owned(),
            objects: objects(journal, name, source).await?,
            records: 0,
            api_calls: 0,
            run: Run {
                id: keys::random_id(),
                ..run.clone()
            },
        };
        request.estimate(&org, source, &mut matched_ids).await?;
        if source.payload != Payload::Full {
            // Each route reads each record again, at best one from every shard in a call.
            let readers = routes.iter().filter(|route| reads(route, name)).count() as u64;
            request.api_calls += readers * request.records.div_ceil(journal.shards().into());
        }
        requests.push(request);
    }
    if let Scope::Ids(ids) = &run.scope {
        if let Some(stray) = ids.iter().find(|id| !matched_ids.contains(*id)) {
            return Err(Error::bad_request(format!(
                "{stray} is not an id of any object that would be reconciled"
            )));
        }
        requests.retain(|request| request.records > 0);
    }
    let api_calls_left = org
        .api_usage()
        .map(|(used, allowed)| allowed.saturating_sub(used));
    Ok(Plan {
        sources: requests,
        api_calls_left,
    })
}

/// The enabled sources of records, narrowed to the one that is `wanted` and to those of `reader`.
fn choose_sources<'a>(
    config: &'a Config,
    wanted: Option<&str>,
    reader: Option<&RouteRecord>,
) -> Result<Vec<(&'a str, &'a Source)>> {
    let mut candidates = Vec::new();
    let mut chosen = Vec::new();
    for (name, source) in config.enabled_sources() {
        let name: &str = name;
        if !source.has_records() || reader.is_some_and(|route| !reads(route, name)) {
            continue;
        }
        candidates.push(name);
        if wanted.is_none_or(|wanted| wanted == name) {
            chosen.push((name, &source.value));
        }
    }
    if chosen.is_empty() {
        let condition = reader.map(|route| format!(" that route {} reads", route.name));
        return Err(Error::bad_request(format!(
            "name an enabled source of records{}; there are: {}",
            condition.unwrap_or_default(),
            candidates.join(", ")
        )));
    }
    Ok(chosen)
}

fn reads(route: &RouteRecord, source: &str) -> bool {
    route.sources.iter().any(|name| name == source)
}

/// The objects that a source carries, as the file says or as the edge has seen.
async fn objects(journal: &Journal, name: &str, source: &Source) -> Result<Vec<String>> {
    let objects = match journal.sources().position::<Position>(name).await? {
        Some((position, _)) => position.objects(source),
        None => source.objects(),
    };
    if objects.is_empty() {
        return Err(Error::bad_request(format!(
            "list what source {name} carries: objects: [Account, Contact]"
        )));
    }
    Ok(objects)
}

impl Records {
    fn into_run(self) -> Result<Run> {
        let now = Timestamp::now();
        match self {
            Self::Since(time) if time > now => Err(Error::bad_request(format!(
                "--since {time} is in the future"
            ))),
            Self::Since(time) => Ok(Run::since(Reason::Operator, time)),
            Self::All => Ok(Run::all(Reason::Operator, now)),
            Self::Ids(ids) => Ok(Run::new(
                Reason::Operator,
                Scope::Ids(long_ids(&ids)?),
                None,
            )),
        }
    }
}

/// The ids with 18 characters, sorted and without repeats.
fn long_ids(given: &[String]) -> Result<Vec<String>> {
    if given.len() > MOST_IDS {
        return Err(Error::bad_request(format!(
            "--ids takes at most {MOST_IDS}; for more, use --since or --all"
        )));
    }
    let mut long = BTreeSet::new();
    for id in given {
        let invalid =
            || Error::bad_request(format!("{id:?} is not a record id of 15 or 18 characters"));
        long.insert(ids::to_18(id).ok_or_else(invalid)?);
    }
    Ok(Vec::from_iter(long))
}

impl Plan {
    /// Stores the requests in NATS. The active edge carries them out, whether or not anyone waits.
    pub async fn submit(&self, journal: &Journal) -> Result<()> {
        for Request { source, run, .. } in &self.sources {
            journal.sources().request_reconcile(source, run).await?;
        }
        Ok(())
    }
}

impl Request {
    /// Counts the records and the calls. Of the ids that were asked for, those that belong to this
    /// source's objects are added to `matched_ids`.
    async fn estimate(
        &mut self,
        org: &Org,
        source: &Source,
        matched_ids: &mut BTreeSet<String>,
    ) -> Result<()> {
        let selection = Selection {
            exclude: FieldSet::excluded_by(source),
            only: None,
        };
        for object in &self.objects {
            let describe = org.describe(object).await?;
            let records = match &self.run.scope {
                Scope::Changed(since) => org.count(object, *since).await?,
                Scope::Ids(ids) => {
                    let own = ids.iter().filter(|id| describe.owns(id));
                    matched_ids.extend(own.clone().cloned());
                    own.count() as u64
                }
            };
            let full_pages = records / describe.rows_per_call(&selection) as u64;
            self.records += records;
            self.api_calls += full_pages + EXTRA_CALLS_PER_OBJECT;
        }
        Ok(())
    }
}
