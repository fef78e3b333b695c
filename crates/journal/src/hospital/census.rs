//! Following the cases, without reading every case each time.

use std::collections::BTreeMap;
use std::sync::Arc;

use handoff_core::hospital::{Case, State};
use jiff::Timestamp;

use super::{CaseKey, EVERY_SUBJECT, HospitalStore};
use crate::Result;
use crate::nats::Message;

/// The little that an overview needs of a case that is not closed.
#[derive(Clone, Debug)]
pub struct OpenCase {
    pub id: u64,
    pub route: Arc<str>,
    pub state: State,
    pub error: Arc<str>,
}

/// What a reader keeps of each case. [`HospitalStore::catch_up`] reads only the cases that have
/// changed since it was last given this census.
pub struct Census<T = OpenCase> {
    /// The connection's epoch, and when the bucket was created. If either changes, the bucket may
    /// have been restored or made again, and its revisions then mean other writes.
    origin: Option<(u64, Timestamp)>,
    /// The last revision of the bucket that has been read.
    revision: u64,
    /// `None` for a case that is deleted, or that the reader does not want.
    cases: BTreeMap<CaseKey, Option<T>>,
}

/// A write to a case.
pub struct CaseChange {
    pub key: CaseKey,
    pub revision: u64,
    /// `None` if the write deleted it.
    pub case: Option<Case>,
}

impl<T> Default for Census<T> {
    fn default() -> Self {
        Self {
            origin: None,
            revision: 0,
            cases: BTreeMap::new(),
        }
    }
}

impl<T> Census<T> {
    /// The oldest first.
    pub fn cases(&self) -> impl Iterator<Item = &T> {
        self.cases.values().flatten()
    }
}

impl HospitalStore {
    /// The revision of the last write to any case.
    pub async fn revision(&self) -> Result<u64> {
        self.cases.last_revision().await
    }

    /// Calls `visit` with the latest write to each case that was written after `revision`, and
    /// moves `revision` on. No write that was made before the call is left out.
    pub async fn follow_cases(
        &self,
        revision: &mut u64,
        mut visit: impl FnMut(CaseChange),
    ) -> Result<()> {
        let stream = &self.cases.stream;
        let newest = self.revision().await?;
        let mut read = |message: Message, revision: &mut u64| {
            if let Some(key) = CaseKey::in_subject(&message.subject) {
                visit(CaseChange {
                    key,
                    revision: message.sequence,
                    case: message.decode_entry()?,
                });
            }
            *revision = message.sequence;
            Ok(())
        };
        while *revision < newest {
            let scan = stream.scan(*revision, EVERY_SUBJECT, |message| read(message, revision));
            scan.await?;
            if *revision >= newest {
                break;
            }
            // Either the last writes have expired, or a replica that lacks them has answered.
            match stream.first_after(*revision, EVERY_SUBJECT).await? {
                Some(message) => read(message, revision)?,
                None => *revision = newest,
            }
        }
        Ok(())
    }

    /// Brings a census up to date. `keep` says what to keep of each case that has changed.
    pub async fn catch_up<T>(
        &self,
        census: &mut Census<T>,
        mut keep: impl FnMut(Case) -> Option<T>,
    ) -> Result<()> {
        let stream = &self.cases.stream;
        let origin = Some((stream.connection.epoch(), stream.info().await?.created));
        if census.origin != origin {
            *census = Census {
                origin,
                ..Census::default()
            };
        }
        let Census {
            revision, cases, ..
        } = census;
        let note = |change: CaseChange| {
            cases.insert(change.key, change.case.and_then(&mut keep));
        };
        self.follow_cases(revision, note).await?;

        // A case that expires or is erased leaves no message to read. Only the count shows it.
        if stream.state().await?.subject_count < cases.len() as u64 {
            let present = stream.subjects(EVERY_SUBJECT).await?;
            cases.retain(|key, _| present.contains_key(&self.cases.subject(&key.to_string())));
        }
        Ok(())
    }

    /// The cases that are not closed, oldest first.
    pub(crate) async fn open_cases(&self, census: &mut Census) -> Result<Vec<OpenCase>> {
        self.catch_up(census, OpenCase::from_case).await?;
        Ok(census.cases().cloned().collect())
    }
}

impl OpenCase {
    fn from_case(case: Case) -> Option<Self> {
        if case.state.is_closed() {
            return None;
        }
        Some(Self {
            id: case.id,
            route: case.route.into(),
            state: case.state,
            error: case.error.into(),
        })
    }
}
