//! An entry of the `lookups` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::http::timeout;
use super::values::positive;
use super::{ApiName, Auth, Period, Setting, Size};

/// Reference data, from either `salesforce` or `http`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    pub salesforce: Option<RecordLookup>,
    pub http: Option<HttpLookup>,
    /// How long an answer is cached. The default is 10m.
    #[serde(default = "ttl")]
    #[schemars(with = "Option<Period>")]
    pub ttl: Period,
    /// How long "not found" is cached. The default is 10s.
    #[serde(default = "miss_ttl")]
    #[schemars(with = "Option<Period>")]
    pub miss_ttl: Period,
    /// The size of each worker's cache. The default is 4MiB.
    #[serde(default = "max_bytes")]
    #[schemars(with = "Option<Size>")]
    pub max_bytes: Size,
}

/// Looks up a Salesforce record.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordLookup {
    pub object: ApiName,
    /// The field that must equal the key. By default the key is the record's id.
    pub by: Option<ApiName>,
    /// The fields to read. The default is the whole record.
    pub fields: Option<Vec<ApiName>>,
}

/// Looks up JSON with an HTTP GET.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpLookup {
    /// The URL, with `{{ . }}` where the key goes.
    pub url: Setting,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub auth: Option<Auth>,
    #[serde(default = "timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
    pub ca_file: Option<Setting>,
    /// A client certificate in PEM, with `key_file`.
    pub cert_file: Option<Setting>,
    pub key_file: Option<Setting>,
}

fn ttl() -> Period {
    Period::seconds(600)
}

fn miss_ttl() -> Period {
    Period::seconds(10)
}

fn max_bytes() -> Size {
    Size(4 << 20)
}
