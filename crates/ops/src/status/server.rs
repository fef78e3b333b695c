//! A NATS server that stores nothing. Programs cannot even say so then, and seem to be absent.

use bytesize::ByteSize;
use handoff_journal::{Error, Full, Journal, Names};

use super::Status;
use super::finding::{Finding, FindingKind};

impl Status {
    /// Puts first a reason why NATS stores nothing, in place of the problems that follow from it.
    pub fn blame_storage(&mut self, finding: Finding) {
        use FindingKind::{NoEdge, NotStoring, UnownedShards};
        let follows = |other: &Finding| matches!(other.kind, NoEdge | UnownedShards | NotStoring);
        self.problems.retain(|other| !follows(other));
        self.problems.insert(0, finding);
    }
}

/// Tries a write, if some problem could be the server's fault.
pub async fn diagnose(status: &Status, journal: &Journal) -> Option<Finding> {
    use FindingKind::{NoEdge, Stuck, UnownedShards};
    let is_symptom = |finding: &Finding| matches!(finding.kind, NoEdge | UnownedShards | Stuck);
    if !status.problems.iter().any(is_symptom) {
        return None;
    }
    match journal.try_write().await.err()? {
        Error::Full(Full::Server) => Some(server_full(&status.name, journal).await),
        // That has a finding of its own.
        Error::Full(Full::Store(_)) => None,
        error => Some(Finding::new(
            FindingKind::NotStoring,
            format!("NATS does not store a test message: {error}."),
            "See its log. If its disk has been full, free some space and restart the server.",
        )),
    }
}

async fn server_full(name: &str, journal: &Journal) -> Finding {
    let mut what = "The NATS server's store, or the account's share of it, is full, so capture \
                    and delivery stop."
        .to_owned();
    let names = Names(name.to_owned());
    if let Ok(Some(stream)) = journal.connection().largest_foreign_stream(&names).await {
        let (name, size) = (stream.name, ByteSize(stream.bytes));
        let limit = if stream.has_limit {
            ""
        } else {
            " and no limit"
        };
        what +=
            &format!(" The largest stream that is not Handoff's is {name}, with {size}{limit}.");
    }
    let advice = "Purge or limit what fills it, or raise the server's max_file_store. \
                  Handoff then goes on by itself.";
    Finding::new(FindingKind::ServerFull, what, advice).with_command("nats stream report")
}
