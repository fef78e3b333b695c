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
    /// The one route that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The one source that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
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
    UnfinishedRename,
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
    FileMistake,
    ReloadRefused,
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
            route: None,
            source: None,
        }
    }

    pub(super) fn of_route(self, route: &str) -> Self {
        Self {
            route: Some(route.to_owned()),
            ..self
        }
    }

    pub(super) fn of_source(self, source: &str) -> Self {
        Self {
            source: Some(source.to_owned()),
            ..self
        }
    }

    pub(super) fn with_command(self, command: impl Into<String>) -> Self {
        Self {
            command: Some(command.into()),
            ..self
        }
    }
}
