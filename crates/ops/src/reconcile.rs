//! `handoff reconcile`: what it would cost, asking the active edge for it, and following its progress.

use std::collections::BTreeSet;
use std::time::Duration;

use handoff_core::config::{Config, Payload, Source};
use handoff_core::position::{Position, Reason, Run, Scope, Tally};
use handoff_journal::{Journal, LEASE, Role, RouteRecord};
use handoff_salesforce::{FieldSet, Org, Selection, ids};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// The position carries them in every batch until the run is over.
const MOST_IDS: usize = 1000;
const FOLLOW_EVERY: Duration = Duration::from_millis(200);
const LONGEST_STANDSTILL: Duration = Duration::from_mins(10);

pub enum Which {
    Since(Timestamp),
    All,
    Ids(Vec<String>),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub sources: Vec<Request>,
    /// Of the org's daily calls, if it says.
    pub api_calls_left: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub source: String,
    pub objects: Vec<String>,
    pub records: u64,
    pub api_calls: u64,
    #[serde(skip)]
    run: Run,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finished {
    pub source: String,
    /// The `correlationId` of its rows.
    pub run: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Targets may hold records that were deleted after this time.
    pub unreported_deletes: Option<Timestamp>,
}

pub async fn plan(
    config: &Config,
    journal: &Journal,
    source: Option<&str>,
    which: Which,
    route: Option<&str>,
) -> Result<Plan> {
    let routes = match route {
        Some(name) => vec![crate::route::find(journal, name).await?],
        None => journal
            .routes()
            .list()
            .await?
            .into_iter()
            .filter(|route| !route.removed)
            .collect(),
    };
    let readers = |source: &str| routes.iter().filter(|route| reads(route, source)).count() as u64;
    let mut sources: Vec<(&str, &Source)> = config
        .enabled_sources()
        .map(|(name, source)| (&**name, &source.value))
        .collect();
    sources.retain(|(name, source)| source.has_records() && (route.is_none() || readers(name) > 0));
    let known = sources
        .iter()
        .map(|(name, _)| *name)
        .collect::<Vec<_>>()
        .join(", ");
    sources.retain(|(name, _)| source.is_none_or(|wanted| wanted == *name));
    if sources.is_empty() {
        let reader = route
            .map(|route| format!(" that route {route} reads"))
            .unwrap_or_default();
        return Err(Error::Usage(format!(
            "name an enabled source of records{reader}; there are: {known}"
        )));
    }

    let (org, run) = (
        crate::org(config)?,
        Run {
            only: route.map(str::to_owned),
            ..run(which)?
        },
    );
    if let Some(pinned) = journal.sources().pinned_org().await? {
        org.pin(&pinned);
    }
    let (mut requests, mut owned) = (Vec::new(), BTreeSet::new());
    for (name, source) in sources {
        let position = journal.sources().position::<Position>(name).await?;
        let objects = position.map_or_else(
            || source.objects(),
            |(position, _)| position.objects(source),
        );
        if objects.is_empty() {
            return Err(Error::Usage(format!(
                "list what source {name} carries: objects: [Account, Contact]"
            )));
        }
        let run = Run {
            id: handoff_core::keys::random_id(),
            ..run.clone()
        };
        let mut request = Request {
            source: name.to_owned(),
            objects,
            records: 0,
            api_calls: 0,
            run,
        };
        request.estimate(&org, source, &mut owned).await?;
        if source.payload != Payload::Full {
            // Workers read each record again, at best one from every shard in a call.
            request.api_calls += readers(name) * request.records.div_ceil(journal.shards().into());
        }
        requests.push(request);
    }
    if let Scope::Ids(ids) = &run.scope {
        if let Some(stray) = ids.iter().find(|id| !owned.contains(*id)) {
            return Err(Error::Usage(format!(
                "{stray} is not an id of any object that would be reconciled"
            )));
        }
        requests.retain(|request| request.records > 0);
    }
    Ok(Plan {
        sources: requests,
        api_calls_left: org
            .api_usage()
            .map(|(used, allowed)| allowed.saturating_sub(used)),
    })
}

fn reads(route: &RouteRecord, source: &str) -> bool {
    route.sources.iter().any(|name| name == source)
}

fn run(which: Which) -> Result<Run> {
    let now = Timestamp::now();
    match which {
        Which::Since(time) if time > now => {
            Err(Error::Usage(format!("--since {time} is in the future")))
        }
        Which::Since(time) => Ok(Run::since(Reason::Operator, time)),
        Which::All => Ok(Run::all(Reason::Operator, now)),
        Which::Ids(ids) if ids.len() > MOST_IDS => Err(Error::Usage(format!(
            "--ids takes at most {MOST_IDS}; for more, use --since or --all"
        ))),
        Which::Ids(ids) => {
            let no_id = |id: &str| {
                Error::Usage(format!("{id:?} is not a record id of 15 or 18 characters"))
            };
            let ids = ids
                .iter()
                .map(|id| ids::to_18(id).ok_or_else(|| no_id(id)))
                .collect::<Result<BTreeSet<_>>>()?;
            Ok(Run::new(
                Reason::Operator,
                Scope::Ids(ids.into_iter().collect()),
                None,
            ))
        }
    }
}

impl Request {
    /// Also notes which of the ids that were asked for belong to these objects.
    async fn estimate(
        &mut self,
        org: &Org,
        source: &Source,
        owned: &mut BTreeSet<String>,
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
                    owned.extend(own.clone().cloned());
                    own.count() as u64
                }
            };
            self.records += records;
            // The last page, the describe and the deletes take a call each.
            self.api_calls += records / describe.rows_per_call(&selection) as u64 + 3;
        }
        Ok(())
    }

    /// Leaves the request for the active edge.
    pub async fn submit(&self, journal: &Journal) -> Result<()> {
        Ok(journal
            .sources()
            .request_reconcile(&self.source, &self.run)
            .await?)
    }

    /// Waits until its rows are in the journal. `report` is told the tally, and what is holding the edge up.
    pub async fn follow(
        &self,
        journal: &Journal,
        mut report: impl FnMut(Tally, Option<&str>),
    ) -> Result<Finished> {
        let (source, id) = (&self.source, &self.run.id);
        let (mut last_pending, mut moved, mut edge_seen) =
            (Vec::new(), Instant::now(), Instant::now());
        loop {
            // In this order, which is the order in which a request moves.
            let is_waiting = journal
                .sources()
                .reconcile_requests(source)
                .await?
                .iter()
                .any(|run| run.id == *id);
            let reconciles = journal
                .sources()
                .position::<Position>(source)
                .await?
                .map(|(position, _)| position.reconciles);
            let mut pending = Vec::new();
            if let Some(reconciles) = reconciles {
                if let Some(outcome) = reconciles.finished.iter().find(|outcome| outcome.id == *id)
                {
                    let (tally, unreported_deletes) =
                        (outcome.tally, reconciles.unreported_deletes);
                    return Ok(Finished {
                        source: source.clone(),
                        run: id.clone(),
                        tally,
                        unreported_deletes,
                    });
                }
                pending = reconciles.pending;
            }
            let tally = pending
                .iter()
                .find(|run| run.id == *id)
                .map(|run| run.tally);
            if tally.is_none() && !is_waiting {
                return Err(Error::Failed(format!(
                    "source {source} no longer knows of run {id}; ask again"
                )));
            }
            let edge = journal
                .members()
                .list(Role::Edge)
                .await?
                .into_iter()
                .find(|edge| edge.active);
            let about = |problem: &&handoff_journal::Problem| {
                problem.component.source.as_deref() == Some(source)
            };
            let obstacle = edge.as_ref().map_or(Some("no edge is active"), |edge| {
                edge.problems
                    .iter()
                    .find(about)
                    .map(|problem| problem.cause.as_str())
            });
            report(tally.unwrap_or_default(), obstacle);
            if edge.is_some() {
                edge_seen = Instant::now();
            }
            if pending != last_pending {
                (last_pending, moved) = (pending, Instant::now());
            }
            if edge_seen.elapsed() > 2 * LEASE || moved.elapsed() > LONGEST_STANDSTILL {
                let obstacle = obstacle.unwrap_or("the active edge does not run this source");
                return Err(Error::Failed(format!(
                    "{obstacle}; the request is kept, and goes on when it can"
                )));
            }
            sleep(FOLLOW_EVERY).await;
        }
    }
}
