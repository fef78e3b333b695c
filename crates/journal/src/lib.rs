//! Every subject, stream, bucket and lease that Handoff keeps in NATS. It knows neither Salesforce nor targets.

mod ack_watermark;
mod blobs;
mod bucket;
mod capture;
mod connect;
mod consumer;
mod erase_guard;
mod error;
mod feed;
mod health;
mod hospital;
mod lease;
mod memory;
mod names;
mod org;
mod overview;
mod parents;
mod preflight;
mod presence;
mod provision;
mod publish;
mod queue;
mod requests;
mod retention;
mod routes;
mod scan;
mod search;
mod seen;
mod stream;

use std::sync::Arc;

pub use ack_watermark::AckWatermark;
pub use capture::{BatchRoom, Outgoing, Resumed, Writer};
pub use connect::{Connection, MINIMUM_SERVER};
pub use consumer::ConsumerState;
pub use error::{Error, Result};
pub use feed::{Delivery, Feed};
pub use health::{Component, Health, Problem, Reporter};
pub use hospital::HospitalShard;
pub use lease::{LEASE, Lease};
pub use memory::Memory;
pub use names::Names;
pub use overview::{Census, OpenCase, Overview, RouteOverview, Standing};
pub use presence::{Member, Role, RouteView};
pub use queue::{Queue, QueueMessage};
pub use retention::{Journaled, Survey};
pub use routes::RouteRecord;
pub use stream::StreamState;

use bucket::Bucket;
use stream::Stream;

/// One installation's stores. Cheap to clone.
#[derive(Clone)]
pub struct Journal(Arc<Stores>, Arc<Views>);

struct Stores {
    connection: Connection,
    names: Names,
    /// Made with the journal stream, so it changes when NATS is rebuilt.
    id: String,
    shards: u32,
    /// The routes that the file had when the journal was made.
    first_routes: Vec<String>,
    journal: Stream,
    hospital: Stream,
    checkpoints: Bucket,
    cases: Bucket,
    leases: Bucket,
    state: Bucket,
}

impl Journal {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn shards(&self) -> u32 {
        self.0.shards
    }

    pub fn connection(&self) -> &Connection {
        &self.0.connection
    }
}

impl crate::EventStore {
    /// How much the journal stream holds, and may hold.
    pub async fn usage(&self) -> Result<StreamState> {
        self.0.journal.state().await
    }

    /// The event at a sequence, unless that is a position or has been purged.
    pub async fn get(&self, sequence: u64) -> Result<Option<handoff_core::Envelope>> {
        let events = self.0.names.subjects("journal");
        let found = self
            .0
            .journal
            .after(sequence.saturating_sub(1), &events)
            .await?;
        found
            .filter(|message| message.sequence == sequence)
            .map(|message| message.decode())
            .transpose()
    }
}

impl crate::HospitalStore {
    pub async fn usage(&self) -> Result<StreamState> {
        self.0.hospital.state().await
    }
}

macro_rules! stores {
    ($($accessor:ident: $store:ident),*) => {
        #[derive(Default)]
        struct Views { $($accessor: std::sync::OnceLock<Box<$store>>),* }
        $(
            pub struct $store { journal: Journal }
            impl std::ops::Deref for $store { type Target = Journal; fn deref(&self) -> &Journal { &self.journal } }
            impl Journal {
                pub fn $accessor(&self) -> &$store {
                    self.1.$accessor.get_or_init(|| Box::new($store { journal: Journal(self.0.clone(), Arc::default()) }))
                }
            }
        )*
    };
}
stores!(events: EventStore, sources: SourceStore, parents: ParentStore, seen: SeenStore, routes: RouteStore, consumers: ConsumerStore, memory: MemoryStore, hospital: HospitalStore, leases: LeaseStore, members: MemberStore, retention: RetentionStore);
