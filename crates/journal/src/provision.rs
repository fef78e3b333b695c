//! Making the stores, and bringing them into line with the configuration.

use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::Config;
use handoff_core::timing::scaled;
use handoff_core::{FORMAT_VERSION, keys};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::hospital::last_case_id;
use crate::stream::{Stream, check_version};
use crate::{Bucket, Connection, Error, Journal, LEASE, Lease, Names, Result, Stores, erase_guard};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// With this much free, every store gets its largest default.
const PLENTY: u64 = 40 * GIB;
const NO_ROOM: u64 = 10047;
const NO_PEERS: u64 = 10005;
const NOT_CLUSTERED: u64 = 10074;

/// A stream as it should be.
struct Plan {
    stream: Stream,
    /// Settings that are only given when it is made.
    fixed: Value,
    /// Settings that follow the configuration.
    current: Value,
    /// Unless configured, its limit is the lesser of these bytes and this part of the free store. The parts leave a
    /// fifth over, because a server whose store is full cannot even renew a lease.
    share: (u64, u64),
}

impl Journal {
    /// Opens the stores, making or updating them first, and records the file's routes.
    pub async fn open(connection: &Connection, config: &Config) -> Result<Self> {
        let names = Names(config.name.to_string());
        let (leases, plans) = plans(connection, &names, config);
        if let Some(settings) = leases.wanted().await? {
            leases.apply(settings).await?;
        }
        if !is_ready(&plans).await? {
            // Measuring the free store reserves it for a moment, so only one program may be at it.
            let bucket = Bucket::new(connection, &names.store("leases"));
            let lease = loop {
                match Lease::acquire(&bucket, "setup", "setup").await? {
                    Some(lease) => break lease,
                    None => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            };
            let made = make(&names, &leases, &plans).await;
            lease.release().await;
            made?;
        }
        Self::enter(connection, config).await
    }

    /// Like [`Journal::open`], but leaves making and updating the stores to an edge. Whoever may update a stream may
    /// empty it, so a worker's NATS user is not given that right.
    pub async fn join(connection: &Connection, config: &Config) -> Result<Self> {
        let (leases, plans) = plans(connection, &Names(config.name.to_string()), config);
        for plan in plans.iter().rev().chain([&leases]) {
            plan.stream.info().await.map_err(|error| match error {
                Error::Missing(store) => {
                    Error::Missing(format!("{store}, which handoff-edge makes when it starts,"))
                }
                error => error,
            })?;
        }
        Self::enter(connection, config).await
    }

    async fn enter(connection: &Connection, config: &Config) -> Result<Self> {
        let journal = Self::attach(connection, config).await?;
        journal.check_shards(config)?;
        journal.routes().record_all(config).await?;
        Ok(journal)
    }

    pub fn check_shards(&self, config: &Config) -> Result<()> {
        if self.shards() != config.journal.shards {
            let (made, name) = (self.shards(), &config.name);
            let why = format!(
                "journal {name} was made with {made} shards, and that cannot change; set journal.shards to {made}"
            );
            return Err(config.journal.error(why).into());
        }
        Ok(())
    }

    /// Opens stores that exist, and changes nothing.
    pub async fn attach(connection: &Connection, config: &Config) -> Result<Self> {
        let names = Names(config.name.to_string());
        let stream = |kind| Stream {
            connection: connection.clone(),
            name: names.store(kind),
        };
        let bucket = |kind| Bucket::new(connection, &names.store(kind));
        let journal = stream("journal");
        let metadata = journal.info().await?.config["metadata"].take();
        let foreign = || {
            Error::Unsuitable(format!(
                "stream {} is not Handoff's; choose another name",
                journal.name
            ))
        };
        let note = |key: &str| {
            metadata[format!("handoff.{key}")]
                .as_str()
                .ok_or_else(foreign)
        };
        check_version(
            &journal.name,
            note("format")?.parse().map_err(|_| foreign())?,
        )?;
        Ok(Self(
            Arc::new(Stores {
                connection: connection.clone(),
                id: note("id")?.to_owned(),
                shards: note("shards")?
                    .parse()
                    .ok()
                    .filter(|shards| *shards > 0)
                    .ok_or_else(foreign)?,
                first_routes: note("routes")?.split(',').map(str::to_owned).collect(),
                hospital: stream("hospital"),
                checkpoints: bucket("checkpoints"),
                cases: bucket("cases"),
                leases: bucket("leases"),
                state: bucket("state"),
                journal,
                names,
            }),
            Arc::default(),
        ))
    }

    /// Ends when a store has been deleted or NATS has been rebuilt, after which the journal must be opened again.
    pub async fn replaced(&self) {
        let stores = &self.0;
        let buckets = [
            &stores.checkpoints,
            &stores.cases,
            &stores.leases,
            &stores.state,
        ];
        loop {
            tokio::time::sleep(scaled(Duration::from_secs(3))).await;
            for stream in [&stores.journal, &stores.hospital]
                .into_iter()
                .chain(buckets.map(|bucket| &bucket.stream))
            {
                match stream.info().await {
                    Err(Error::Missing(_)) => return,
                    Ok(info)
                        if info.config["metadata"]["handoff.id"]
                            .as_str()
                            .is_some_and(|id| id != stores.id) =>
                    {
                        return;
                    }
                    _ => {}
                }
            }
        }
    }
}

fn plans(connection: &Connection, names: &Names, config: &Config) -> (Plan, Vec<Plan>) {
    let plan = |name: String, fixed: Value, current: Value, share| Plan {
        stream: Stream {
            connection: connection.clone(),
            name,
        },
        fixed: merged(
            fixed,
            &json!({"storage": "file", "retention": "limits", "discard": "new", "allow_direct": true}),
        ),
        current: merged(current, &json!({"num_replicas": config.nats.replicas})),
        share,
    };
    let bucket = |kind: &str, more: Value, share| {
        let name = names.store(kind);
        let fixed = json!({"subjects": [format!("$KV.{name}.>")], "max_msgs_per_subject": 1, "allow_rollup_hdrs": true, "deny_delete": true});
        plan(format!("KV_{name}"), merged(fixed, &more), json!({}), share)
    };
    let limit = |size: Option<handoff_core::config::Size>| {
        size.map_or(json!({}), |size| json!({"max_bytes": size.0}))
    };
    let blobs = names.store("blobs");
    let routes: Vec<&str> = config.enabled_routes().map(|(name, _)| &**name).collect();
    let journal = json!({
        "subjects": [names.subjects("journal"), names.subjects("position")],
        "allow_atomic": true,
        "metadata": {
            "handoff.format": FORMAT_VERSION.to_string(),
            "handoff.id": keys::random_id(),
            "handoff.shards": config.journal.shards.to_string(),
            "handoff.routes": routes.join(","),
        },
    });
    let window = json!({"duplicate_window": config.journal.dedupe_window.0.as_nanos() as u64});
    let leases = bucket(
        "leases",
        json!({"max_age": scaled(LEASE).as_nanos() as u64}),
        (8 * MIB, 1),
    );
    // The journal comes last: whoever finds it finds the rest.
    let rest = vec![
        bucket("checkpoints", json!({}), (64 * MIB, 100)),
        bucket("state", json!({"allow_msg_ttl": true}), (4 * GIB, 10)),
        bucket("cases", json!({"allow_msg_ttl": true}), (2 * GIB, 10)),
        plan(
            format!("OBJ_{blobs}"),
            json!({"subjects": [format!("$O.{blobs}.C.>"), format!("$O.{blobs}.M.>")], "allow_rollup_hdrs": true}),
            json!({}),
            (GIB, 25),
        ),
        plan(
            names.store("hospital"),
            json!({"subjects": [names.subjects("hospital")]}),
            limit(config.hospital.max_bytes),
            (GIB, 20),
        ),
        plan(
            names.store("journal"),
            journal,
            merged(limit(config.journal.max_bytes), &window),
            (10 * GIB, 2),
        ),
    ];
    (leases, rest)
}

fn merged(mut settings: Value, more: &Value) -> Value {
    if let (Some(settings), Some(more)) = (settings.as_object_mut(), more.as_object()) {
        settings.extend(more.clone());
    }
    settings
}

async fn is_ready(plans: &[Plan]) -> Result<bool> {
    for plan in plans {
        if plan.wanted().await?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn make(names: &Names, leases: &Plan, plans: &[Plan]) -> Result<()> {
    let mut changes = Vec::new();
    for plan in plans {
        changes.extend(plan.wanted().await?.map(|change| (plan, change)));
    }
    let new = changes
        .iter()
        .filter(|(_, change)| matches!(change, Change::Create(_)));
    let configured: u64 = new
        .clone()
        .filter_map(|(plan, _)| plan.current["max_bytes"].as_u64())
        .sum();
    let free = if new.count() > 0 {
        free_store(leases, PLENTY + configured)
            .await?
            .saturating_sub(configured)
    } else {
        0
    };
    for (plan, mut change) in changes {
        if let (Change::Create(settings), None) = (&mut change, plan.current.get("max_bytes")) {
            settings["max_bytes"] = plan.share.0.min(free / plan.share.1).max(MIB).into();
        }
        if let (Change::Create(settings), true) =
            (&mut change, plan.stream.name == names.store("hospital"))
        {
            let cases = Bucket::new(&plan.stream.connection, &names.store("cases"));
            settings["first_seq"] = last_case_id(&cases).await?.map_or(0, |id| id + 1).into();
        }
        if matches!(change, Change::Create(_)) && plan.stream.name != names.stream("checkpoints") {
            erase_guard::refuse(&leases.stream).await?;
        }
        match plan.apply(change.clone()).await {
            Err(Error::Refused {
                code: erase_guard::CODE,
                ..
            }) => {
                erase_guard::note(&leases.stream, Some(&plan.stream.name)).await?;
                plan.apply(change).await?;
            }
            applied => applied?,
        }
    }
    erase_guard::note(&leases.stream, None).await
}

/// The server tells ordinary users nothing of its free store, but it refuses a limit that does not fit.
async fn free_store(probe: &Plan, enough: u64) -> Result<u64> {
    let settings = probe.stream.info().await?.config;
    let set_limit = |bytes: u64| {
        probe.stream.api::<IgnoredAny>(
            "STREAM.UPDATE",
            merged(settings.clone(), &json!({"max_bytes": bytes})),
        )
    };
    let (mut fits, mut too_much, mut next) = (probe.share.0, enough, enough);
    while fits < too_much - too_much / 16 {
        match set_limit(next).await {
            Ok(_) => fits = next,
            Err(
                Error::Full(_)
                | Error::Refused {
                    code: NO_ROOM | NO_PEERS,
                    ..
                },
            ) => too_much = next,
            Err(error) => return Err(error),
        }
        next = fits.midpoint(too_much);
    }
    set_limit(probe.share.0).await?;
    Ok(fits - probe.share.0)
}

#[derive(Clone)]
enum Change {
    Create(Value),
    Update(Value),
}

impl Plan {
    async fn wanted(&self) -> Result<Option<Change>> {
        let found = match self.stream.info().await {
            Ok(info) => info.config,
            Err(Error::Missing(_)) => {
                let settings = merged(
                    json!({"name": self.stream.name, "max_bytes": self.share.0}),
                    &self.fixed,
                );
                return Ok(Some(Change::Create(merged(settings, &self.current))));
            }
            Err(error) => return Err(error),
        };
        let wanted = merged(found.clone(), &self.current);
        if wanted == found {
            return Ok(None);
        }
        // The server meets a lower limit by deleting the oldest messages, delivered or not.
        let held = self.stream.state().await?.bytes;
        if wanted["max_bytes"] != found["max_bytes"]
            && wanted["max_bytes"]
                .as_u64()
                .is_some_and(|limit| limit < held + held / 4)
        {
            let is_lower = found["max_bytes"]
                .as_u64()
                .is_none_or(|now| wanted["max_bytes"].as_u64() < Some(now));
            if is_lower {
                let name = &self.stream.name;
                return Err(Error::Unsuitable(format!(
                    "{name} holds {held} bytes, too many to lower its max_bytes that far without losing some"
                )));
            }
        }
        Ok(Some(Change::Update(wanted)))
    }

    async fn apply(&self, change: Change) -> Result<()> {
        match change {
            Change::Create(settings) => make_stream(&self.stream, "STREAM.CREATE", settings).await,
            Change::Update(settings) => make_stream(&self.stream, "STREAM.UPDATE", settings).await,
        }
    }
}

pub(crate) async fn make_stream(stream: &Stream, verb: &str, settings: Value) -> Result<()> {
    let limit = settings["max_bytes"].clone();
    match stream.api::<IgnoredAny>(verb, settings).await {
        Err(Error::Full(_) | Error::Refused { code: NO_ROOM, .. }) => {
            Err(Error::Unsuitable(format!(
                "the NATS server has no room for {limit} more bytes ({}); lower max_bytes, or raise the server's max_file_store",
                stream.name
            )))
        }
        Err(Error::Refused {
            code: NOT_CLUSTERED,
            ..
        }) => Err(Error::Unsuitable(
            "the NATS server is not in a cluster; set nats.replicas to 1".to_owned(),
        )),
        made => made.map(drop),
    }
}
