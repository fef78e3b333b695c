//! jq's values, which are JSON's, and their order.

pub(crate) mod json;
mod number;
pub(crate) mod operators;
pub(crate) mod paths;

use std::cmp::Ordering;
use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use number::Number;

use crate::stop::{Result, unfit};

pub(crate) type Object = IndexMap<Arc<str>, Value>;

/// Clones share their contents, which are copied only when one of several owners changes them.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Arc<str>),
    Array(Arc<Vec<Value>>),
    Object(Arc<Object>),
}

impl Value {
    pub fn object<const N: usize>(entries: [(&str, Value); N]) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value));
        Object::from_iter(entries).into()
    }

    pub fn is_truthy(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number.as_f64()),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_key(&self) -> Result<Arc<str>> {
        match self {
            Self::String(key) => Ok(key.clone()),
            _ => Err(unfit(
                self,
                format!("Cannot use {} as object key", self.quoted()),
            )),
        }
    }

    pub fn has_nan(&self) -> bool {
        match self {
            Self::Number(number) => number.as_f64().is_nan(),
            Self::Array(items) => items.iter().any(Self::has_nan),
            Self::Object(entries) => entries.values().any(Self::has_nan),
            _ => false,
        }
    }

    /// What `.[]` gives.
    pub fn items(&self) -> Result<Vec<Value>> {
        match self {
            Self::Array(items) => Ok(items.to_vec()),
            Self::Object(entries) => Ok(entries.values().cloned().collect()),
            _ => Err(unfit(
                self,
                format!("Cannot iterate over {}", self.quoted()),
            )),
        }
    }

    /// The keys of [`Self::items`], if it has any.
    pub fn keys(&self) -> Option<Vec<Value>> {
        match self {
            Self::Array(items) => Some((0..items.len()).map(Self::from).collect()),
            Self::Object(entries) => Some(entries.keys().cloned().map(Self::String).collect()),
            _ => None,
        }
    }

    /// What `tostring` gives.
    pub fn text(&self) -> Result<Arc<str>> {
        match self {
            Self::String(text) => Ok(text.clone()),
            _ => Ok(json::to_string(self)?.into()),
        }
    }

    /// As jq's error messages show a value: `string ("a long tex...)`.
    pub fn quoted(&self) -> String {
        let mut json = json::to_string(self).unwrap_or_default();
        if json.len() > 14 {
            json = format!("{}...", String::from_utf8_lossy(&json.as_bytes()[..11]));
        }
        format!("{} ({json})", self.type_name())
    }

    /// Values sort by this first.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(false) => 1,
            Self::Bool(true) => 2,
            Self::Number(_) => 3,
            Self::String(_) => 4,
            Self::Array(_) => 5,
            Self::Object(_) => 6,
        }
    }

    /// The order of `sort`. Unlike `==`, it takes two NaNs as equal.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(left), Self::Number(right)) => left.compare(right),
            (Self::String(left), Self::String(right)) => left.cmp(right),
            (Self::Array(left), Self::Array(right)) => {
                first_difference(left.iter().zip(right.iter())).then(left.len().cmp(&right.len()))
            }
            (Self::Object(left), Self::Object(right)) => {
                let keys = sorted_keys(left);
                keys.cmp(&sorted_keys(right)).then_with(|| {
                    first_difference(keys.iter().map(|key| (&left[*key], &right[*key])))
                })
            }
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

fn sorted_keys(object: &Object) -> Vec<&str> {
    let mut keys: Vec<&str> = object.keys().map(|key| &**key).collect();
    keys.sort_unstable();
    keys
}

fn first_difference<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> Ordering {
    let mut orders = pairs.map(|(left, right)| left.compare(right));
    let difference = orders.find(|order| order.is_ne());
    difference.unwrap_or(Ordering::Equal)
}

macro_rules! value_from {
    ($($name:ident: $type:ty => $value:expr,)*) => {$(
        impl From<$type> for Value {
            fn from($name: $type) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    boolean: bool => Self::Bool(boolean),
    number: Number => Self::Number(number),
    float: f64 => Self::Number(float.into()),
    count: usize => (count as f64).into(),
    text: &str => Self::String(text.into()),
    text: String => Self::String(text.into()),
    items: Vec<Value> => Self::Array(Arc::new(items)),
    entries: Object => Self::Object(Arc::new(entries)),
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items.into_iter().map(T::into)).into()
    }
}
