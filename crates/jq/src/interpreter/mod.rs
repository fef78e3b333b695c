//! Runs a [`Term`], giving the results of jq 1.7 in jq's order.
//!
//! A term passes its results to a callback, one at a time, so that an endless one can be cut short.
//! A result that is known to be the last is returned instead. Most terms have just one, so most
//! values have a single owner and are changed in place, and a call at the end of a function takes
//! no stack.

mod assign;
mod item;
mod scope;

use std::cell::Cell;

pub(crate) use assign::each_path;
pub(crate) use item::Item;
pub(crate) use scope::Scope;

use crate::builtins::{self, Builtin};
use crate::stop::{Mistake, Result, Stop};
use crate::syntax::{Binary, Fold, Function, Term};
use crate::value::{Object, Value, operators};
use scope::{Binding, Callee};

/// Takes the results that are not returned.
pub(crate) type Out<'o> = &'o mut dyn FnMut(Item) -> Result<()>;

/// What is left of a term's results.
#[derive(Default)]
pub(crate) enum Rest<'a> {
    #[default]
    Nothing,
    Last(Item),
    /// Those of another term.
    Run(&'a Term, Scope<'a>, Item),
}

pub(crate) type Flow<'a> = Result<Rest<'a>>;

/// Passes every result of `term` to `out`.
pub(crate) fn run<'a>(term: &'a Term, scope: &Scope<'a>, input: Item, out: Out) -> Result<()> {
    drain(step(term, scope, input, out)?, out)
}

fn drain(rest: Rest, out: Out) -> Result<()> {
    finish(rest, out)?.map_or(Ok(()), out)
}

/// Runs what is left, and returns the last result if that has not gone to `out`.
fn finish(mut rest: Rest, out: Out) -> Result<Option<Item>> {
    loop {
        rest = match rest {
            Rest::Nothing => return Ok(None),
            Rest::Last(item) => return Ok(Some(item)),
            Rest::Run(term, scope, input) => step(term, &scope, input, out)?,
        }
    }
}

pub(crate) fn collect<'a>(term: &'a Term, scope: &Scope<'a>, input: Value) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    run(term, scope, input.into(), &mut |item| {
        values.push(item.value);
        Ok(())
    })?;
    Ok(values)
}

/// The first result of `term`. The others are never worked out.
pub(crate) fn first<'a>(term: &'a Term, scope: &Scope<'a>, input: Item) -> Result<Option<Item>> {
    let mut first = None;
    let outcome = run(term, scope, input, &mut |item| {
        first = Some(item);
        Err(Stop::Enough)
    });
    match first {
        Some(item) => Ok(Some(item)),
        None => outcome.map(|()| None),
    }
}

/// Calls `then` with each result of `term`. The last call gets `carried` itself, and not a clone.
fn each<'a, C: Clone>(
    (term, scope, input): (&'a Term, &Scope<'a>, Item),
    carried: C,
    out: Out,
    then: impl Fn(Item, C, Out) -> Flow<'a>,
) -> Flow<'a> {
    let mut early = |item| drain(then(item, carried.clone(), out)?, out);
    match finish(step(term, scope, input, &mut early)?, &mut early)? {
        Some(last) => then(last, carried, out),
        None => Ok(Rest::Nothing),
    }
}

/// Calls `then` with each value of `operand`, and with the input that the operand was given.
fn with<'a>(
    operand: &'a Term,
    scope: &Scope<'a>,
    input: Item,
    out: Out,
    then: impl Fn(Value, Item, Out) -> Flow<'a>,
) -> Flow<'a> {
    let operand = (operand, scope, input.untracked());
    each(operand, input, out, |item, input, out| {
        then(item.value, input, out)
    })
}

fn step<'a>(term: &'a Term, scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    match term {
        Term::Identity => Ok(Rest::Last(input)),
        Term::Literal(value) => input.gives(value.clone()),
        Term::Variable(name) => input.gives(scope.variable(name)),
        Term::Interpolation(parts) => combinations(parts, scope, (input, Vec::new()), out, concat),
        Term::Array(items) => input.gives(collect(items, scope, input.value.clone())?.into()),
        Term::Object(entries) => object(entries, scope, (input, Object::new()), out),
        Term::Index {
            target,
            key,
            is_optional,
        } => with(key, scope, input, out, |key, input, out| {
            each((target, scope, input), key, out, |target, key, _| {
                optional(target.index(key).map(Rest::Last), *is_optional)
            })
        }),
        Term::Iterate {
            target,
            is_optional,
        } => each((target, scope, input), (), out, |target, (), out| {
            let mut parts = optional(target.parts(), *is_optional)?;
            let last = parts.pop();
            parts.into_iter().try_for_each(out)?;
            Ok(last.into())
        }),
        Term::Pipe(stages) => pipe(stages, scope, input, out),
        Term::Comma(terms) => {
            let Some((last, others)) = terms.split_last() else {
                return Ok(Rest::Nothing);
            };
            for term in others {
                run(term, scope, input.clone(), out)?;
            }
            Ok(Rest::Run(last, scope.clone(), input))
        }
        Term::Negate(operand) => with(operand, scope, input, out, |value, input, _| {
            input.gives(operators::negate(&value)?)
        }),
        Term::Binary(left, operator, right) => binary((left, *operator, right), scope, input, out),
        Term::If(branches, otherwise) => conditional(branches, otherwise, scope, input, out),
        Term::Try(body, handler) => attempt(body, handler, scope, input, out),
        Term::Bind(source, pattern, body) => with(source, scope, input, out, |value, input, _| {
            let input = input.after(pattern);
            Ok(Rest::Run(body, scope.bind(pattern, value)?, input))
        }),
        Term::Fold(fold) => run_fold(fold, scope, input, out),
        Term::Define(functions, body) => {
            let define = |scope: Scope<'a>, function| scope.with(Binding::Function(function));
            let scope = functions.iter().fold(scope.clone(), define);
            Ok(Rest::Run(body, scope, input))
        }
        Term::Call(name, arguments) => call(name, arguments, scope, input, out),
        Term::Label(name, body) => label(name, body, scope, input, out),
        Term::Break(name) => Err(Stop::Error(Mistake::Raised, scope.label(name))),
    }
}

impl From<Option<Item>> for Rest<'_> {
    fn from(last: Option<Item>) -> Self {
        last.map_or(Self::Nothing, Self::Last)
    }
}

/// The `?` of `.a?` and `.[]?`, which covers only that one step.
fn optional<T: Default>(result: Result<T>, is_optional: bool) -> Result<T> {
    match result {
        Err(Stop::Error(..)) if is_optional => Ok(T::default()),
        result => result,
    }
}

fn pipe<'a>(stages: &'a [Term], scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    match stages {
        [] => Ok(Rest::Last(input)),
        [last] => Ok(Rest::Run(last, scope.clone(), input)),
        [first, rest @ ..] => each((first, scope, input), (), out, |item, (), out| {
            pipe(rest, scope, item, out)
        }),
    }
}

/// Applies `function` to each combination of the terms' values. The first term varies fastest.
fn combinations<'a>(
    terms: &'a [Term],
    scope: &Scope<'a>,
    (input, mut values): (Item, Vec<Value>),
    out: Out,
    function: builtins::Function,
) -> Flow<'a> {
    let Some((last, others)) = terms.split_last() else {
        values.reverse();
        return input.gives(function(&input.value, &values)?);
    };
    let last = (last, scope, input.untracked());
    each(last, (input, values), out, |item, mut carried, out| {
        carried.1.push(item.value);
        combinations(others, scope, carried, out, function)
    })
}

fn concat(_: &Value, parts: &[Value]) -> Result<Value> {
    Ok(String::from_iter(parts.iter().filter_map(Value::as_str)).into())
}

fn object<'a>(
    entries: &'a [(Term, Term)],
    scope: &Scope<'a>,
    (input, so_far): (Item, Object),
    out: Out,
) -> Flow<'a> {
    let Some(((key, value), rest)) = entries.split_first() else {
        return input.gives(so_far.into());
    };
    let key = (key, scope, input.untracked());
    each(key, (input, so_far), out, |key, carried, out| {
        let value = (value, scope, carried.0.untracked());
        each(value, carried, out, |value, mut carried, out| {
            carried.1.insert(key.value.as_key()?, value.value);
            object(rest, scope, carried, out)
        })
    })
}

fn binary<'a>(
    (left, operator, right): (&'a Term, Binary, &'a Term),
    scope: &Scope<'a>,
    input: Item,
    out: Out,
) -> Flow<'a> {
    match operator {
        Binary::Calculate(apply) | Binary::Compare(apply) => {
            with(right, scope, input, out, |right, input, out| {
                let (value, origin) = input.split();
                each((left, scope, value.into()), right, out, |left, right, _| {
                    origin.gives(apply(left.value, right)?)
                })
            })
        }
        Binary::And | Binary::Or => with(left, scope, input, out, |left, input, out| {
            if left.is_truthy() == matches!(operator, Binary::Or) {
                return input.gives(left.is_truthy().into());
            }
            with(right, scope, input, out, |right, input, _| {
                input.gives(right.is_truthy().into())
            })
        }),
        Binary::Alternative => {
            let has_result = Cell::new(false);
            let rest = each((left, scope, input.clone()), (), out, |item, (), _| {
                has_result.set(has_result.get() || item.value.is_truthy());
                Ok(item.value.is_truthy().then_some(item).into())
            })?;
            match has_result.get() {
                true => Ok(rest),
                false => Ok(Rest::Run(right, scope.clone(), input)),
            }
        }
        Binary::Assign => with(right, scope, input, out, |new, input, _| {
            assign::update(left, scope, input, &|_| Ok(Some(new.clone())))
        }),
        Binary::UpdateWith(apply) => with(right, scope, input, out, |operand, input, _| {
            assign::update(left, scope, input, &|old| {
                apply(old, operand.clone()).map(Some)
            })
        }),
        Binary::Update => assign::update(left, scope, input, &|old| {
            Ok(first(right, scope, old.into())?.map(|new| new.value))
        }),
    }
}

fn conditional<'a>(
    branches: &'a [(Term, Term)],
    otherwise: &'a Term,
    scope: &Scope<'a>,
    input: Item,
    out: Out,
) -> Flow<'a> {
    let Some(((condition, branch), rest)) = branches.split_first() else {
        return Ok(Rest::Run(otherwise, scope.clone(), input));
    };
    with(
        condition,
        scope,
        input,
        out,
        |holds, input, out| match holds.is_truthy() {
            true => Ok(Rest::Run(branch, scope.clone(), input)),
            false => conditional(rest, otherwise, scope, input, out),
        },
    )
}

fn attempt<'a>(
    body: &'a Term,
    handler: &'a Term,
    scope: &Scope<'a>,
    input: Item,
    out: Out,
) -> Flow<'a> {
    let (_, origin) = input.clone().split();
    // An error in what comes after the `try` passes through here too, and is not its to catch.
    let mut failed_later = false;
    let mut watched = |item| out(item).inspect_err(|_| failed_later = true);
    match finish(Rest::Run(body, scope.clone(), input), &mut watched) {
        Err(Stop::Error(_, error)) if !failed_later => {
            Ok(Rest::Run(handler, scope.clone(), origin.computed(error)))
        }
        outcome => outcome.map(Rest::from),
    }
}

/// As in jq, `break` is an error with a value that only its own label answers to.
fn label<'a>(name: &'a str, body: &'a Term, scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    thread_local!(static LABELS: Cell<usize> = const { Cell::new(0) });
    let signal = Value::object([("__jq", LABELS.replace(LABELS.get() + 1).into())]);
    let scope = scope.with(Binding::Label(name, signal.clone()));
    match finish(Rest::Run(body, scope, input), out) {
        Err(Stop::Error(_, error)) if error == signal => Ok(Rest::Nothing),
        outcome => outcome.map(Rest::from),
    }
}

fn run_fold<'a>(fold: &'a Fold, scope: &Scope<'a>, input: Item, out: Out) -> Flow<'a> {
    input.refuse_as_path()?;
    let mut starts = Vec::new();
    let outcome = run(&fold.start, scope, input.clone(), &mut |item| {
        starts.push(item.value);
        Ok(())
    });
    // jq 1.7 loses the input after the first.
    if starts.len() + usize::from(outcome.is_err()) > 1 {
        return Err(Stop::Unsupported(
            "began reduce or foreach with more than one value",
        ));
    }
    outcome?;
    let Some(mut state) = starts.pop() else {
        return Ok(Rest::Nothing);
    };
    run(&fold.source, scope, input, &mut |item| {
        let scope = scope.bind(&fold.pattern, item.value)?;
        // An update without results leaves null.
        let before = std::mem::take(&mut state);
        run(&fold.update, &scope, before.into(), &mut |after| {
            state = after.value.clone();
            match &fold.extract {
                Some(extract) => run(extract, &scope, after, out),
                None => Ok(()),
            }
        })
    })?;
    Ok(fold.extract.is_none().then(|| state.into()).into())
}

fn call<'a>(
    name: &str,
    arguments: &'a [Term],
    scope: &Scope<'a>,
    input: Item,
    out: Out,
) -> Flow<'a> {
    let enter = |function: &'a Function, mut inner: Scope<'a>, input| {
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            inner = inner.with(Binding::Argument(parameter, argument, scope.clone()));
        }
        Ok(Rest::Run(&function.body, inner, input))
    };
    match scope.callee(name, arguments.len()) {
        Some(Callee::Argument(term, scope)) => Ok(Rest::Run(term, scope, input)),
        Some(Callee::Function(function, scope)) => enter(function, scope, input),
        None => match builtins::find(name, arguments.len()) {
            Some(Builtin::Defined(function)) => enter(function, Scope::default(), input),
            Some(Builtin::Function(function)) => {
                combinations(arguments, scope, (input, Vec::new()), out, *function)
            }
            Some(Builtin::Math(function)) => {
                input.gives(builtins::number(&input.value).map(function)?.into())
            }
            Some(Builtin::Filter(filter)) => filter(arguments, scope, input, out),
            None => Err(Stop::Unsupported("called a function that does not exist")),
        },
    }
}
