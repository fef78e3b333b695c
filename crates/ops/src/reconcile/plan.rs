//! Which sources a reconcile covers, and how many records and API calls it takes.

use std::collections::BTreeSet;
use std::time::Duration;

use handoff_core::config::{Config, Payload, Source};
use handoff_core::failure::Class;
use handoff_core::keys;
use handoff_core::position::{Position, Reason, Run, Scope, before};
use handoff_journal::{Journal, RouteRecord};
use handoff_salesforce::{Org, Selection, ids};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{Error, Result, route};

/// The source's position carries the ids in every batch until the run is over.
const MOST_IDS: usize = 1000;
/// The last page, the describe and the deletes take a call each.
const EXTRA_CALLS_PER_OBJECT: u64 = 3;
/// Salesforce would go on counting for two minutes, and the count is only for the estimate.
const LONGEST_COUNT: Duration = Duration::from_secs(20);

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
    /// The objects that could not be counted, which `records` and `api_calls` leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uncounted: Vec<String>,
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
    let mut run = records.into_run(&org).await?;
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
            uncounted: Vec::new(),
            run: Run {
                id: keys::random_id(),
                ..run.clone()
            },
        };
        request.estimate(&org, config, &mut matched_ids).await?;
        if source.payload != Payload::Full && routes.iter().any(|route| reads(route, name)) {
            // Workers read each record again, at best one from every shard in a call.
            request.api_calls += request.records.div_ceil(journal.shards().into());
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
    let api_calls_left = org.usage().api_calls.map(|calls| calls.left());
    Ok(Plan {
        sources: requests,
        api_calls_left,
    })
}

/// The enabled sources of records, narrowed to the one that is `wanted` and to those of `reader`.
pub(super) fn choose_sources<'a>(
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
    async fn into_run(self, org: &Org) -> Result<Run> {
        let now = Timestamp::now();
        match self {
            Self::Since(time) if time > now => Err(Error::bad_request(format!(
                "--since {time} is in the future"
            ))),
            Self::Since(time) => {
                // A time such as `2h` was worked out by this machine's clock. A login tells the org's.
                org.org_id().await?;
                let fast_by = (-org.clock_ahead()).max(SignedDuration::ZERO);
                Ok(Run::since(Reason::Operator, before(time, fast_by)))
            }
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
        config: &Config,
        matched_ids: &mut BTreeSet<String>,
    ) -> Result<()> {
        for object in &self.objects {
            let records = match &self.run.scope {
                Scope::Changed(since) => count(org, object, *since).await?,
                Scope::Ids(ids) => {
                    let describe = org.describe(object).await?;
                    let own = ids.iter().filter(|id| describe.owns(id));
                    matched_ids.extend(own.clone().cloned());
                    Some(own.count() as u64)
                }
            };
            let Some(records) = records else {
                self.uncounted.push(object.clone());
                continue;
            };
            let selection = Selection::for_routes(config, &self.source, object);
            self.records += records;
            self.api_calls += org
                .describe(object)
                .await?
                .calls_to_read(records, &selection)
                + EXTRA_CALLS_PER_OBJECT;
        }
        Ok(())
    }
}

/// `None` if the count is slow or refused. The edge reports what is wrong with such an object, and
/// reads the others.
async fn count(org: &Org, object: &str, since: Option<Timestamp>) -> Result<Option<u64>> {
    match tokio::time::timeout(LONGEST_COUNT, org.count(object, since)).await {
        Ok(Err(error)) if error.class() == Class::Outage => Err(error.into()),
        Ok(Ok(count)) => Ok(Some(count)),
        Ok(Err(_)) | Err(_) => Ok(None),
    }
}
