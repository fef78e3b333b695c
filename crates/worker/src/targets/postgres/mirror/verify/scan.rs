//! Goes through one object: first the org's records, then the table's ids. With `fix`, it mends
//! as it goes. It holds a bounded number of records, whatever the object's size.

use handoff_core::failure::Failure;
use handoff_core::mirror::{DifferenceKind, ObjectReport, Step};
use handoff_core::position::Reason;
use handoff_salesforce::{Current, FieldSet, PageQuery, Selection};

use super::compare;
use super::id_sums::IdSums;
use super::judge::{Judge, Suspect};
use super::pass::retrying;

/// Each judging may have to wait for a keepalive, so suspects are gathered first.
const RECORDS_JUDGED_AT_ONCE: usize = 1000;
const IDS_AT_ONCE: usize = 10_000;
/// In a larger table, more than a tenth of the rows vanishing looks like lost access.
const SMALL_TABLE: u64 = 100;

pub(super) struct Scan<'a> {
    judge: &'a Judge<'a>,
    mends: bool,
    report: &'a mut ObjectReport,
    sums: IdSums,
    /// How many rows have had no word from the org, and those of them that are yet to be removed.
    unexplained: u64,
    to_remove: Vec<String>,
    /// How many such rows may go without an operator's word.
    removable: u64,
}

impl<'a> Scan<'a> {
    /// Fills in the report, and with `mends` also how many rows remain wrong afterwards.
    pub async fn run(
        judge: &Judge<'_>,
        mends: bool,
        report: &mut ObjectReport,
    ) -> Result<(), Failure> {
        Scan::new(judge, mends, report).both_sides().await?;
        report.remaining = report.found();
        if !mends || report.remaining == report.withheld {
            return Ok(());
        }
        let mut again = ObjectReport::default();
        let mut scan = Scan::new(judge, false, &mut again);
        if report.rows.len() as u64 == report.found() {
            let ids = report.rows.iter().map(|row| row.id.clone()).collect();
            scan.record(judge.read(ids, judge.selection).await?).await?;
        } else {
            scan.both_sides().await?;
        }
        report.remaining = again.found();
        Ok(())
    }

    fn new(judge: &'a Judge<'a>, mends: bool, report: &'a mut ObjectReport) -> Self {
        Self {
            judge,
            mends,
            report,
            sums: IdSums::new(),
            unexplained: 0,
            to_remove: Vec::new(),
            removable: u64::MAX,
        }
    }

    async fn both_sides(&mut self) -> Result<(), Failure> {
        self.compare_records().await?;
        if self.judge.table.catalog.relation.is_some() {
            self.find_extra_rows().await?;
        }
        Ok(())
    }

    async fn compare_records(&mut self) -> Result<(), Failure> {
        let (judge, pass) = (self.judge, self.judge.pass);
        let mut suspects = Vec::new();
        let mut query = PageQuery {
            limit: usize::MAX,
            ..PageQuery::default()
        };
        loop {
            let read = || pass.org().page(judge.object(), &query, judge.selection);
            let page = pass.ask_org(read).await?;
            let live = page.rows.into_iter().filter(|row| !row.deleted);
            let records =
                Vec::from_iter(live.map(|row| Suspect::new(row.id.clone(), Current::Found(row))));
            self.report.compared += records.len() as u64;
            let differences = judge.look(&records).await?;
            for record in records {
                let kind = differences.get(&record.id).map(|it| it.kind);
                if kind != Some(DifferenceKind::Missing) {
                    self.sums.seen_in_org(&record.id);
                }
                if kind.is_some() {
                    suspects.push(record);
                }
            }
            if suspects.len() >= RECORDS_JUDGED_AT_ONCE || page.next.is_none() {
                // A record that changed while the pages were read is on two of them.
                suspects.reverse();
                suspects.sort_by(|a, b| a.id.cmp(&b.id));
                suspects.dedup_by(|a, b| a.id == b.id);
                self.record(std::mem::take(&mut suspects)).await?;
            }
            pass.note(|progress| {
                progress.step = Step::Comparing;
                progress.compared = self.report.compared;
            });
            match page.next {
                Some(next) => query = next,
                None => return Ok(()),
            }
        }
    }

    async fn find_extra_rows(&mut self) -> Result<(), Failure> {
        let (judge, pass) = (self.judge, self.judge.pass);
        pass.step(Step::FindingExtraRows);
        let mut rows = 0;
        let mut ids = self.ids_after(None).await?;
        while !ids.is_empty() {
            rows += ids.len() as u64;
            ids.iter().for_each(|id| self.sums.seen_in_table(id));
            ids = self.ids_after(ids.last()).await?;
        }
        if !self.sums.has_doubts() {
            return Ok(());
        }
        if rows > SMALL_TABLE && !pass.options.allow_removals {
            self.removable = rows / 10;
        }

        let only_ids = Selection {
            only: Some(FieldSet::default()),
            ..Selection::default()
        };
        let mut doubted = Vec::new();
        let mut after = None;
        loop {
            let ids = self.ids_after(after.as_ref()).await?;
            after = ids.last().cloned();
            doubted.extend(ids.into_iter().filter(|id| self.sums.may_be_extra(id)));
            if doubted.len() >= IDS_AT_ONCE || after.is_none() {
                let mut suspects = judge.read(std::mem::take(&mut doubted), &only_ids).await?;
                suspects.retain(|suspect| suspect.row().is_none());
                self.record(suspects).await?;
                pass.step(Step::FindingExtraRows);
            }
            if self.removable == u64::MAX || after.is_none() {
                self.remove_unexplained().await?;
            }
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn ids_after(&self, id: Option<&String>) -> Result<Vec<String>, Failure> {
        let (table, database) = (self.judge.table, &self.judge.pass.verifier.tables.database);
        let condition = compare::is_present(table);
        retrying(|| table.ids(database, &condition, id, IDS_AT_ONCE)).await
    }

    /// Adds the real differences to the report, and mends those that the org accounts for.
    async fn record(&mut self, suspects: Vec<Suspect>) -> Result<(), Failure> {
        let mut to_read = Vec::new();
        for confirmed in self.judge.confirm(suspects).await? {
            let id = confirmed.difference.id.clone();
            self.report.add(confirmed.difference);
            if confirmed.is_unexplained {
                self.unexplained += 1;
                self.to_remove.push(id);
            } else {
                to_read.push(id);
            }
        }
        if self.unexplained > self.removable {
            self.report.withheld = self.unexplained;
            self.to_remove.clear();
        }
        self.mend(Reason::Verify, &to_read).await
    }

    async fn remove_unexplained(&mut self) -> Result<(), Failure> {
        let ids = std::mem::take(&mut self.to_remove);
        self.mend(Reason::Unconfirmed, &ids).await
    }

    async fn mend(&self, reason: Reason, ids: &[String]) -> Result<(), Failure> {
        let judge = self.judge;
        if !self.mends {
            return Ok(());
        }
        judge
            .pass
            .mend(judge.source, judge.object(), reason, ids)
            .await
    }
}
