//! Compares a mirror with the org, and mends it through the journal. It never writes to the tables.

mod catch_up;
mod compare;
mod id_sums;
mod judge;
mod pass;
mod scan;

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{self, Config, ConfigError};
use handoff_core::failure::{Class, Failure};
use handoff_core::mirror::{ObjectReport, Progress, Report};
use handoff_journal::{Journal, RouteRecord};
use handoff_salesforce::{FieldSet, Org};
use jiff::Timestamp;

pub(super) use catch_up::Flow;

use super::super::database::Database;
use super::super::org_pin::Writer;
use super::super::refusal::Refusal;
use super::table::Table;
use super::tables::Tables;
use super::wanted::Wanted;
use crate::stages::mapping::Mapping;
use crate::targets::contract::Context;
use catch_up::Awaited;
use judge::Judge;
use pass::{Pass, retrying};
use scan::Scan;

/// A count is only for showing progress, and on a large object it can take minutes.
const COUNT_WITHIN: Duration = Duration::from_secs(10);

/// Verifies one mirror.
pub struct Verifier {
    pub(super) tables: Tables,
    mapping: Mapping,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct VerifyOptions {
    /// Mend what is found, and then look at it again.
    pub fix: bool,
    /// Remove rows that the org does not account for, however many they are.
    pub allow_removals: bool,
    /// Look only for missing and extra rows, which takes far fewer API calls.
    pub(super) only_ids: bool,
    /// A worker's NATS user has other rights than an operator's.
    pub(super) is_in_worker: bool,
}

impl VerifyOptions {
    pub fn new(fix: bool, allow_removals: bool) -> Self {
        Self {
            fix,
            allow_removals,
            ..Self::default()
        }
    }
}

impl Verifier {
    /// `None` if the file has no such route, or it is not a mirror. Connects to nothing.
    pub fn new(config: &Arc<Config>, name: &str, org: &Org) -> Result<Option<Self>, ConfigError> {
        let Some(route) = config.routes.get(name).filter(|route| route.is_mirror()) else {
            return Ok(None);
        };
        let config::Target::Postgres(settings) = &route.to else {
            return Ok(None);
        };
        let context = Context {
            config,
            name,
            route,
            org,
        };
        let database = Arc::new(Database::new(settings, &context)?);
        Ok(Some(Self {
            tables: Tables::new(database, settings, &context),
            mapping: Mapping::compile(route)?,
        }))
    }

    /// An object that can never be compared as things stand is noted in the report. An outage is an
    /// error.
    pub async fn run(
        &self,
        journal: &Journal,
        route: &RouteRecord,
        options: VerifyOptions,
        on_progress: &(dyn Fn(&Progress) + Sync),
    ) -> Result<Report, Failure> {
        let writer = Writer::of(journal).await?;
        self.tables.org.pin(&writer.org);
        let pass = Pass {
            verifier: self,
            journal,
            route,
            options,
            progress: Default::default(),
            on_progress,
            behind: Default::default(),
        };
        let mut objects = Vec::new();
        for (source, object) in self.tables.coverage.objects() {
            let mut report = ObjectReport {
                object,
                ..ObjectReport::default()
            };
            match self
                .verify(&pass, &writer, source, objects.is_empty(), &mut report)
                .await
            {
                Err(failure) if failure.class == Class::Permanent => {
                    report.remaining = report.found();
                    report.error = Some(failure.error);
                }
                outcome => outcome?,
            }
            objects.push(report);
        }
        Ok(Report {
            route: route.name.clone(),
            at: Timestamp::now(),
            fix: options.fix,
            behind: pass.behind.into_inner(),
            objects,
        })
    }

    async fn verify(
        &self,
        pass: &Pass<'_>,
        writer: &Writer,
        source: &str,
        is_first: bool,
        report: &mut ObjectReport,
    ) -> Result<(), Failure> {
        let object = &report.object.clone();
        pass.note(|progress| {
            *progress = Progress {
                object: object.clone(),
                ..Progress::default()
            }
        });
        pass.catch_up(source, object, Awaited::Reconciles).await?;
        self.tables.org.forget_describe(object).await;
        let wanted = retrying(|| self.tables.wanted(source, object)).await?;
        // Once it has begun it waits for calls instead, so as not to waste those that it has made.
        let share = self.tables.coverage.config.api_share();
        if is_first && self.tables.org.is_past(share) {
            return Err(Failure::outage(format!(
                "{share}% of the org's daily API calls are used (salesforce.api_share); try later"
            )));
        }
        let table = self.read_table(writer, &wanted).await?;
        let total = self.count(object).await;
        pass.note(|progress| progress.total = total);

        let mut selection = wanted.selection.clone();
        if self.tables.coverage.route.when.is_some() {
            // It may read any field.
            selection.only = None;
        } else if pass.options.only_ids {
            selection.only = Some(FieldSet::default());
        }
        let judge = Judge {
            pass,
            source,
            wanted: &wanted,
            table: &table,
            selection: &selection,
        };
        Scan::run(&judge, pass.options.fix, report).await
    }

    /// The transaction is rolled back, so a schema that was not there stays away.
    async fn read_table(&self, writer: &Writer, wanted: &Wanted) -> Result<Table, Failure> {
        let entered = writer.enter(&self.tables.database).await;
        let (transaction, schema) =
            entered.map_err(|it| it.while_doing("read Handoff's own tables"))?;
        let table = Table::read(&transaction, &schema, wanted).await;
        transaction.roll_back().await?;
        table.map_err(|refusal| match refusal {
            Refusal::Unfit(reason) => Failure::permanent(reason),
            other => other.into(),
        })
    }

    /// About how many records the object has.
    pub(super) async fn count(&self, object: &str) -> Option<u64> {
        let counted = tokio::time::timeout(COUNT_WITHIN, self.tables.org.count(object, None));
        counted.await.ok()?.ok()
    }
}
