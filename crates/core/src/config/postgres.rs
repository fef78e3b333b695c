//! A route's `to: {postgres: ...}`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::http::timeout;
use super::values::positive;
use super::{ApiName, Config, ConfigError, Expression, Located, Period, Route, Setting, Target};

/// Mirrors records into PostgreSQL tables or, with `sql`, runs a statement for each event.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Postgres {
    /// `postgres://user:password@host/database?sslmode=verify-full`
    pub url: Setting,
    /// The schema that holds the tables. It is created if it is missing. The default is the connection's.
    pub schema: Option<Setting>,
    /// One statement to run for each event. Without it, the route is a mirror.
    pub sql: Option<Located<String>>,
    /// The values of `$1`, `$2` and so on.
    #[serde(default)]
    pub params: Vec<Expression>,
    /// What a mirror does with a deleted record's row.
    pub deletes: Option<Located<Deletes>>,
    /// Formulas and derived fields to mirror, although events do not carry them.
    #[serde(default)]
    pub derived: Vec<Located<ApiName>>,
    /// How often a mirror compares itself with the org, and mends what differs. The default is 7d,
    /// and 0 is never.
    pub verify: Option<Located<Period>>,
    /// How long one statement may take.
    #[serde(default = "timeout", deserialize_with = "positive")]
    #[schemars(with = "Option<Period>")]
    pub timeout: Period,
}

/// What a mirror does with a deleted record's row.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Deletes {
    /// Remove it.
    Hard,
    /// Set its `isdeleted`.
    Soft,
}

impl Config {
    /// Equal for files whose mirrors hold the same objects and fields, however else they differ.
    pub fn mirrored_hash(&self) -> String {
        let mut parts = Vec::new();
        for (name, route) in self.enabled_routes().filter(|(_, route)| route.is_mirror()) {
            parts.push(format!("route {name} {:?}", route.entities));
            if let Target::Postgres(postgres) = &route.to {
                parts.extend(postgres.derived.iter().map(|field| field.to_string()));
            }
            for source in route.sources().filter_map(|name| self.sources.get(name)) {
                parts.push(format!("source {:?}", source.objects()));
                parts.extend(source.exclude.iter().map(ToString::to_string));
            }
        }
        crate::keys::digest(parts.iter().map(String::as_str))
    }
}

impl Postgres {
    pub(super) fn check(&self, route: &Located<Route>) -> Result<(), ConfigError> {
        if route.is_mirror()
            && let Some(transform) = &route.transform
        {
            return Err(transform
                .place()
                .error("a mirror copies records as they are; to transform them, add sql"));
        }
        if route.writeback.is_some() && route.is_mirror() {
            return Err(
                route.error("a mirror would miss its own writeback; give that to another route")
            );
        }
        let deletes = self.deletes.as_ref().map(|key| &key.place);
        let derived = self.derived.first().map(|key| &key.place);
        let verify = self.verify.as_ref().map(|key| &key.place);
        let mirror_key = deletes.or(derived).or(verify);
        match (&self.sql, self.params.first(), mirror_key) {
            (Some(sql), ..) if sql.trim().is_empty() => {
                Err(sql.error("sql is empty; leave it out for a mirror"))
            }
            (Some(_), _, Some(key)) => {
                Err(key
                    .error("deletes, derived and verify are for a mirror, and this route has sql"))
            }
            (None, Some(param), _) => Err(param
                .place()
                .error("params are for sql, and this route has none")),
            _ => Ok(()),
        }
    }
}
