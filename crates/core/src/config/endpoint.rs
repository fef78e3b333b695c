//! Settings that everything which calls an HTTP API has in common.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::deserialize_from_str;
use super::{Period, Setting};

/// How to log in to an HTTP API.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Auth {
    Basic {
        user: Setting,
        /// Leave it out if the API takes its key as the user name.
        password: Option<Setting>,
    },
    Bearer(Setting),
    /// The client credentials flow.
    OAuth(Box<OAuth>),
}

/// The OAuth client credentials flow.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: Setting,
    pub client_id: Setting,
    pub client_secret: Setting,
    pub scope: Option<Setting>,
    pub audience: Option<Setting>,
    #[serde(default)]
    #[schemars(with = "Option<ClientAuth>")]
    pub client_auth: ClientAuth,
}

/// Where the token request carries the client's id and secret.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Body,
    Basic,
    /// In the body, which is JSON and not a form.
    Json,
}

/// Calls per period, such as `10/s`, `600/m` or `100/15m`.
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
pub struct Rate(#[schemars(with = "String")] Duration);

deserialize_from_str!(Rate);

impl Rate {
    /// The time from one call to the next.
    pub fn spacing(self) -> Duration {
        self.0
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_spacing(text)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a rate, such as 10/s, 600/m or 100/15m"))
    }
}

fn parse_spacing(rate: &str) -> Option<Duration> {
    let (calls, period) = rate.split_once('/')?;
    let calls: u32 = calls.trim().parse().ok()?;
    let period = period.trim();
    // A bare unit, as in `10/s`, means one of it.
    let period: Period = if period.starts_with(char::is_alphabetic) {
        format!("1{period}").parse().ok()?
    } else {
        period.parse().ok()?
    };
    period
        .0
        .checked_div(calls)
        .filter(|spacing| !spacing.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_calls_per_period() {
        let spacing = |text: &str| {
            text.parse()
                .map(|rate: Rate| rate.spacing().as_millis())
                .ok()
        };
        assert_eq!(
            ["10/s", "600 / min", "100/15m"].map(spacing),
            [Some(100), Some(100), Some(9000)]
        );
        assert_eq!(
            ["10", "0/s", "1/0s", "-1/s", "5/", "5/often"].map(spacing),
            [None; 6]
        );
    }
}
