//! Reading, setting and deleting the parts of a value. A key is a string, a number, or a slice,
//! which is `{start, end}`.

use std::ops::Range;
use std::sync::Arc;

use super::{Object, Value};
use crate::stop::{Mistake, Result, Stop};

/// Setting an item beyond this would fill the memory with nulls.
const HIGHEST_INDEX: usize = 1 << 24;

pub(crate) fn index(value: &Value, key: &Value) -> Result<Value> {
    Ok(match (value, key) {
        (Value::Object(entries), Value::String(key)) => {
            entries.get(key).cloned().unwrap_or_default()
        }
        (Value::Array(items), Value::Number(key)) => {
            let item = position(key.as_f64(), items.len()).and_then(|index| items.get(index));
            item.cloned().unwrap_or_default()
        }
        (Value::Array(items), Value::Object(bounds)) => {
            items[slice(bounds, items.len())?].to_vec().into()
        }
        (Value::String(text), Value::Object(bounds)) => {
            let range = slice(bounds, text.chars().count())?;
            String::from_iter(text.chars().take(range.end).skip(range.start)).into()
        }
        (Value::Array(items), Value::Array(wanted)) => {
            let starts = 0..if wanted.is_empty() { 0 } else { items.len() };
            starts
                .filter(|&start| items[start..].starts_with(wanted))
                .collect()
        }
        (Value::Null, Value::String(_) | Value::Number(_) | Value::Object(_)) => Value::Null,
        _ => return Err(cannot_index(value, key)),
    })
}

fn cannot_index(value: &Value, key: &Value) -> Stop {
    let key = match key {
        Value::String(key) if key.len() < 30 => format!("string \"{key}\""),
        _ => key.type_name().to_owned(),
    };
    Mistake::Index.saying(format!("Cannot index {} with {key}", value.type_name()))
}

/// A negative index counts from the end.
fn position(index: f64, length: usize) -> Option<usize> {
    match index as isize {
        _ if index.is_nan() => None,
        whole @ ..0 => length.checked_add_signed(whole),
        whole => Some(whole.unsigned_abs()),
    }
}

fn slice(bounds: &Object, length: usize) -> Result<Range<usize>> {
    let length = length as f64;
    let bound = |name: &str, default: f64| match bounds.get(name) {
        Some(Value::Null) => Ok(default),
        Some(Value::Number(bound)) => Ok(match bound.as_f64() {
            bound if bound.is_nan() => default,
            bound if bound < 0.0 => bound + length,
            bound => bound.min(length),
        }),
        _ => Err(Mistake::Index.saying("Array/string slice indices must be integers")),
    };
    let start = bound("start", 0.0)? as usize;
    let end = bound("end", length)?.ceil() as usize;
    Ok(start..end.max(start))
}

pub(crate) fn get(value: &Value, path: &[Value]) -> Result<Value> {
    path.iter()
        .try_fold(value.clone(), |value, key| index(&value, key))
}

/// Makes the objects and arrays on the way that are missing.
pub(crate) fn set(value: &mut Value, path: &[Value], new: Value) -> Result<()> {
    let Some((key, rest)) = path.split_first() else {
        *value = new;
        return Ok(());
    };
    let mut part = index(value, key)?;
    if !matches!(key, Value::Object(_)) {
        // With one owner, the part is changed in place and not copied.
        put(value, key, Value::Null)?;
    }
    set(&mut part, rest, new)?;
    put(value, key, part)
}

fn put(value: &mut Value, key: &Value, new: Value) -> Result<()> {
    let refused = |message: &str| Err(Mistake::Index.saying(message));
    match (&*value, key) {
        (Value::Null, Value::String(_)) => *value = Object::new().into(),
        (Value::Null, _) => *value = Vec::new().into(),
        _ => {}
    }
    match (value, key) {
        (Value::Object(entries), Value::String(key)) => {
            Arc::make_mut(entries).insert(key.clone(), new);
        }
        (Value::Array(items), Value::Number(key)) => match position(key.as_f64(), items.len()) {
            None if key.as_f64().is_nan() => {
                return refused("Cannot set array element at NaN index");
            }
            None => return refused("Out of bounds negative array index"),
            Some(HIGHEST_INDEX..) => {
                return Err(Stop::Unsupported("set an item far beyond an array's end"));
            }
            Some(index) => {
                let items = Arc::make_mut(items);
                items.resize(items.len().max(index + 1), Value::Null);
                items[index] = new;
            }
        },
        (Value::Array(items), Value::Object(bounds)) => {
            let range = slice(bounds, items.len())?;
            let Value::Array(new) = new else {
                return refused("A slice of an array can only be assigned another array");
            };
            Arc::make_mut(items).splice(range, new.iter().cloned());
        }
        (Value::String(_), Value::Object(_)) => return refused("Cannot update string slices"),
        (value, key) => {
            let (key, value) = (key.type_name(), value.type_name());
            return refused(&format!("Cannot update field at {key} index of {value}"));
        }
    }
    Ok(())
}

/// Deletes all the paths at once, so that no deletion moves the item that another one means.
pub(crate) fn delete(value: &mut Value, mut paths: Vec<Value>) -> Result<()> {
    paths.sort_by(Value::compare);
    let paths = paths.iter().map(|path| {
        path.as_array().ok_or_else(|| {
            let found = path.type_name();
            Mistake::Type.saying(format!("Path must be specified as array, not {found}"))
        })
    });
    match &paths.collect::<Result<Vec<_>>>()?[..] {
        [[], ..] => *value = Value::Null,
        paths => delete_sorted(value, paths)?,
    }
    Ok(())
}

fn delete_sorted(value: &mut Value, paths: &[&[Value]]) -> Result<()> {
    let mut doomed = Vec::new();
    for group in paths.chunk_by(|left, right| left[0] == right[0]) {
        let key = &group[0][0];
        if group[0].len() == 1 {
            doomed.push(key);
            continue;
        }
        let mut part = index(value, key)?;
        if part != Value::Null {
            let rests: Vec<_> = group.iter().map(|path| &path[1..]).collect();
            delete_sorted(&mut part, &rests)?;
            put(value, key, part)?;
        }
    }
    remove(value, &doomed)
}

fn remove(value: &mut Value, keys: &[&Value]) -> Result<()> {
    let refused = |what: String| Err(Mistake::Index.saying(format!("Cannot delete {what}")));
    match value {
        _ if keys.is_empty() => {}
        Value::Null => {}
        Value::Object(entries) => {
            for key in keys {
                let Value::String(key) = key else {
                    return refused(format!("{} field of object", key.type_name()));
                };
                Arc::make_mut(entries).shift_remove(key);
            }
        }
        Value::Array(items) => {
            let mut stays = vec![true; items.len()];
            for key in keys {
                match key {
                    Value::Number(key) if key.as_f64().fract() != 0.0 => {
                        return Err(Stop::Unsupported("deleted at an index that is not whole"));
                    }
                    Value::Number(key) => {
                        let index = position(key.as_f64(), items.len());
                        if let Some(stays) = index.and_then(|index| stays.get_mut(index)) {
                            *stays = false;
                        }
                    }
                    Value::Object(bounds) => stays[slice(bounds, items.len())?].fill(false),
                    _ => return refused(format!("{} element of array", key.type_name())),
                }
            }
            let mut stays = stays.into_iter();
            Arc::make_mut(items).retain(|_| stays.next() == Some(true));
        }
        _ => return refused(format!("fields from {}", value.type_name())),
    }
    Ok(())
}
