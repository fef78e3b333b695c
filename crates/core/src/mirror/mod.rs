//! What is known of whether a PostgreSQL mirror is equal to the org.

mod report;
mod upkeep;

pub use report::{Difference, DifferenceKind, ObjectReport, Progress, Report, Step};
pub use upkeep::{Refill, TableShape, Upkeep};

/// All that NATS holds about one mirror.
#[derive(Clone, Debug, Default)]
pub struct MirrorState {
    pub upkeep: Upkeep,
    /// What `handoff verify` last found.
    pub by_operator: Option<Report>,
}

impl MirrorState {
    /// Whether nothing is known to be wrong with the tables.
    pub fn is_believed_equal(&self) -> bool {
        let upkeep = &self.upkeep;
        upkeep.refills.is_empty()
            && upkeep.clearing.is_none()
            && upkeep.problems.is_empty()
            && upkeep.cannot_verify.is_none()
            && self.last_report().is_none_or(Report::is_equal)
    }

    /// The newest result, whoever made it.
    pub fn last_report(&self) -> Option<&Report> {
        let reports = self.upkeep.report.iter().chain(&self.by_operator);
        reports.max_by_key(|report| report.at)
    }
}
