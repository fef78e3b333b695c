//! The last quarter of an hour's figures, for charts. They are kept in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use handoff_core::latency::Latency;
use handoff_core::time::seconds_between;
use handoff_ops::status::Status;
use jiff::Timestamp;
use serde::Serialize;

const KEPT_SECONDS: f64 = 900.0;

/// The oldest first.
#[derive(Clone, Default, Serialize)]
pub struct History(pub VecDeque<Arc<Sample>>);

#[derive(Serialize)]
pub struct Sample {
    #[serde(with = "handoff_core::time")]
    pub at: Timestamp,
    pub sources: BTreeMap<String, SourceSample>,
    pub routes: BTreeMap<String, RouteSample>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceSample {
    pub events_per_second: f64,
    pub ingestion_lag_seconds: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteSample {
    pub events_per_second: f64,
    pub processing_lag_seconds: f64,
    pub backlog: u64,
    pub latency: Option<Latency>,
}

impl History {
    pub fn add(&mut self, status: &Status) {
        let sources = status.sources.iter().map(|source| {
            let sample = SourceSample {
                events_per_second: source.events_per_second,
                ingestion_lag_seconds: source.ingestion_lag_seconds,
            };
            (source.name.clone(), sample)
        });
        let routes = status.routes.iter().map(|route| {
            let sample = RouteSample {
                events_per_second: route.events_per_second,
                processing_lag_seconds: route.processing_lag_seconds,
                backlog: route.backlog,
                latency: route.latency,
            };
            (route.name.clone(), sample)
        });
        self.0
            .retain(|sample| seconds_between(sample.at, status.at) <= KEPT_SECONDS);
        self.0.push_back(Arc::new(Sample {
            at: status.at,
            sources: sources.collect(),
            routes: routes.collect(),
        }));
    }
}
