//! Compares each table's definition with what it was, every few seconds.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use handoff_core::backoff::Backoff;
use handoff_core::failure::{Class, Failure};
use handoff_core::mirror::{Refill, TableShape};
use handoff_core::position::{Reason, Run, Scope};
use handoff_core::timing::scaled;
use tokio::time::{Instant, sleep};

use super::super::super::org_pin::Writer;
use super::super::catalog::Existing;
use super::super::table::Table;
use super::super::wanted::Wanted;
use super::super::{kept_aside, layout};
use super::{Duty, LOOK_EVERY, clearing};
use crate::stages::store_failure;

const LATEST_RETRY: Duration = Duration::from_mins(15);

/// An object that Salesforce refuses to describe. Each try costs an API call, so tries get rarer.
struct Refused {
    cause: String,
    tries: u32,
    retry_at: Instant,
}

impl Duty<'_> {
    pub(super) async fn watch_tables(&self) {
        let mut refused = HashMap::new();
        loop {
            // Without an org no edge has run, and there is nothing to look after.
            if self.all_programs_agree().await
                && let Ok(writer) = Writer::of(self.journal).await
            {
                let problems = self
                    .look(&writer, &mut refused)
                    .await
                    .unwrap_or_else(|it| vec![it.error]);
                self.update(|upkeep| {
                    for problem in problems.iter().filter(|it| !upkeep.problems.contains(it)) {
                        tracing::warn!(route = self.route.name, "{problem}");
                    }
                    upkeep.problems = problems;
                });
            }
            sleep(scaled(LOOK_EVERY)).await;
        }
    }

    /// Gives the problems of single tables, none of which holds up another.
    async fn look(
        &self,
        writer: &Writer,
        refused: &mut HashMap<String, Refused>,
    ) -> Result<Vec<String>, Failure> {
        let tables = &self.verifier.tables;
        tables.enter(writer).await?;
        let pruned = kept_aside::prune(&tables.database).await;
        pruned.map_err(|it| it.while_doing("remove old rows from handoff_removed"))?;
        let is_first_look = self.upkeep.borrow().tables.is_none();
        let mut keys = Vec::new();
        let mut problems = Vec::new();
        for (source, object) in tables.coverage.objects() {
            let key = format!("{source}/{}", object.to_ascii_lowercase());
            if refused
                .get(&key)
                .is_none_or(|it| it.retry_at <= Instant::now())
            {
                let tries = refused.remove(&key).map_or(0, |it| it.tries + 1);
                match self.look_at(&key, source, &object, is_first_look).await {
                    Err(Failure {
                        class: Class::Permanent,
                        error: cause,
                        ..
                    }) => {
                        let retry_at =
                            Instant::now() + scaled(Backoff::nth(LOOK_EVERY, LATEST_RETRY, tries));
                        refused.insert(
                            key.clone(),
                            Refused {
                                cause,
                                tries,
                                retry_at,
                            },
                        );
                    }
                    looked => problems.extend(looked.err().map(|failure| failure.error)),
                }
            }
            problems.extend(refused.get(&key).map(|it| it.cause.clone()));
            keys.push(key);
        }
        // An object that is left out misses its events, so it is new if it comes back.
        self.update(|upkeep| {
            upkeep
                .tables
                .get_or_insert_default()
                .retain(|key, _| keys.contains(key))
        });
        self.follow_refills().await.map_err(store_failure)?;
        problems.dedup();
        Ok(problems)
    }

    async fn look_at(
        &self,
        key: &str,
        source: &str,
        object: &str,
        is_first_look: bool,
    ) -> Result<(), Failure> {
        let tables = &self.verifier.tables;
        let wanted = tables.wanted(source, object).await?;
        let table = tables.provide(&wanted).await?;
        let earlier = self
            .upkeep
            .borrow()
            .tables
            .as_ref()
            .and_then(|all| all.get(key).cloned());
        let mut shape = self.shape_of(&table).await?;
        if let Some(earlier) = earlier
            .as_ref()
            .filter(|it| it.last_column != shape.last_column)
        {
            // Another worker may have added a column for a field that our description lacks.
            let is_new = |it: &&Existing| it.number > earlier.last_column;
            let mut added = table.catalog.columns.values().filter(is_new);
            if added.any(|it| {
                it.marked_field()
                    .is_some_and(|field| !table.places.contains_key(field))
            }) {
                tables.org.forget_describe(object).await;
            }
        }
        shape.cleared = self
            .clear(&table, &wanted, &shape, earlier.as_ref())
            .await?;

        let cause = match &earlier {
            Some(earlier) => shape.needs_refill_since(earlier),
            // A new route's `start` decides whether it gets the records that exist.
            None if is_first_look => None,
            None => Some("the mirror has not had it before".to_owned()),
        };
        let refill = match cause {
            Some(cause) => Some(self.request_refill(source, &table.object, cause).await?),
            None => None,
        };
        self.update(|upkeep| {
            if let Some(refill) = refill {
                upkeep
                    .refills
                    .retain(|it| (&it.source, &it.object) != (&refill.source, &refill.object));
                upkeep.refills.push(refill);
            }
            upkeep
                .tables
                .get_or_insert_default()
                .insert(key.to_owned(), shape);
        });
        Ok(())
    }

    async fn shape_of(&self, table: &Table) -> Result<TableShape, Failure> {
        let catalog = &table.catalog;
        let first = table
            .ids(&self.verifier.tables.database, "true", None, 1)
            .await;
        let first = first.map_err(|it| it.while_doing(&format!("read {}", catalog.name)))?;
        let number = |(field, place): (&String, &usize)| {
            let column = catalog.columns.get(&table.columns[*place].name)?;
            Some((field.clone(), column.number))
        };
        Ok(TableShape {
            storage: catalog
                .relation
                .iter()
                .map(|it| it.storage.as_str())
                .collect(),
            has_rows: !first.is_empty(),
            columns: table.places.iter().filter_map(number).collect(),
            last_column: catalog
                .columns
                .values()
                .map(|it| it.number)
                .max()
                .unwrap_or(0),
            cleared: BTreeSet::new(),
        })
    }

    /// Empties the columns of fields that have been excluded, and gives all that are empty. A column
    /// that the user made is emptied only if the mirror was writing to it.
    async fn clear(
        &self,
        table: &Table,
        wanted: &Wanted,
        shape: &TableShape,
        earlier: Option<&TableShape>,
    ) -> Result<BTreeSet<String>, Failure> {
        let mirrored = earlier.iter().flat_map(|earlier| earlier.columns.keys());
        let mut excluded: BTreeSet<String> = mirrored
            .filter(|field| wanted.excludes(field))
            .map(|field| layout::name(field))
            .filter(|column| table.catalog.columns.contains_key(column))
            .collect();
        excluded.extend(table.excluded.iter().cloned());
        // A table that has been replaced may have come from a backup.
        let same_table = earlier.filter(|earlier| earlier.storage == shape.storage);
        let is_done = |column: &&String| same_table.is_some_and(|it| it.cleared.contains(*column));
        let columns = Vec::from_iter(excluded.iter().filter(|it| !is_done(it)).cloned());
        if !columns.is_empty() {
            let what = format!("clear {} in {}", columns.join(", "), table.catalog.name);
            tracing::info!(
                route = self.route.name,
                "fields are excluded; going to {what}"
            );
            self.update(|upkeep| upkeep.clearing = Some(table.object.clone()));
            let cleared = clearing::clear(&self.verifier.tables.database, table, &columns).await;
            self.update(|upkeep| upkeep.clearing = None);
            // PostgreSQL's own words could quote a row.
            cleared.map_err(|it| {
                Failure::outage(format!("cannot {what}: {}", Failure::from(it).error))
            })?;
        }
        Ok(excluded)
    }

    async fn request_refill(
        &self,
        source: &str,
        object: &str,
        cause: String,
    ) -> Result<Refill, Failure> {
        let route = &self.route.name;
        let run = Run {
            object: Some(object.to_owned()),
            only: Some(route.clone()),
            ..Run::new(Reason::Refill, Scope::Changed(None), None)
        };
        let total = self.verifier.count(object).await;
        let requested = self
            .journal
            .sources()
            .request_reconcile_for(route, source, &run)
            .await;
        requested.map_err(store_failure)?;
        tracing::info!(
            route,
            correlationId = run.id,
            "refilling {object}, since {cause}"
        );
        Ok(Refill {
            source: source.to_owned(),
            object: object.to_owned(),

            cause,
            read: 0,
            total,
            through: None,
        })
    }

    /// Notes how far each refill has got, and forgets those whose rows have all been delivered.
    async fn follow_refills(&self) -> handoff_journal::Result<()> {
        let refills = self.upkeep.borrow().refills.clone();
        let mut unfinished = Vec::new();
        for mut refill in refills {
            let flow = self.flow(&refill.source);
            let runs = flow.unfinished_runs().await?;
            let is_its = |run: &&Run| {
                run.reason == Reason::Refill && run.object.as_ref() == Some(&refill.object)
            };
            if let Some(run) = runs.iter().find(is_its) {
                refill.read = run.tally.refreshed;
            } else {
                // A journal that has been replaced counts from 1 again.
                let last = self.journal.events().usage().await?.last_sequence;
                let through = refill.through.map_or(last, |through| through.min(last));
                if flow.distance_to(through).await? == 0 {
                    // A table that came from a backup also has rows that were deleted since.
                    self.update(|upkeep| upkeep.owe_sweep(&refill.source));
                    continue;
                }
                refill.through = Some(through);
            }
            unfinished.push(refill);
        }
        let sources = self.verifier.tables.coverage.sources();
        unfinished.retain(|refill| sources.iter().any(|(name, _)| *name == refill.source));
        self.update(|upkeep| upkeep.refills = unfinished);
        Ok(())
    }
}
