//! Every subject, stream, bucket and lease that Handoff keeps in NATS. It knows neither Salesforce
//! nor targets.
//!
//! Start at [`Journal`], which hands out one small store for each kind of thing that is kept. An
//! edge adds events with a [`Writer`], and a worker takes them from a [`Feed`].

mod audit;
mod consumers;
mod erasure;
mod error;
mod events;
mod feed;
mod floors;
mod format;
mod health;
mod hospital;
mod installation;
mod leases;
mod losses;
mod members;
mod memory;
mod mirrors;
mod missed_resets;
mod names;
mod nats;
mod notes;
mod open;
mod outbox;
mod overview;
mod own_writes;
mod parents;
mod provision;
mod retention;
mod route_record;
mod routes;
mod seen;
mod sources;

use std::sync::Arc;

pub use audit::{Audit, AuditMark, AuditStore, Hole};
pub use consumers::ConsumerStore;
pub use erasure::{
    EDGES_KNOW_WITHIN, ErasureStore, FoundInHospital, FoundNote, FoundParked, Sought,
};
pub use error::{Error, Full, Outage, Result};
pub use events::{EventStore, Journaled};
pub use feed::{AckWatermark, Acks, Delivery, Feed, ParsedEvents, Pulled, WindowLimits};
pub use health::{Component, Health, Problem, Reporter};
pub use hospital::{
    CaseChange, CaseKey, Census, HospitalShard, HospitalStore, OpenCase, QueueId, Stock,
};
pub use leases::{LEASE, Lease, LeaseStore, while_held};
pub use losses::{LossStore, Losses};
pub use members::{ANNOUNCE_EVERY, Member, MemberStore, Role, Roster, RouteView, RunningCall};
pub use memory::{LastEcho, Memory, MemoryStore, Seed};
pub use mirrors::MirrorStore;
pub use names::Names;
pub use nats::{Connection, ConsumerState, MINIMUM_SERVER, Published, StreamState, WriteFailure};
pub use notes::{CallMarker, Doubt, NoteShard, StoredNotes};
pub use outbox::Outbox;
pub use overview::{Overview, RouteOverview};
pub use own_writes::{OwnWriteStore, OwnWrites};
pub use parents::ParentStore;
pub use provision::{ForeignStream, History};
pub use retention::{RetentionStore, Survey, Unfinished};
pub use route_record::{FilterRecord, RouteRecord};
pub use routes::{RouteStore, Standing};
pub use seen::SeenStore;
pub use sources::{
    Around, BatchRoom, Dropped, MissingParent, Outgoing, Queue, QueueMessage, Resumed, SourceStore,
    Taken, Writer,
};

use installation::Installation;

/// All that one installation keeps in NATS. Cheap to clone.
///
/// An edge gets one from [`Journal::open`], a worker from [`Journal::join`], and an operator's
/// command from [`Journal::attach`].
#[derive(Clone)]
pub struct Journal(Arc<Stores>);

struct Stores {
    installation: Arc<Installation>,
    events: EventStore,
    sources: SourceStore,
    parents: ParentStore,
    seen: SeenStore,
    routes: RouteStore,
    consumers: ConsumerStore,
    memory: MemoryStore,
    own_writes: OwnWriteStore,
    mirrors: MirrorStore,
    hospital: HospitalStore,
    leases: LeaseStore,
    losses: LossStore,
    members: MemberStore,
    retention: RetentionStore,
    audit: AuditStore,
    erasures: ErasureStore,
}

impl Journal {
    fn new(installation: Installation) -> Self {
        let installation = Arc::new(installation);
        Self(Arc::new(Stores {
            events: EventStore::new(&installation),
            sources: SourceStore::new(&installation),
            parents: ParentStore::new(&installation),
            seen: SeenStore::new(&installation),
            routes: RouteStore::new(&installation),
            consumers: ConsumerStore::new(&installation),
            memory: MemoryStore::new(&installation),
            own_writes: OwnWriteStore::new(&installation),
            mirrors: MirrorStore::new(&installation),
            hospital: HospitalStore::new(&installation),
            leases: LeaseStore::new(&installation),
            losses: LossStore::new(&installation),
            members: MemberStore::new(&installation),
            retention: RetentionStore::new(&installation),
            audit: AuditStore::new(&installation),
            erasures: ErasureStore::new(&installation),
            installation,
        }))
    }

    /// Chosen at random when the journal stream is made. Sequences mean something only together
    /// with it, since a rebuilt NATS counts from 1 again.
    pub fn id(&self) -> &str {
        &self.0.installation.journal_id
    }

    /// How many shards the journal was made with. It never changes.
    pub fn shards(&self) -> u32 {
        self.0.installation.shards
    }

    pub fn connection(&self) -> &Connection {
        &self.0.installation.connection
    }

    /// The captured events.
    pub fn events(&self) -> &EventStore {
        &self.0.events
    }

    /// Each source's position, and the means to write its events.
    pub fn sources(&self) -> &SourceStore {
        &self.0.sources
    }

    /// The parent that orders each record's events under an aggregate key.
    pub fn parents(&self) -> &ParentStore {
        &self.0.parents
    }

    /// The rows that polls have seen.
    pub fn seen(&self) -> &SeenStore {
        &self.0.seen
    }

    /// What is recorded about each route.
    pub fn routes(&self) -> &RouteStore {
        &self.0.routes
    }

    /// Each route's place in each shard.
    pub fn consumers(&self) -> &ConsumerStore {
        &self.0.consumers
    }

    /// What routes remember about records.
    pub fn memory(&self) -> &MemoryStore {
        &self.0.memory
    }

    /// What `salesforce` targets have written.
    pub fn own_writes(&self) -> &OwnWriteStore {
        &self.0.own_writes
    }

    /// What is known of PostgreSQL mirrors.
    pub fn mirrors(&self) -> &MirrorStore {
        &self.0.mirrors
    }

    /// Parked events and their cases.
    pub fn hospital(&self) -> &HospitalStore {
        &self.0.hospital
    }

    /// Which program captures, and which owns each shard.
    pub fn leases(&self) -> &LeaseStore {
        &self.0.leases
    }

    /// What has been lost.
    pub fn losses(&self) -> &LossStore {
        &self.0.losses
    }

    /// The programs that are running.
    pub fn members(&self) -> &MemberStore {
        &self.0.members
    }

    /// The search for messages that the journal has lost.
    pub fn audit(&self) -> &AuditStore {
        &self.0.audit
    }

    /// The records that operators have erased.
    pub fn erasures(&self) -> &ErasureStore {
        &self.0.erasures
    }

    /// Removal of what every route has finished.
    pub fn retention(&self) -> &RetentionStore {
        &self.0.retention
    }
}
