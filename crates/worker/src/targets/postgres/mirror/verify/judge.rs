//! Tells a real difference from a change that is on its way.
//!
//! A difference is real if the org has the same value before and after a look at the table, and the
//! route had by then been sent all that the org committed before.

use std::collections::{HashMap, HashSet};

use handoff_core::failure::Failure;
use handoff_core::mirror::{Difference, DifferenceKind};
use handoff_core::position::{OVERLAP, before};
use handoff_core::{ChangeType, Envelope};
use handoff_salesforce::{Current, Row, Selection};
use jiff::{SignedDuration, Timestamp};

use super::super::table::{Column, Table};
use super::super::wanted::Wanted;
use super::catch_up::{Awaited, Moment};
use super::compare;
use super::pass::{Pass, retrying};
use crate::scope::Scope;
use crate::stages::store_failure;

/// A record that changes all the time differs only where it does so in this many looks.
const LOOKS: usize = 5;
/// Salesforce's times are whole seconds.
const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// Judges one object's records.
pub(super) struct Judge<'a> {
    pub pass: &'a Pass<'a>,
    pub source: &'a str,
    pub wanted: &'a Wanted,
    pub table: &'a Table,
    /// The fields that are compared.
    pub selection: &'a Selection,
}

/// A record whose row may be wrong, and its state in the org a moment ago.
pub(super) struct Suspect {
    pub id: String,
    pub state: Current,
    /// What was wrong in every look so far.
    earlier: Option<Difference>,
}

/// A row that is wrong.
pub(super) struct Confirmed {
    pub difference: Difference,
    /// The org neither returns the record nor says that it is deleted.
    pub is_unexplained: bool,
}

impl Suspect {
    pub fn new(id: String, state: Current) -> Self {
        Self {
            id,
            state,
            earlier: None,
        }
    }

    pub fn row(&self) -> Option<&Row> {
        match &self.state {
            Current::Found(row) => Some(row),
            Current::Deleted | Current::Unreadable => None,
        }
    }
}

impl Judge<'_> {
    pub fn object(&self) -> &str {
        &self.table.object
    }

    /// The records' states now. Text that is no id of this object is unreadable.
    pub async fn read(
        &self,
        ids: Vec<String>,
        selection: &Selection,
    ) -> Result<Vec<Suspect>, Failure> {
        let mut valid = ids.clone();
        valid.retain(|id| self.wanted.describe.could_have(id));
        let retrieve = || self.pass.org().retrieve(self.object(), &valid, selection);
        let states = self.pass.ask_org(retrieve).await?;
        let mut states: HashMap<String, Current> = valid.into_iter().zip(states).collect();
        let suspect = |id: String| {
            let state = states.remove(&id).unwrap_or(Current::Unreadable);
            Suspect::new(id, state)
        };
        Ok(ids.into_iter().map(suspect).collect())
    }

    /// How the table differs from these states at this moment, by id.
    pub async fn look(&self, suspects: &[Suspect]) -> Result<HashMap<String, Difference>, Failure> {
        let database = &*self.pass.verifier.tables.database;
        let rows: Vec<&Row> = suspects.iter().filter_map(Suspect::row).collect();
        let gone = suspects.iter().filter(|it| it.row().is_none());
        let gone: Vec<&String> = gone.map(|it| &it.id).collect();
        let mut found = retrying(|| compare::records(database, self.table, &rows)).await?;
        found.extend(retrying(|| compare::present(database, self.table, &gone)).await?);
        Ok(found.into_iter().map(|it| (it.id.clone(), it)).collect())
    }

    pub async fn confirm(&self, suspects: Vec<Suspect>) -> Result<Vec<Confirmed>, Failure> {
        let mut suspects = self.those_that_the_route_wants(suspects).await;
        let mut confirmed = Vec::new();
        for look in 1..=LOOKS {
            let mut differences = self.look_once_caught_up(&mut suspects).await?;
            suspects.retain(|suspect| differences.contains_key(&suspect.id));
            if suspects.is_empty() {
                break;
            }
            let ids = suspects.iter().map(|it| it.id.clone()).collect();
            let later = self.read(ids, self.selection).await?;
            for (suspect, mut later) in std::mem::take(&mut suspects).into_iter().zip(later) {
                let found = differences.remove(&suspect.id);
                let lasting = found.and_then(|found| self.lasting(found, &suspect, &later));
                match lasting {
                    Some(difference) if later.state == suspect.state || look == LOOKS => {
                        confirmed.push(Confirmed {
                            difference,
                            is_unexplained: later.state == Current::Unreadable,
                        });
                    }
                    Some(difference) => {
                        later.earlier = Some(difference);
                        suspects.push(later);
                    }
                    None => {}
                }
            }
        }
        Ok(confirmed)
    }

    /// The part of a difference that was there in the earlier looks too, and that the org has not
    /// touched since.
    fn lasting(
        &self,
        mut found: Difference,
        suspect: &Suspect,
        later: &Suspect,
    ) -> Option<Difference> {
        let had_columns = !found.columns.is_empty();
        if let Some(earlier) = &suspect.earlier {
            if earlier.kind != found.kind {
                return None;
            }
            found
                .columns
                .retain(|column| earlier.columns.contains(column));
        }
        match (suspect.row(), later.row()) {
            (Some(then), Some(now)) if found.kind == DifferenceKind::Different => {
                for (field, place) in &self.table.places {
                    if then.fields.get(field) != now.fields.get(field) {
                        found
                            .columns
                            .retain(|it| *it != self.table.columns[*place].name);
                    }
                }
            }
            (then, now) if then.is_some() != now.is_some() => return None,
            _ => {}
        }
        (!had_columns || !found.columns.is_empty()).then_some(found)
    }

    /// A row is not wrong if the route's `when` would drop the event that mends it.
    async fn those_that_the_route_wants(&self, suspects: Vec<Suspect>) -> Vec<Suspect> {
        let coverage = &self.pass.verifier.tables.coverage;
        let source = coverage.config.sources.get(self.source);
        let Some(source) = source.filter(|_| coverage.route.when.is_some()) else {
            return suspects;
        };
        let (topic, scope) = (source.origin.to_string(), Scope::default());
        let mut wanted = Vec::new();
        for suspect in suspects {
            let change = suspect
                .row()
                .map_or(ChangeType::Delete, |_| ChangeType::Refresh);
            let event = Envelope {
                record_id: Some(suspect.id.clone()),
                fields: suspect
                    .row()
                    .map(|row| row.fields.clone())
                    .unwrap_or_default()
                    .into(),
                ..Envelope::new(
                    suspect.id.clone(),
                    self.source,
                    &topic,
                    self.object(),
                    change,
                )
            };
            let wants = self.pass.verifier.mapping.wants(&event, &scope).await;
            if wants.unwrap_or(true) {
                wanted.push(suspect);
            }
        }
        wanted
    }

    /// Looks at the table once the changes that led to the suspects' states have reached it.
    async fn look_once_caught_up(
        &self,
        suspects: &mut Vec<Suspect>,
    ) -> Result<HashMap<String, Difference>, Failure> {
        if suspects.is_empty() {
            return Ok(HashMap::new());
        }
        let catch_up = |awaited| self.pass.catch_up(self.source, self.object(), awaited);
        let source = self
            .pass
            .verifier
            .tables
            .coverage
            .config
            .sources
            .get(self.source);
        if source.is_none_or(|source| source.topic().is_none()) {
            self.acquit_unpolled(suspects).await?;
            catch_up(Awaited::Reconciles).await?;
            return self.look(suspects).await;
        }
        let through = self.last_commit(suspects);
        catch_up(Awaited::Events(through)).await?;
        let differences = self.look(suspects).await?;
        // A follow-up can take a minute, so it is waited for only where it might help.
        let differs = |column: &Column| {
            let has_it = |difference: &Difference| difference.columns.contains(&column.name);
            suspects.iter().any(|it| {
                differences.get(&it.id).is_some_and(has_it)
                    && it.earlier.as_ref().is_none_or(has_it)
            })
        };
        if !self
            .table
            .columns
            .iter()
            .filter(|it| !it.in_events)
            .any(differs)
        {
            return Ok(differences);
        }
        catch_up(Awaited::FollowUps(through)).await?;
        self.look(suspects).await
    }

    /// The next poll may be hours away, so records that have changed since the last are not judged.
    async fn acquit_unpolled(&self, suspects: &mut Vec<Suspect>) -> Result<(), Failure> {
        let position = self.pass.flow(self.source).position().await;
        if let Some(position) = position.map_err(store_failure)? {
            let polled = before(position.reached(), SECOND);
            let mut deleted = HashSet::new();
            if suspects.iter().any(|it| it.state == Current::Deleted) {
                let log = || {
                    self.pass
                        .org()
                        .deleted(self.object(), polled, self.pass.org().now())
                };
                let log = self.pass.ask_org(log).await?.records;
                deleted.extend(log.into_iter().filter(|it| it.at >= polled).map(|it| it.id));
            }
            suspects.retain(|it| {
                !deleted.contains(&it.id) && it.row().is_none_or(|row| row.stamp < polled)
            });
        }
        Ok(())
    }

    /// The latest that any of these states can have been committed. A slow transaction commits
    /// well after its stamp.
    fn last_commit(&self, suspects: &[Suspect]) -> Moment {
        let ours = Timestamp::now();
        let org = self.pass.org().now();
        let age = |suspect: &Suspect| match suspect.row() {
            Some(row) => before(org, OVERLAP).duration_since(row.stamp),
            None => SignedDuration::ZERO,
        };
        let age = suspects.iter().map(age).min().unwrap_or_default();
        let age = age.max(SignedDuration::ZERO) - SECOND;
        Moment {
            org: before(org, age),
            ours: before(ours, age),
        }
    }
}
