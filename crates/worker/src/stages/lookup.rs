//! Reference data, cached for all of a worker's routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use handoff_core::config::{self, Config, ConfigError, Located, RecordLookup};
use handoff_core::failure::Failure;
use handoff_core::{Envelope, Fields, keys};
use handoff_http::{Client, ClientCertificate, Method, Settings, StatusCode, UrlTemplate};
use handoff_salesforce::{FieldSet, Org, Selection, ids};
use moka::future::Cache;
use serde_json::Value;

use super::searches::{Search, SearchRules, Searches, finds_nothing};
use crate::metrics::CacheMetrics;
use crate::scope::VARIABLES;

const LARGEST_ANSWER: usize = 1 << 20;
const LONGEST_KEY: usize = 1024;
const GENERATIONS: usize = 4096;
const TURNS: usize = 512;

/// Every lookup that a route uses, by name.
pub struct Lookups(BTreeMap<String, Lookup>);

struct Lookup {
    origin: Origin,
    /// Answers as JSON text, which is a fraction of the size of parsed values.
    cache: Cache<(u64, String), Arc<str>>,
    /// Counters that are part of the cache's keys. Raising one invalidates the answers that hash to
    /// it, even those that are still being fetched.
    generations: Vec<AtomicU64>,
    /// Events that have searched for one key in vain take turns, so that only the first creates it.
    turns: Vec<tokio::sync::Mutex<()>>,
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

    /// What each lookup over HTTP finds when it tries its connection.
    pub async fn check(&self) -> Vec<(&str, Result<String, Failure>)> {
        let checks = self
            .0
            .iter()
            .filter_map(|(name, lookup)| match &lookup.origin {
                Origin::Http(client) => Some(async { (name.as_str(), client.check().await) }),
                Origin::Salesforce { .. } => None,
            });
        join_all(checks).await
    }

    /// Which of a route's lookups may search its target. `choosing` are those that choose its request.
    pub fn search_rules(
        config: &Config,
        route: &config::Route,
        choosing: &BTreeSet<String>,
    ) -> Result<SearchRules, ConfigError> {
        let mut rules = SearchRules::default();
        let config::Target::Http(target) = &route.to else {
            return Ok(rules);
        };
        let server = |url| UrlTemplate::compile(url, &VARIABLES).map(|url| url.sample().origin());
        for name in route.lookups.keys() {
            let Some(http) = config
                .lookups
                .get(name)
                .and_then(|lookup| lookup.http.as_ref())
            else {
                continue;
            };
            if choosing.contains(&**name) {
                rules.choosing.insert(name.to_string());
            } else if server(&http.url)? == server(&target.url)? {
                rules.on_target.insert(name.to_string());
            }
        }
        Ok(rules)
    }

    /// An object with each lookup's answer to its key. A null key has a null answer. The searches
    /// among them are dropped from the cache when the second value is.
    pub async fn answer(
        &self,
        keys: Fields,
        rules: &SearchRules,
    ) -> Result<(Value, Searches<'_>), Failure> {
        let mut wanted = Vec::new();
        for (name, key) in keys {
            if let Some(lookup) = self.0.get(&name) {
                let key = lookup
                    .key_text(key)
                    .map_err(|failure| named(&name, failure))?;
                wanted.push((name, lookup, key));
            }
        }
        let first_answers = wanted
            .iter()
            .map(|(name, lookup, key)| lookup.get(name, key.as_deref()));
        let first_answers = try_join_all(Vec::from_iter(first_answers)).await?;
        let mut answers = Fields::new();
        let mut searches = Searches::default();
        // Turns are taken in the order of the lookups' names, so two events cannot wait for each other.
        for ((name, lookup, key), mut answer) in wanted.into_iter().zip(first_answers) {
            let is_choosing = rules.choosing.contains(&name);
            if let Some(key) = key
                && (is_choosing || rules.on_target.contains(&name) && finds_nothing(&answer))
            {
                let mut turn = None;
                if is_choosing && finds_nothing(&answer) {
                    turn = Some(
                        lookup.turns[keys::number(&key) as usize % TURNS]
                            .lock()
                            .await,
                    );
                    answer = lookup.get(&name, Some(&key)).await?;
                }
                searches.add(Search::new(lookup.generation(&key), &answer, turn));
            }
            answers.insert(name, answer);
        }
        Ok((answers.into(), searches))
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
                client_certificate: ClientCertificate::new(&http.cert_file, &http.key_file)?,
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
        let generations = if matches!(origin, Origin::Salesforce { by: Some(_), .. }) {
            1
        } else {
            GENERATIONS
        };
        let generations = (0..generations).map(|_| AtomicU64::new(0)).collect();
        Ok(Self {
            origin,
            cache: cache.build(),
            generations,
            turns: (0..TURNS).map(|_| Default::default()).collect(),
            metrics: CacheMetrics::new(name),
        })
    }

    fn generation(&self, key: &str) -> &AtomicU64 {
        &self.generations[keys::number(key) as usize % self.generations.len()]
    }

    fn key_text(&self, key: Value) -> Result<Option<String>, Failure> {
        let key = match key {
            Value::Null => return Ok(None),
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
        Ok(Some(key))
    }

    async fn get(&self, name: &str, key: Option<&str>) -> Result<Value, Failure> {
        match key {
            Some(key) => Box::pin(self.get_cached(key))
                .await
                .map_err(|failure| named(name, failure)),
            None => Ok(Value::Null),
        }
    }

    async fn get_cached(&self, key: &str) -> Result<Value, Failure> {
        let fetch = async {
            Ok::<Arc<str>, Failure>(Box::pin(self.origin.fetch(key)).await?.to_string().into())
        };
        let entry = self
            .cache
            .entry((self.generation(key).load(Ordering::Relaxed), key.to_owned()));
        let json = entry.or_try_insert_with(fetch).await;
        self.metrics
            .count(json.as_ref().is_ok_and(|json| !json.is_fresh()));
        let json = json.map_err(Arc::unwrap_or_clone)?.into_value();
        json.parse()
            .map_err(|_| Failure::permanent("the answer is nested too deeply"))
    }
}

fn named(lookup: &str, failure: Failure) -> Failure {
    Failure {
        error: format!("lookup {lookup}: {}", failure.error),
        ..failure
    }
}

impl Origin {
    fn salesforce(config: &Config, record: &RecordLookup, org: &Org) -> Self {
        let excluded = config
            .sources
            .values()
            .filter(|source| source.may_carry(&record.object))
            .flat_map(|source| &source.exclude);
        let selection = Selection {
            exclude: FieldSet::new(excluded.map(|name| &**name)),
            only: record
                .fields
                .as_ref()
                .map(|fields| FieldSet::new(fields.iter().map(|name| &**name))),
            used_formulas: None,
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
