//! Builtins that steer the flow of results, or follow paths.

use super::{Filter, Table};
use crate::interpreter::{Flow, Item, Out, Rest, Scope, collect, each_path, first, run};
use crate::stop::{Mistake, Result, Stop};
use crate::syntax::Term;
use crate::value::Value;

pub(super) const FILTERS: Table<Filter> = &[
    ("empty", 0, |_, _, _, _| Ok(Rest::Nothing)),
    ("error", 0, |_, _, input, _| {
        Err(Stop::Error(Mistake::Raised, input.value))
    }),
    ("first", 1, |arguments, scope, input, _| {
        first(&arguments[0], scope, input).map(Rest::from)
    }),
    ("path", 1, path),
    ("_getpath", 1, get_path),
    ("_limit", 2, limit),
    ("_range", 2, range),
];

/// The value of an argument that the prelude passes as a variable or a literal.
pub(super) fn value_of<'a>(argument: &'a Term, scope: &Scope<'a>) -> Result<Value> {
    let value = collect(argument, scope, Value::Null)?.pop();
    Ok(value.unwrap_or_default())
}

pub(super) fn as_path(path: &Value) -> Result<&[Value]> {
    let keys = path.as_array();
    keys.ok_or_else(|| Mistake::Type.saying("Path must be specified as an array"))
}

fn path<'a>(arguments: &'a [Term], scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    each_path(&arguments[0], scope, input.value.clone(), |path| {
        out(input.computed(path.into()))
    })?;
    Ok(Rest::Nothing)
}

fn get_path<'a>(arguments: &'a [Term], scope: &Scope<'a>, input: Item, _: Out) -> Flow<'a> {
    let path = value_of(&arguments[0], scope)?;
    let mut keys = as_path(&path)?.iter();
    keys.try_fold(input, |item, key| item.index(key.clone()))
        .map(Rest::Last)
}

fn limit<'a>(arguments: &'a [Term], scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    let Some(mut wanted) = value_of(&arguments[0], scope)?.as_f64() else {
        return Err(Stop::Unsupported("gave limit a count that is not a number"));
    };
    let mut last = None;
    let outcome = run(&arguments[1], scope, input, &mut |item| {
        wanted -= 1.0;
        if wanted > 0.0 {
            return out(item);
        }
        last = Some(item);
        Err(Stop::Enough)
    });
    match last {
        Some(item) => Ok(Rest::Last(item)),
        None => outcome.map(|()| Rest::Nothing),
    }
}

fn range<'a>(arguments: &'a [Term], scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    let mut next = value_of(&arguments[0], scope)?;
    let end = value_of(&arguments[1], scope)?;
    let (Some(mut float), Some(end)) = (next.as_f64(), end.as_f64()) else {
        return Err(Mistake::Type.saying("Range bounds must be numeric"));
    };
    if float.is_nan() || end.is_nan() {
        return Err(Stop::Unsupported("gave range a NaN"));
    }
    while float < end {
        out(input.computed(next))?;
        float += 1.0;
        next = float.into();
    }
    Ok(Rest::Nothing)
}
