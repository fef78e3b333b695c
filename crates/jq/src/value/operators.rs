//! Arithmetic and comparisons.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Object, Value};
use crate::stop::{Mistake, Result, Stop, unfit_pair, unfit_value};

pub(crate) type Operator = fn(Value, Value) -> Result<Value>;

/// The function for a symbol such as `+` or `<=`.
pub(crate) fn named(symbol: &str) -> Option<Operator> {
    Some(match symbol {
        "+" => add,
        "-" => subtract,
        "*" => multiply,
        "/" => divide,
        "%" => remainder,
        "==" => |left, right| Ok((left == right).into()),
        "!=" => |left, right| Ok((left != right).into()),
        "<" => |left, right| Ok(order(&left, &right)?.is_lt().into()),
        "<=" => |left, right| Ok(order(&left, &right)?.is_le().into()),
        ">" => |left, right| Ok(order(&left, &right)?.is_gt().into()),
        ">=" => |left, right| Ok(order(&left, &right)?.is_ge().into()),
        "//" => |left, right| Ok(if left.is_truthy() { left } else { right }),
        _ => return None,
    })
}

fn order(left: &Value, right: &Value) -> Result<Ordering> {
    match left.compare(right) {
        Ordering::Equal if left != right => Err(Stop::Unsupported("compared NaN with NaN")),
        order => Ok(order),
    }
}

fn cannot_be(verb: &str, left: &Value, right: &Value) -> Stop {
    let problem = format!("cannot be {verb}");
    unfit_pair(Mistake::Arithmetic, left, right, &problem)
}

fn by_zero(verb: &str, left: &Value, right: &Value) -> Stop {
    let problem = format!("cannot be {verb} because the divisor is zero");
    unfit_pair(Mistake::DivisionByZero, left, right, &problem)
}

pub(crate) fn negate(value: &Value) -> Result<Value> {
    match value {
        Value::Number(number) => Ok(number.negated().into()),
        _ => Err(unfit_value(value, "cannot be negated")),
    }
}

pub(crate) fn add(left: Value, right: Value) -> Result<Value> {
    Ok(match (left, right) {
        (Value::Null, other) | (other, Value::Null) => other,
        (Value::Number(left), Value::Number(right)) => {
            left.combine(&right, |a, b| a + b, |a, b| a + b).into()
        }
        (Value::String(left), Value::String(right)) => [left, right].concat().into(),
        (Value::Array(mut left), Value::Array(right)) => {
            Arc::make_mut(&mut left).extend_from_slice(&right);
            Value::Array(left)
        }
        (Value::Object(mut left), Value::Object(right)) => {
            Arc::make_mut(&mut left).extend(Arc::unwrap_or_clone(right));
            Value::Object(left)
        }
        (left, right) => return Err(cannot_be("added", &left, &right)),
    })
}

fn subtract(left: Value, right: Value) -> Result<Value> {
    match (&left, &right) {
        (Value::Number(left), Value::Number(right)) => {
            Ok(left.combine(right, |a, b| a - b, |a, b| a - b).into())
        }
        (Value::Array(left), Value::Array(right)) => {
            let kept = left.iter().filter(|item| !right.contains(item));
            Ok(kept.cloned().collect())
        }
        _ => Err(cannot_be("subtracted", &left, &right)),
    }
}

fn multiply(left: Value, right: Value) -> Result<Value> {
    Ok(match (left, right) {
        (Value::Number(left), Value::Number(right)) => {
            left.combine(&right, |a, b| a * b, |a, b| a * b).into()
        }
        (Value::String(text), Value::Number(times))
        | (Value::Number(times), Value::String(text)) => match times.as_f64() {
            times if times >= 0.0 => text.repeat(times as u32 as usize).into(),
            _ => Value::Null,
        },
        (Value::Object(mut left), Value::Object(right)) => {
            merge(Arc::make_mut(&mut left), &right);
            Value::Object(left)
        }
        (left, right) => return Err(cannot_be("multiplied", &left, &right)),
    })
}

fn merge(into: &mut Object, from: &Object) {
    for (key, new) in from {
        match (into.entry(key.clone()).or_default(), new) {
            (Value::Object(old), Value::Object(new)) => merge(Arc::make_mut(old), new),
            (old, new) => *old = new.clone(),
        }
    }
}

fn divide(left: Value, right: Value) -> Result<Value> {
    if let (Some(text), Some(separator)) = (left.as_str(), right.as_str()) {
        return Ok(split(text, separator));
    }
    match (left.as_f64(), right.as_f64()) {
        (Some(_), Some(0.0)) => Err(by_zero("divided", &left, &right)),
        (Some(left), Some(right)) => Ok((left / right).into()),
        _ => Err(cannot_be("divided", &left, &right)),
    }
}

pub(crate) fn split(text: &str, separator: &str) -> Value {
    if text.is_empty() || separator.is_empty() {
        return text.chars().map(String::from).collect();
    }
    text.split(separator).collect()
}

/// jq drops the fractions first.
fn remainder(left: Value, right: Value) -> Result<Value> {
    const VERB: &str = "divided (remainder)";
    let (Value::Number(dividend), Value::Number(divisor)) = (&left, &right) else {
        return Err(cannot_be(VERB, &left, &right));
    };
    if dividend.as_f64().is_nan() || divisor.as_f64().is_nan() {
        return Ok(f64::NAN.into());
    }
    if divisor.as_f64().abs() < 1.0 {
        return Err(by_zero(VERB, &left, &right));
    }
    let rounded = |a, b| (a as i64).wrapping_rem(b as i64) as f64;
    Ok(dividend.combine(divisor, rounded, |a, b| a % b).into())
}
