//! Something that is wrong, and what mends it.

use serde::Serialize;

/// One problem in a [`Status`](super::Status).
#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// What is wrong, as a sentence.
    pub what: String,
    /// What to do about it, as a sentence.
    pub advice: String,
    /// A command line that mends it or tells more.
    pub command: Option<String>,
}

/// What scripts go by. `docs/operations.md` says when each is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    DiskFull,
    ServerFull,
    NotStoring,
    DataLost,
    OldCheckpoint,
    NoEdge,
    UnownedShards,
    JournalFilling,
    StoreFilling,
    Stuck,
    SilentSource,
    RouteNotInFile,
    UnfinishedReplay,
    RoutePaused,
    BreakerOpen,
    SlowCall,
    UnknownField,
    RouteBehind,
    /// A suggestion, and no problem.
    LimitedByRoundTrips,
    RouteNotStarted,
    Cases,
    MirrorBlocked,
    MirrorRefilling,
    MirrorClearing,
    MirrorDiffers,
    MirrorNeedsConsent,
    ConfigDiffers,
    VersionsDiffer,
    UnreportedDeletes,
    DeliveriesRunningOut,
    ApiCallsRunningOut,
}

impl Finding {
    pub fn new(kind: FindingKind, what: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            kind,
            what: what.into(),
            advice: advice.into(),
            command: None,
        }
    }

    pub(super) fn with_command(self, command: impl Into<String>) -> Self {
        Self {
            command: Some(command.into()),
            ..self
        }
    }
}
