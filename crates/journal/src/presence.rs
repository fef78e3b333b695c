//! Which programs are running, and what each says is wrong.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use handoff_core::news::{Digest, News};
use handoff_core::shards::ShardSet;
use handoff_core::text::printable;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Journal, Result};

/// What a running edge or worker says of itself. It is forgotten ten seconds after it last said it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: String,
    pub role: Role,
    pub host: String,
    pub pid: u32,
    pub version: String,
    pub config_hash: String,
    /// Whether an edge holds the lease.
    pub active: bool,
    pub pinned: Option<ShardSet>,
    pub shards: ShardSet,
    pub routes: BTreeMap<String, RouteView>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Edge,
    Worker,
}

/// A route as one worker runs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteView {
    /// The last change to the route's record that is in effect on all of this worker's shards.
    pub generation: u64,
    /// Why its breaker is open.
    pub breaker: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// Such as `source accounts` or `route erp`.
    pub about: String,
    pub cause: String,
    #[serde(with = "handoff_core::time")]
    pub since: Timestamp,
}

impl Member {
    pub fn new(role: Role, host: &str, config_hash: &str) -> Self {
        Self {
            id: handoff_core::keys::random_id(),
            role,
            host: host.to_owned(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_hash: config_hash.to_owned(),
            active: false,
            pinned: None,
            shards: ShardSet::default(),
            routes: BTreeMap::new(),
            problems: Vec::new(),
        }
    }
}

/// Whatever is stuck in this program now. A problem is logged when it appears, changes or ends, not on every retry.
#[derive(Clone, Default)]
pub struct Board {
    problems: watch::Sender<BTreeMap<String, Problem>>,
    news: watch::Sender<Digest>,
}

impl Board {
    pub fn raise(&self, about: &str, cause: impl Display) {
        let cause = printable(&cause.to_string(), 600);
        self.problems.send_if_modified(|problems| {
            let earlier = problems.get(about);
            let is_news = earlier.is_none_or(|earlier| earlier.cause != cause);
            if is_news {
                tracing::warn!("{about}: {cause}");
                let since = earlier.map_or_else(Timestamp::now, |earlier| earlier.since);
                problems.insert(about.to_owned(), Problem { about: about.to_owned(), cause, since });
            }
            is_news
        });
    }

    /// The problem is over.
    pub fn clear(&self, about: &str) {
        if self.withdraw(about) {
            tracing::info!("{about}: recovered");
        }
    }

    /// The problem is no longer this program's, whether or not it is over.
    pub fn withdraw(&self, about: &str) -> bool {
        self.problems.send_if_modified(|problems| problems.remove(about).is_some())
    }

    /// Something that has happened, for whoever is to be notified.
    pub fn tell(&self, news: News) {
        self.news.send_modify(|digest| digest.add(news));
    }

    pub fn take_news(&self) -> Digest {
        self.news.send_replace(Digest::default())
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.problems.borrow().values().cloned().collect()
    }
}

impl Journal {
    pub async fn announce(&self, member: &Member) -> Result<()> {
        self.0.leases.put(&format!("member.{}", member.id), member).await.map(drop)
    }

    pub async fn depart(&self, member: &Member) -> Result<()> {
        self.0.leases.remove(&format!("member.{}", member.id)).await
    }

    /// Keeps the running programs by key, each as it was first seen. Only newcomers are read, since every worker
    /// does this several times a second.
    pub async fn update_roster(&self, roster: &mut HashMap<String, Member>) -> Result<()> {
        let keys = self.0.leases.keys("member.*").await?;
        roster.retain(|key, _| keys.contains(key));
        for key in keys {
            if !roster.contains_key(&key)
                && let Some(member) = self.0.leases.get(&key).await?
            {
                roster.insert(key, member);
            }
        }
        Ok(())
    }

    pub async fn members(&self, role: Role) -> Result<Vec<Member>> {
        let mut members: Vec<Member> = self.0.leases.list("member.*").await?;
        members.retain(|member| member.role == role);
        Ok(members)
    }
}
