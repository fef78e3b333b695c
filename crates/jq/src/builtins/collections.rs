//! Builtins for arrays and objects, and for values of any type.

use std::cmp::Ordering;

use super::streams::as_path;
use super::{Function, Table};
use crate::stop::{Mistake, Result, Stop, unfit, unfit_pair, unfit_value};
use crate::value::{Object, Value, operators, paths};

pub(super) const FUNCTIONS: Table<Function> = &[
    ("type", 0, |input, _| Ok(input.type_name().into())),
    ("length", 0, length),
    ("keys", 0, |input, _| Ok(sorted(keys(input)?))),
    ("keys_unsorted", 0, |input, _| Ok(keys(input)?.into())),
    ("has", 1, |input, key| has(input, &key[0]).map(Value::from)),
    ("contains", 1, contains),
    ("indices", 1, indices),
    ("add", 0, add),
    ("to_entries", 0, to_entries),
    ("from_entries", 0, from_entries),
    ("setpath", 2, set_path),
    ("delpaths", 1, delete_paths),
    ("sort", 0, |input, _| match input.as_array() {
        Some(items) => Ok(sorted(items.to_vec())),
        None => Err(unfit_value(
            input,
            "cannot be sorted, as it is not an array",
        )),
    }),
    ("_reverse", 0, |input, _| {
        Ok(input.items()?.into_iter().rev().collect())
    }),
    ("_sort_by", 1, |input, keys| {
        Ok(items_of(&sorted_by(input, &keys[0])?))
    }),
    ("_group_by", 1, |input, keys| {
        let pairs = sorted_by(input, &keys[0])?;
        Ok(pairs.chunk_by(|a, b| a.0 == b.0).map(items_of).collect())
    }),
    // Of equal items, the first is the least and the last is the greatest.
    ("_min_by", 1, |input, keys| {
        let pairs = keyed(input, &keys[0], "cannot be iterated over")?;
        Ok(pairs
            .min_by(by_key)
            .map_or(Value::Null, |least| least.1.clone()))
    }),
    ("_max_by", 1, |input, keys| {
        let pairs = keyed(input, &keys[0], "cannot be iterated over")?;
        Ok(pairs
            .max_by(by_key)
            .map_or(Value::Null, |most| most.1.clone()))
    }),
];

fn length(input: &Value, _: &[Value]) -> Result<Value> {
    Ok(match input {
        Value::Null => 0.into(),
        Value::Bool(_) => return Err(unfit_value(input, "has no length")),
        Value::Number(number) => number.magnitude().into(),
        Value::String(text) => text.chars().count().into(),
        Value::Array(items) => items.len().into(),
        Value::Object(entries) => entries.len().into(),
    })
}

fn keys(input: &Value) -> Result<Vec<Value>> {
    input
        .keys()
        .ok_or_else(|| unfit_value(input, "has no keys"))
}

fn has(input: &Value, key: &Value) -> Result<bool> {
    match (input, key) {
        (Value::Null, _) => Ok(false),
        (Value::Object(entries), Value::String(key)) => Ok(entries.contains_key(key)),
        (Value::Array(items), Value::Number(index)) => {
            Ok((0.0..items.len() as f64).contains(&index.as_f64().trunc()))
        }
        _ => {
            let (found, key) = (input.type_name(), key.type_name());
            let message = format!("Cannot check whether {found} has a {key} key");
            Err(unfit(input, message))
        }
    }
}

fn contains(whole: &Value, part: &[Value]) -> Result<Value> {
    if whole.rank() != part[0].rank() {
        let problem = "cannot have their containment checked";
        return Err(unfit_pair(Mistake::Type, whole, &part[0], problem));
    }
    Ok(is_within(&part[0], whole).into())
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::String(part), Value::String(whole)) => whole.contains(&**part),
        (Value::Array(parts), Value::Array(items)) => parts
            .iter()
            .all(|part| items.iter().any(|item| is_within(part, item))),
        (Value::Object(parts), Value::Object(entries)) => parts
            .iter()
            .all(|(key, part)| entries.get(key).is_some_and(|item| is_within(part, item))),
        _ => part == whole,
    }
}

/// In text it counts characters, as slices do. jq 1.7 counts bytes, which jq 1.8 corrects.
fn indices(input: &Value, part: &[Value]) -> Result<Value> {
    match (input, &part[0]) {
        (Value::String(text), Value::String(part)) => {
            let is_here = |byte| !part.is_empty() && text[byte..].starts_with(&**part);
            let starts = text.char_indices().enumerate();
            let found = starts.filter_map(|(index, (byte, _))| is_here(byte).then_some(index));
            Ok(found.collect())
        }
        (Value::Array(_), Value::Array(_)) => paths::index(input, &part[0]),
        (Value::Array(_), _) => paths::index(input, &part.to_vec().into()),
        (_, key) => paths::index(input, key),
    }
}

fn add(input: &Value, _: &[Value]) -> Result<Value> {
    let items = input.items()?;
    // Adding texts in pairs would copy the sum each time.
    let texts: Option<String> = items.iter().map(Value::as_str).collect();
    match texts {
        Some(sum) if !items.is_empty() => Ok(sum.into()),
        _ => items.into_iter().try_fold(Value::Null, operators::add),
    }
}

fn to_entries(input: &Value, _: &[Value]) -> Result<Value> {
    let entries = keys(input)?.into_iter().zip(input.items()?);
    let entry = |(key, value)| Value::object([("key", key), ("value", value)]);
    Ok(entries.map(entry).collect())
}

fn from_entries(input: &Value, _: &[Value]) -> Result<Value> {
    let mut object = Object::new();
    for entry in input.items()? {
        let mut key = Value::Null;
        for name in ["key", "Key", "name", "Name"] {
            if !key.is_truthy() {
                key = paths::index(&entry, &name.into())?;
            }
        }
        let name = match has(&entry, &"value".into())? {
            true => "value",
            false => "Value",
        };
        object.insert(key.as_key()?, paths::index(&entry, &name.into())?);
    }
    Ok(object.into())
}

fn set_path(input: &Value, arguments: &[Value]) -> Result<Value> {
    let mut changed = input.clone();
    paths::set(&mut changed, as_path(&arguments[0])?, arguments[1].clone())?;
    Ok(changed)
}

fn delete_paths(input: &Value, doomed: &[Value]) -> Result<Value> {
    let Some(doomed) = doomed[0].as_array() else {
        return Err(Mistake::Type.saying("Paths must be specified as an array"));
    };
    let mut changed = input.clone();
    paths::delete(&mut changed, doomed.to_vec())?;
    Ok(changed)
}

fn sorted(mut items: Vec<Value>) -> Value {
    items.sort_by(Value::compare);
    items.into()
}

/// An item's key, and the item.
type Keyed<'a> = (&'a Value, &'a Value);

fn keyed<'a>(
    input: &'a Value,
    keys: &'a Value,
    problem: &str,
) -> Result<impl Iterator<Item = Keyed<'a>> + use<'a>> {
    let (Some(items), Some(keys)) = (input.as_array(), keys.as_array()) else {
        return Err(unfit_pair(Mistake::Type, input, keys, problem));
    };
    // jq's order of such keys depends on its sorting algorithm.
    if keys.iter().filter(|&key| key.has_nan()).count() > 1 {
        return Err(Stop::Unsupported("compared NaN with NaN"));
    }
    Ok(keys.iter().zip(items))
}

fn by_key(left: &Keyed, right: &Keyed) -> Ordering {
    left.0.compare(right.0)
}

fn sorted_by<'a>(input: &'a Value, keys: &'a Value) -> Result<Vec<Keyed<'a>>> {
    let problem = "cannot be sorted, as they are not both arrays";
    let mut pairs: Vec<_> = keyed(input, keys, problem)?.collect();
    pairs.sort_by(by_key);
    Ok(pairs)
}

fn items_of(pairs: &[Keyed]) -> Value {
    pairs.iter().map(|(_, item)| (*item).clone()).collect()
}
