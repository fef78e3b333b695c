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
    /// How long an answer is used.
    #[serde(default = "ttl")]
    #[schemars(with = "Option<Period>")]
    pub ttl: Period,
    /// How long "not found" is used.
    #[serde(default = "miss_ttl")]
    #[schemars(with = "Option<Period>")]
    pub miss_ttl: Period,
    /// How much JSON one worker keeps.
    #[serde(default = "max_bytes")]
    #[schemars(with = "Option<Size>")]
    pub max_bytes: Size,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordLookup {
    pub object: ApiName,
    /// The field that holds the key. Left out, it is the record's id.
    pub by: Option<ApiName>,
    /// Left out, the whole record.
    pub fields: Option<Vec<ApiName>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpLookup {
    /// With `{{ . }}` for the key.
    pub url: Setting,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub auth: Option<Auth>,
    #[serde(default = "timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
    pub ca_file: Option<Setting>,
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
