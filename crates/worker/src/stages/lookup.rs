//! Reference data, cached for all of a worker's routes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use handoff_core::config::{self, Config, ConfigError, Located, RecordLookup};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, Fields, keys};
use handoff_http::{Client, Method, Settings, StatusCode};
use handoff_salesforce::{FieldSet, Org, Selection, ids};
use moka::future::Cache;
use serde_json::Value;

use crate::metrics::CacheMetrics;

const LARGEST_ANSWER: usize = 1 << 20;
const LONGEST_KEY: usize = 1024;
const GENERATIONS: usize = 4096;

/// Every lookup that a route uses, by name.
pub struct Lookups(HashMap<String, Lookup>);

struct Lookup {
    origin: Origin,
    /// Answers as JSON text, which is a fraction of the size of parsed values.
    cache: Cache<(u64, String), Arc<str>>,
    /// Counters that are part of the cache's keys. Raising one invalidates the answers that hash to
    /// it, even those that are still being fetched.
    generations: Vec<AtomicU64>,
    metrics: CacheMetrics,
}

/// Where a lookup gets its answers.
enum Origin {
    Salesforce {
        org: Org,
        object: String,
        by: Option<String>,
        selection: Selection,
    },
    Http(Box<Client>),
}

/// How long answers stay in the cache.
struct Lifetimes {
    found: Duration,
    missing: Duration,
}

impl Lookups {
    /// Only those that an enabled route uses.
    pub fn new(config: &Config, org: &Org) -> Result<Self, ConfigError> {
        let used = config.lookups.iter().filter(|(name, _)| {
            config
                .enabled_routes()
                .any(|(_, route)| route.lookups.contains_key(*name))
        });
        let lookups = used.map(|(name, settings)| {
            Ok((name.to_string(), Lookup::new(config, name, settings, org)?))
        });
        lookups.collect::<Result<_, _>>().map(Self)
    }

    /// An object with each lookup's answer to its key. A null key has a null answer.
    pub async fn answer(&self, keys: Fields) -> Result<Value, Failure> {
        let answers = keys.into_iter().filter_map(|(name, key)| {
            let lookup = self.0.get(&name)?;
            Some(async move {
                let named = |failure: Failure| Failure {
                    error: format!("lookup {name}: {}", failure.error),
                    ..failure
                };
                let answer = lookup.get(key).await.map_err(named)?;
                Ok::<_, Failure>((name, answer))
            })
        });
        Ok(try_join_all(answers).await?.into_iter().collect())
    }

    /// Forgets the cached answers that this event may have changed.
    pub fn invalidate(&self, envelope: &Envelope) {
        let Some(id) = envelope.refetchable() else {
            return;
        };
        for lookup in self.0.values() {
            if let Origin::Salesforce { object, .. } = &lookup.origin
                && object.eq_ignore_ascii_case(&envelope.entity)
            {
                lookup.generation(id).fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

impl Lookup {
    fn new(
        config: &Config,
        name: &str,
        settings: &Located<config::Lookup>,
        org: &Org,
    ) -> Result<Self, ConfigError> {
        let origin = match (&settings.salesforce, &settings.http) {
            (Some(record), None) => Origin::salesforce(config, record, org),
            (None, Some(http)) => Origin::Http(Box::new(Client::new(Settings {
                url: &http.url,
                headers: &http.headers,
                variables: &[],
                auth: http.auth.as_ref(),
                ca_file: http.ca_file.as_ref(),
                timeout: http.timeout.0,
                reply_limit: LARGEST_ANSWER,
            })?)),
            _ => return Err(settings.error("a lookup needs either salesforce or http")),
        };
        let cache = Cache::builder()
            .max_capacity(settings.max_bytes.0)
            .weigher(|(_, key): &(u64, String), json: &Arc<str>| {
                (key.len() + json.len() + 200) as u32
            })
            .expire_after(Lifetimes {
                found: settings.ttl.0,
                missing: settings.miss_ttl.0,
            });
        // An event names only its record's id. So if the key is another field, a change to any record
        // must invalidate every answer.
        let generations = if matches!(origin, Origin::Salesforce { by: None, .. }) {
            GENERATIONS
        } else {
            1
        };
        let generations = (0..generations).map(|_| AtomicU64::new(0)).collect();
        Ok(Self {
            origin,
            cache: cache.build(),
            generations,
            metrics: CacheMetrics::new(name),
        })
    }

    fn generation(&self, key: &str) -> &AtomicU64 {
        &self.generations[keys::number(key) as usize % self.generations.len()]
    }

    async fn get(&self, key: Value) -> Result<Value, Failure> {
        let key = match key {
            Value::Null => return Ok(Value::Null),
            Value::String(text) if text.len() <= LONGEST_KEY => text,
            Value::Number(_) | Value::Bool(_) => key.to_string(),
            _ => {
                return Err(Failure::permanent(format!(
                    "a key must be one value of up to {LONGEST_KEY} bytes"
                )));
            }
        };
        let key = match &self.origin {
            Origin::Salesforce { by: None, .. } => {
                ids::to_18(&key).ok_or_else(|| Failure::permanent("the key is not a record id"))?
            }
            _ => key,
        };
        let fetch =
            async { Ok::<Arc<str>, Failure>(self.origin.fetch(&key).await?.to_string().into()) };
        let entry = self
            .cache
            .entry((self.generation(&key).load(Ordering::Relaxed), key.clone()));
        let json = entry.or_try_insert_with(fetch).await;
        self.metrics
            .count(json.as_ref().is_ok_and(|json| !json.is_fresh()));
        let json = json.map_err(Arc::unwrap_or_clone)?.into_value();
        json.parse()
            .map_err(|_| Failure::permanent("the answer is nested too deeply"))
    }
}

impl Origin {
    fn salesforce(config: &Config, record: &RecordLookup, org: &Org) -> Self {
        let may_carry_it = |source: &&Located<config::Source>| {
            let objects = source.objects();
            objects.is_empty()
                || objects
                    .iter()
                    .any(|object| object.eq_ignore_ascii_case(&record.object))
        };
        let excluded = config
            .sources
            .values()
            .filter(may_carry_it)
            .flat_map(|source| &source.exclude);
        let selection = Selection {
            exclude: FieldSet::new(excluded.map(|name| &**name)),
            only: record
                .fields
                .as_ref()
                .map(|fields| FieldSet::new(fields.iter().map(|name| &**name))),
        };
        let by = record
            .by
            .as_ref()
            .filter(|by| !by.eq_ignore_ascii_case("Id"))
            .map(ToString::to_string);
        Self::Salesforce {
            org: org.clone(),
            object: record.object.to_string(),
            by,
            selection,
        }
    }

    async fn fetch(&self, key: &str) -> Result<Value, Failure> {
        match self {
            Self::Salesforce {
                org,
                object,
                by,
                selection,
            } => {
                let Some(mut row) = org
                    .find(object, by.as_deref().unwrap_or("Id"), key, selection)
                    .await?
                else {
                    return Ok(Value::Null);
                };
                row.fields.insert("Id".to_owned(), row.id.into());
                Ok(row.fields.into())
            }
            Self::Http(client) => {
                let url = client.url(&key, &[]).await?;
                let headers = client.headers(&key, &[]).await?;
                let reply = client.send(Method::GET, &url, headers, None).await?;
                match reply.status {
                    StatusCode::NOT_FOUND => Ok(Value::Null),
                    status if status.is_success() => reply.json(),
                    _ => Err(reply.failure()),
                }
            }
        }
    }
}

impl<K> moka::Expiry<K, Arc<str>> for Lifetimes {
    fn expire_after_create(&self, _: &K, json: &Arc<str>, _: Instant) -> Option<Duration> {
        Some(if &**json == "null" {
            self.missing
        } else {
            self.found
        })
    }
}
