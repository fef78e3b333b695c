//! The variables, functions and labels that a term can see.

use std::rc::Rc;

use super::collect;
use crate::stop::{Result, Stop};
use crate::syntax::{Function, Pattern, Term};
use crate::value::{Value, paths};

/// The innermost binding comes first.
#[derive(Clone, Default)]
pub(crate) struct Scope<'a>(Option<Rc<(Binding<'a>, Scope<'a>)>>);

pub(super) enum Binding<'a> {
    Variable(&'a str, Value),
    Label(&'a str, Value),
    Function(&'a Function),
    /// A function's argument, with the scope of the call.
    Argument(&'a str, &'a Term, Scope<'a>),
}

/// What a call runs, with the scope that it runs in.
pub(super) enum Callee<'a> {
    Function(&'a Function, Scope<'a>),
    Argument(&'a Term, Scope<'a>),
}

impl<'a> Scope<'a> {
    pub fn with_variable(&self, name: &'a str, value: Value) -> Self {
        self.with(Binding::Variable(name, value))
    }

    pub(super) fn with(&self, binding: Binding<'a>) -> Self {
        Self(Some(Rc::new((binding, self.clone()))))
    }

    /// Each binding, with the scope that begins at it.
    fn bindings(&self) -> impl Iterator<Item = (&Binding<'a>, &Self)> {
        let mut next = self;
        std::iter::from_fn(move || {
            let (binding, outer) = next.0.as_deref()?;
            Some((binding, std::mem::replace(&mut next, outer)))
        })
    }

    pub fn variable(&self, wanted: &str) -> Value {
        let value = self.bindings().find_map(|(binding, _)| match binding {
            Binding::Variable(name, value) if *name == wanted => Some(value.clone()),
            _ => None,
        });
        value.unwrap_or_default()
    }

    pub(super) fn label(&self, wanted: &str) -> Value {
        let signal = self.bindings().find_map(|(binding, _)| match binding {
            Binding::Label(name, signal) if *name == wanted => Some(signal.clone()),
            _ => None,
        });
        signal.unwrap_or_default()
    }

    pub(super) fn callee(&self, wanted: &str, arity: usize) -> Option<Callee<'a>> {
        self.bindings().find_map(|(binding, scope)| match binding {
            Binding::Function(function)
                if function.name == wanted && function.parameters.len() == arity =>
            {
                Some(Callee::Function(function, scope.clone()))
            }
            Binding::Argument(name, term, caller) if *name == wanted && arity == 0 => {
                Some(Callee::Argument(term, caller.clone()))
            }
            _ => None,
        })
    }

    /// Adds the variables of `pattern`.
    pub(super) fn bind(&self, pattern: &'a Pattern, value: Value) -> Result<Self> {
        self.bind_onto(self.clone(), pattern, value)
    }

    fn bind_onto(&self, mut inner: Self, pattern: &'a Pattern, value: Value) -> Result<Self> {
        let parts = match pattern {
            Pattern::Variable(name) => return Ok(inner.with_variable(name, value)),
            Pattern::Parts(parts) => parts,
        };
        for (key, pattern) in parts {
            let [key] = &collect(key, self, value.clone())?[..] else {
                return Err(Stop::Unsupported(
                    "has a pattern with a key that is not one value",
                ));
            };
            inner = self.bind_onto(inner, pattern, paths::index(&value, key)?)?;
        }
        Ok(inner)
    }
}
