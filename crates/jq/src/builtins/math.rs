//! Builtins for numbers. Like jq's, most are the C library's.

use super::{Function, Table};
use crate::stop::{Result, unfit_value};
use crate::value::{Number, Value};

type Unary = fn(f64) -> f64;

pub(super) const OF_ONE_NUMBER: &[(&str, Unary)] = &[
    ("acos", f64::acos),
    ("asin", f64::asin),
    ("atan", f64::atan),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("exp", f64::exp),
    ("exp2", f64::exp2),
    ("expm1", f64::exp_m1),
    ("log", f64::ln),
    ("log10", f64::log10),
    ("log1p", f64::ln_1p),
    ("log2", f64::log2),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

pub(super) const FUNCTIONS: Table<Function> = &[
    ("nan", 0, |_, _| Ok(f64::NAN.into())),
    ("infinite", 0, |_, _| Ok(f64::INFINITY.into())),
    ("isnan", 0, |input, _| is(input, f64::is_nan)),
    ("isinfinite", 0, |input, _| is(input, f64::is_infinite)),
    ("isfinite", 0, |input, _| is(input, |x| !x.is_infinite())),
    ("isnormal", 0, |input, _| is(input, f64::is_normal)),
    ("fabs", 0, |input, _| Ok(exact(input)?.magnitude().into())),
    ("floor", 0, |input, _| rounded(input, f64::floor)),
    ("ceil", 0, |input, _| rounded(input, f64::ceil)),
    ("round", 0, |input, _| rounded(input, f64::round)),
    ("trunc", 0, |input, _| rounded(input, f64::trunc)),
    ("rint", 0, |input, _| rounded(input, f64::round_ties_even)),
    ("atan2", 2, |_, both| of_two(both, f64::atan2)),
    ("copysign", 2, |_, both| of_two(both, f64::copysign)),
    ("fmax", 2, |_, both| of_two(both, f64::max)),
    ("fmin", 2, |_, both| of_two(both, f64::min)),
    ("fmod", 2, |_, both| of_two(both, |x, y| x % y)),
    ("hypot", 2, |_, both| of_two(both, f64::hypot)),
    ("pow", 2, |_, both| of_two(both, f64::powf)),
];

fn exact(value: &Value) -> Result<&Number> {
    match value {
        Value::Number(number) => Ok(number),
        _ => Err(unfit_value(value, "number required")),
    }
}

pub(crate) fn number(value: &Value) -> Result<f64> {
    exact(value).map(Number::as_f64)
}

fn is(value: &Value, test: fn(f64) -> bool) -> Result<Value> {
    Ok(value.as_f64().is_some_and(test).into())
}

fn rounded(value: &Value, round: Unary) -> Result<Value> {
    Ok(exact(value)?.rounded(round).into())
}

fn of_two(both: &[Value], function: fn(f64, f64) -> f64) -> Result<Value> {
    Ok(function(number(&both[0])?, number(&both[1])?).into())
}
