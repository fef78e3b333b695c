//! The hospital's filters, as a URL, a form or a JSON body has them.

use handoff_core::hospital::State;
use handoff_core::time::past_time;
use handoff_ops::hospital::Filter;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};

/// The names and values of a query or a form. A name may come several times.
pub type Pairs = Vec<(String, String)>;

/// Empty text is no condition. An unknown key is refused, since ignoring it would select more cases.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaseFilter {
    pub route: String,
    /// Separated by commas.
    pub state: String,
    pub record: String,
    pub error: String,
    pub since: String,
    pub cause: String,
}

/// Removes a name from `pairs`, and gives its last value or empty text.
pub fn take(pairs: &mut Pairs, name: &str) -> String {
    let values = pairs.extract_if(.., |(key, _)| key == name);
    values.last().map(|(_, value)| value).unwrap_or_default()
}

/// The same for a whole number.
pub fn take_number(pairs: &mut Pairs, name: &str) -> Result<Option<usize>> {
    let text = take(pairs, name);
    let number = given(&text).map(|text| text.parse()).transpose();
    number.map_err(|_| Error::bad_request(format!("{name} must be a whole number")))
}

/// Text without the space around it, unless nothing else is left.
pub fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl CaseFilter {
    pub fn from_pairs(pairs: Pairs) -> Result<Self> {
        serde_json::from_value(Value::from_iter(pairs)).map_err(Error::bad_request)
    }

    /// The conditions that are set.
    pub fn pairs(&self) -> Vec<(&'static str, &str)> {
        let all = [
            ("route", &self.route),
            ("state", &self.state),
            ("record", &self.record),
            ("error", &self.error),
            ("since", &self.since),
            ("cause", &self.cause),
        ];
        let set = all.into_iter().filter(|(_, value)| !value.is_empty());
        set.map(|(name, value)| (name, value.as_str())).collect()
    }

    /// `path`, with these conditions and `more` as its query.
    pub fn url(&self, path: &str, more: &[(&str, &str)]) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        match query.extend_pairs(self.pairs()).extend_pairs(more).finish() {
            query if query.is_empty() => path.to_owned(),
            query => format!("{path}?{query}"),
        }
    }

    pub fn parse(&self) -> Result<Filter> {
        let since = given(&self.since).map(|text| past_time(&text)).transpose();
        let cause = given(&self.cause).map(|text| text.parse()).transpose();
        let states = self
            .state
            .split(',')
            .filter_map(given)
            .map(|name| name.parse::<State>().map_err(Error::bad_request));
        Ok(Filter {
            route: given(&self.route),
            states: states.collect::<Result<_>>()?,
            record: given(&self.record),
            error: given(&self.error),
            since: since.map_err(Error::bad_request)?,
            cause: cause.map_err(|_| Error::bad_request("cause is not the id of a cause"))?,
        })
    }
}
