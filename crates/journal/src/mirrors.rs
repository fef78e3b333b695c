//! What is known of each PostgreSQL mirror. Workers and operators each write under a prefix that
//! their NATS user has.

use handoff_core::mirror::{MirrorState, Report, Upkeep};

use crate::Result;
use crate::installation::Installation;
use crate::names::STATE;
use crate::nats::Bucket;

/// A [`MirrorState`] for each mirror, kept until its route is removed.
pub struct MirrorStore {
    state: Bucket,
}

impl MirrorStore {
    pub(crate) fn new(installation: &Installation) -> Self {
        Self {
            state: installation.bucket(STATE),
        }
    }

    /// Empty if nothing is known.
    pub async fn get(&self, route: &str) -> Result<MirrorState> {
        let upkeep = self.state.get(&upkeep_key(route)).await?;
        Ok(MirrorState {
            upkeep: upkeep.unwrap_or_default(),
            by_operator: self.state.get(&report_key(route)).await?,
        })
    }

    pub async fn put_upkeep(&self, route: &str, upkeep: &Upkeep) -> Result<()> {
        self.state.put(&upkeep_key(route), upkeep).await
    }

    pub async fn put_operators_report(&self, report: &Report) -> Result<()> {
        let key = report_key(&report.route);
        self.state.put(&key, &report.abridged()).await
    }

    pub(crate) async fn copy_report(&self, from: &str, to: &str) -> Result<()> {
        match self.get(from).await?.by_operator {
            Some(report) => {
                self.put_operators_report(&Report {
                    route: to.to_owned(),
                    ..report
                })
                .await
            }
            None => Ok(()),
        }
    }

    /// The upkeep goes with the route's memory.
    pub(crate) async fn erase(&self, route: &str) -> Result<()> {
        self.state.remove(&report_key(route)).await
    }
}

fn upkeep_key(route: &str) -> String {
    format!("memory.{route}.mirror.upkeep")
}

/// It has one token more than a request's key, so it is never taken for one.
fn report_key(route: &str) -> String {
    format!("reconcile.mirror.{route}.report")
}
