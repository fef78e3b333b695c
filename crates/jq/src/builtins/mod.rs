//! The functions that expressions can call. None reaches outside the expression, but for the clock.

mod collections;
mod formats;
mod math;
mod regex;
mod streams;
mod text;
mod time;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) use math::number;

use crate::interpreter::{Flow, Item, Out, Scope};
use crate::stop::Result;
use crate::syntax::{self, Parsed, Term};
use crate::value::Value;

/// From the input and the arguments' values to one result.
pub(crate) type Function = fn(&Value, &[Value]) -> Result<Value>;
/// Runs its arguments as it sees fit, and has any number of results.
type Filter = for<'a> fn(&'a [Term], &Scope<'a>, Item, Out) -> Flow<'a>;
/// Each entry has a name and a number of arguments. Only the prelude can call a name that begins
/// with `_`.
type Table<T> = &'static [(&'static str, usize, T)];

pub(crate) enum Builtin {
    Function(Function),
    Math(fn(f64) -> f64),
    Filter(Filter),
    Defined(&'static syntax::Function),
}

static PRELUDE: LazyLock<Vec<syntax::Function>> =
    LazyLock::new(|| match syntax::parse(include_str!("prelude.jq")) {
        Ok(Parsed {
            term: Term::Define(functions, _),
            ..
        }) => functions,
        _ => unreachable!("the prelude is a list of definitions"),
    });

pub(crate) static BUILTINS: LazyLock<HashMap<(&str, usize), Builtin>> = LazyLock::new(|| {
    let functions = [
        collections::FUNCTIONS,
        formats::FUNCTIONS,
        math::FUNCTIONS,
        regex::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
    ];
    let mut all = HashMap::new();
    for (name, arity, function) in functions.concat() {
        all.insert((name, arity), Builtin::Function(function));
    }
    for &(name, function) in math::OF_ONE_NUMBER {
        all.insert((name, 0), Builtin::Math(function));
    }
    for (name, arity, filter) in [streams::FILTERS, regex::FILTERS].concat() {
        all.insert((name, arity), Builtin::Filter(filter));
    }
    for function in PRELUDE.iter() {
        let key = (function.name.as_str(), function.parameters.len());
        all.insert(key, Builtin::Defined(function));
    }
    all
});

pub(crate) fn find(name: &str, arity: usize) -> Option<&Builtin> {
    let all: &HashMap<(&str, usize), Builtin> = &BUILTINS;
    all.get(&(name, arity))
}

pub(crate) fn is_offered(name: &str, arity: usize) -> bool {
    !name.starts_with('_') && find(name, arity).is_some()
}
