//! A schema registry with Confluent's API, and the framing by which a message names its schema.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use handoff_core::config::{ConfigError, SchemaRegistry};
use handoff_core::failure::Failure;
use handoff_http::header::ACCEPT;
use handoff_http::{Client, HeaderMap, HeaderValue, Method, Settings, StatusCode};
use moka::future::Cache;
use serde::Deserialize;
use serde_json::Value;

use super::avro::AvroSchema;
use crate::messages::json;

const TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_REPLY: usize = 4 << 20;
const SCHEMAS_KEPT: u64 = 200;
const MOST_REFERENCES: usize = 200;
const MEDIA_TYPES: &str = "application/vnd.schemaregistry.v1+json, application/json";
/// The registry's own codes for a subject, a version and a schema that it does not have. Any other
/// 404 means that the URL is wrong, which is no message's fault.
const NOT_REGISTERED: [u64; 3] = [40401, 40402, 40403];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(i32),
    Guid(u128),
}

pub struct Registry {
    client: Client,
    /// A schema never changes.
    formats: Cache<SchemaId, Arc<Format>>,
}

enum Format {
    Avro(AvroSchema),
    Json,
}

/// A schema as the registry gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    /// Absent for Avro.
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    subject: String,
    version: i64,
}

impl SchemaId {
    /// The schema that a header or the first bytes name, and the bytes that it describes.
    pub fn split<'a>(header: Option<&[u8]>, bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        match header.and_then(Self::prefix) {
            Some((id, _)) => Some((id, bytes)),
            None if bytes.first() == Some(&0) => Self::prefix(bytes),
            None => None,
        }
    }

    fn prefix(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => {
                let (id, rest) = rest.split_first_chunk()?;
                let id = i32::from_be_bytes(*id);
                // Ids are positive. A binary key can begin like any other, which a registry cannot be asked for.
                (id > 0).then_some((Self::Number(id), rest))
            }
            (1, rest) => {
                let (guid, rest) = rest.split_first_chunk()?;
                Some((Self::Guid(u128::from_be_bytes(*guid)), rest))
            }
            _ => None,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(guid) => apache_avro::Uuid::from_u128(*guid).fmt(f),
        }
    }
}

impl Registry {
    pub fn new(settings: &SchemaRegistry) -> Result<Self, ConfigError> {
        let client = Client::new(Settings {
            url: &settings.url,
            headers: &BTreeMap::new(),
            variables: &[],
            auth: settings.auth.as_ref(),
            ca_file: settings.ca_file.as_ref(),
            client_certificate: None,
            timeout: TIMEOUT,
            reply_limit: LARGEST_REPLY,
        })?;
        Ok(Self {
            client,
            formats: Cache::new(SCHEMAS_KEPT),
        })
    }

    /// Succeeds if the registry answers as one, whether or not it has a schema for the topic.
    pub async fn check(&self, topic: &str) -> Result<(), Failure> {
        let subject = format!("{topic}-value");
        let path = ["subjects", &subject, "versions", "latest"];
        self.get(&path).await.map(drop)
    }

    /// A permanent failure is the message's fault, or its schema's.
    pub async fn read(&self, id: SchemaId, bytes: &[u8]) -> Result<Value, Failure> {
        let format = self.formats.try_get_with(id, Box::pin(self.format(id)));
        match &*format.await.map_err(Arc::unwrap_or_clone)? {
            Format::Avro(schema) => schema.read(bytes),
            Format::Json => json::parse(bytes),
        }
    }

    async fn format(&self, id: SchemaId) -> Result<Arc<Format>, Failure> {
        let kind = match id {
            SchemaId::Number(_) => "ids",
            SchemaId::Guid(_) => "guids",
        };
        let unusable = |why: &str| Failure::permanent(format!("schema {id} {why}"));
        let registered = self.get(&["schemas", kind, &id.to_string()]).await?;
        let registered = registered.ok_or_else(|| unusable("is not in the registry"))?;
        let format = match registered.schema_type.as_deref() {
            None | Some("AVRO") => {
                let referenced = self.referenced(&registered).await?;
                let referenced = referenced
                    .ok_or_else(|| unusable("refers to a missing schema, or to too many"))?;
                let schema = AvroSchema::parse(&registered.schema, &referenced);
                Format::Avro(schema.map_err(|why| unusable(&format!("is not valid Avro: {why}")))?)
            }
            Some("JSON") => Format::Json,
            Some(other) => {
                return Err(unusable(&format!(
                    "is {other}; only Avro and JSON are read"
                )));
            }
        };
        Ok(Arc::new(format))
    }

    /// The text of every schema that this one needs, each after those that it needs itself.
    async fn referenced(&self, root: &Registered) -> Result<Option<Vec<String>>, Failure> {
        let mut texts = Vec::new();
        let mut seen = BTreeSet::new();
        let mut path = vec![(None, root.references.clone().unwrap_or_default())];
        while let Some((_, waiting)) = path.last_mut() {
            let Some(reference) = waiting.pop() else {
                texts.extend(path.pop().and_then(|(text, _)| text));
                continue;
            };
            if !seen.insert(reference.clone()) {
                continue;
            }
            let version = reference.version.to_string();
            let found = self
                .get(&["subjects", &reference.subject, "versions", &version])
                .await?;
            let Some(found) = found.filter(|_| seen.len() <= MOST_REFERENCES) else {
                return Ok(None);
            };
            path.push((Some(found.schema), found.references.unwrap_or_default()));
        }
        Ok(Some(texts))
    }

    /// `None` if the registry says that it has no such thing. Any failure is an outage.
    async fn get(&self, path: &[&str]) -> Result<Option<Registered>, Failure> {
        self.try_get(path).await.map_err(|failure| {
            let host = self.client.host();
            Failure::outage(format!("the schema registry at {host}: {}", failure.error))
        })
    }

    async fn try_get(&self, path: &[&str]) -> Result<Option<Registered>, Failure> {
        let mut url = self.client.url(&Value::Null, &[]).await?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MEDIA_TYPES))]);
        let reply = self.client.send(Method::GET, &url, headers, None).await?;
        if reply.status == StatusCode::NOT_FOUND
            && let Ok(error) = reply.json()
            && NOT_REGISTERED.contains(&error["error_code"].as_u64().unwrap_or_default())
        {
            return Ok(None);
        }
        if !reply.status.is_success() {
            return Err(reply.failure());
        }
        let registered = serde_json::from_value(reply.json()?).map(Some);
        registered.map_err(|_| Failure::permanent("the reply is not a schema"))
    }
}
