//! The `poll.http` key: rows from a JSON API.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::positive;
use crate::config::{Auth, ConfigError, Expression, Located, Period, Setting};

/// The URL, the headers and the body may use `$watermark` and `$cursor`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpPoll {
    pub url: Setting,
    /// With it, requests are POSTs.
    pub body: Option<Expression>,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub auth: Option<Auth>,
    /// Trust this authority as well as the system's.
    pub ca_file: Option<Setting>,
    /// A client certificate in PEM, with `key_file`.
    pub cert_file: Option<Setting>,
    pub key_file: Option<Setting>,
    #[serde(
        default = "crate::config::http::timeout",
        deserialize_with = "positive"
    )]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
    /// Gives the list of rows in a reply. Left out: the reply is the list.
    pub rows: Option<Expression>,
    /// Gives the link to the next page. Left out, and without `cursor`: the `Link` header's.
    pub next: Option<Expression>,
    /// Gives `$cursor` for the next page.
    pub cursor: Option<Expression>,
    /// The query parameter that carries the cursor, from the second page on.
    pub cursor_param: Option<Located<String>>,
}

impl HttpPoll {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        match (&self.next, &self.cursor, &self.cursor_param) {
            (Some(next), Some(_), _) => Err(next
                .place()
                .error("next and cursor are two ways to page; keep one")),
            (_, None, Some(param)) => {
                Err(param.error("cursor_param needs cursor, to find the cursor in a reply"))
            }
            _ => Ok(()),
        }
    }
}
