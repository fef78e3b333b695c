//! Taking values out of the stores, and out of the server's files.
//!
//! The server overwrites a stream's message if it is asked to. It cannot be asked to overwrite a
//! bucket's entry, or a message that is already removed. Those leave its files only with their
//! block: when that is empty, or is compacted for being less than half full.

use handoff_core::hospital::{Case, Decision, Note};
use handoff_core::keys;
use jiff::Timestamp;

use super::{ErasureStore, FoundNote, FoundParked};
use crate::events::Blobs;
use crate::hospital::{self, Stubs};
use crate::names::{CASES, HOSPITAL, JOURNAL};
use crate::{AuditStore, CaseKey, Result};

/// No route's name can have an `=`.
const FILLER: &str = "=filler";

impl ErasureStore {
    /// Removes events from the journal, and tells the audit first.
    pub async fn overwrite_events(&self, sequences: &[u64]) -> Result<()> {
        let holes = sequences.iter().map(|&sequence| sequence..=sequence);
        let audit = AuditStore::new(&self.installation);
        audit.declare_holes(holes.collect()).await?;
        let journal = self.installation.stream(JOURNAL);
        for &sequence in sequences {
            journal.overwrite(sequence).await?;
        }
        Ok(())
    }

    pub async fn overwrite_blob(&self, name: &str) -> Result<()> {
        Blobs::new(&self.installation).overwrite(name).await
    }

    /// Finishes with those whose overwriting was cut short. Nothing tells whose they are.
    pub async fn overwrite_broken_blobs(&self) -> Result<()> {
        let blobs = Blobs::new(&self.installation);
        for object in blobs.stored_before(Timestamp::MAX).await? {
            if !blobs.is_whole(&object).await? {
                blobs.overwrite(&object.name).await?;
            }
        }
        Ok(())
    }

    /// Removes a parked event's message. If its stub stays, the shard's owner parks it again from that.
    pub async fn overwrite_parked(&self, id: u64) -> Result<()> {
        self.installation.stream(HOSPITAL).overwrite(id).await
    }

    pub async fn remove_stub(&self, id: u64, found: &FoundParked) -> Result<()> {
        let sequence_key = &found.parked.envelope.sequence_key;
        let shard = keys::shard(sequence_key, self.installation.shards);
        let stubs = Stubs::new(&self.installation, &found.route, shard);
        stubs.delete(id).await
    }

    pub async fn remove_case(&self, case: &Case) -> Result<()> {
        let cases = self.installation.bucket(CASES);
        cases.delete(&CaseKey::of(case).to_string()).await
    }

    /// Takes the values out of an open case that has to stay.
    pub async fn redact_case(&self, case: &Case) -> Result<()> {
        let redacted = |stored: Option<&Case>| {
            let mut case = stored.filter(|case| !case.state.is_closed())?.clone();
            case.erase_values();
            (stored != Some(&case)).then_some(case)
        };
        let cases = self.installation.bucket(CASES);
        let key = CaseKey::of(case).to_string();
        cases.update(&key, redacted).await.map(drop)
    }

    /// Takes a repair out of a note. The rest of a note holds no values.
    pub async fn redact_note(&self, FoundNote(key): &FoundNote) -> Result<()> {
        let redacted = |stored: Option<&Note>| {
            let mut note = stored?.clone();
            let Some(Decision::Replace(replacement)) = &mut note.decision else {
                return None;
            };
            replacement.edit.take().map(|_| note)
        };
        self.state.update(key, redacted).await.map(drop)
    }

    /// Gets the cases' earlier versions out of the server's files.
    pub async fn rewrite_cases(&self) -> Result<()> {
        let cases = self.installation.bucket(CASES);
        cases.rewrite(FILLER, |_, _| true).await
    }

    /// The same for the state bucket. Every lane must have restarted since its revision was `restart`.
    ///
    /// Entries whose revision has a meaning stay where they are: polled rows, and the markers that
    /// running lanes are fenced on.
    pub async fn rewrite_state(&self, restart: u64) -> Result<()> {
        let may_move = |key: &str, revision: u64| {
            !key.starts_with("seen.") && (revision <= restart || !hospital::is_marker(key))
        };
        self.state.rewrite(FILLER, may_move).await
    }

    /// Has the server compact the hospital's newest block, which holds events that were parked and
    /// have left. Parked events cannot be moved, so older blocks are out of reach.
    pub async fn compact_hospital(&self) -> Result<()> {
        let names = &self.installation.names;
        let subject = names.hospital(FILLER, Some(0), hospital::MARKER);
        let hospital = self.installation.stream(HOSPITAL);
        hospital.fill_block(&subject).await
    }
}
