//! An expression as a tree.

mod parser;
mod scanner;
mod terms;

pub(crate) use parser::{Name, Parsed, parse};

use crate::value::Value;
use crate::value::operators::Operator;

pub(crate) enum Term {
    Identity,
    Literal(Value),
    /// A string with `\(…)` in it. Each part gives a string.
    Interpolation(Vec<Term>),
    Array(Box<Term>),
    /// Each key with its value.
    Object(Vec<(Term, Term)>),
    /// `.a`, `.[0]`, or a slice, whose key is `{start, end}`.
    Index {
        target: Box<Term>,
        key: Box<Term>,
        is_optional: bool,
    },
    /// `.[]`
    Iterate {
        target: Box<Term>,
        is_optional: bool,
    },
    Pipe(Vec<Term>),
    /// Without any terms, this is `empty`.
    Comma(Vec<Term>),
    Negate(Box<Term>),
    Binary(Box<Term>, Binary, Box<Term>),
    /// Each condition with its branch, then the `else`.
    If(Vec<(Term, Term)>, Box<Term>),
    /// The body, then the `catch`.
    Try(Box<Term>, Box<Term>),
    /// `source as pattern | body`
    Bind(Box<Term>, Pattern, Box<Term>),
    Fold(Box<Fold>),
    Define(Vec<Function>, Box<Term>),
    Call(String, Vec<Term>),
    /// With its `$`.
    Variable(String),
    Label(String, Box<Term>),
    Break(String),
}

#[derive(Clone, Copy)]
pub(crate) enum Binary {
    Calculate(Operator),
    Compare(Operator),
    And,
    Or,
    /// `//`
    Alternative,
    /// `=`
    Assign,
    /// `|=`
    Update,
    /// `+=`, `//=` and the like.
    UpdateWith(Operator),
}

pub(crate) enum Pattern {
    Variable(String),
    /// The keys or indexes to look up, each with the pattern for what is there.
    Parts(Vec<(Term, Pattern)>),
}

/// `reduce` or `foreach`.
pub(crate) struct Fold {
    pub source: Term,
    pub pattern: Pattern,
    pub start: Term,
    pub update: Term,
    /// Only `foreach` has one.
    pub extract: Option<Term>,
}

pub(crate) struct Function {
    pub name: String,
    /// All are filters: the parser turns `def f($a): …` into `def f(a): a as $a | …`.
    pub parameters: Vec<String>,
    pub body: Term,
}

impl Term {
    const EMPTY: Self = Self::Comma(Vec::new());

    fn text(text: &str) -> Self {
        Self::Literal(text.into())
    }

    fn call(name: &str) -> Self {
        Self::Call(name.to_owned(), Vec::new())
    }

    fn index(self, key: Self, is_optional: bool) -> Self {
        Self::Index {
            target: self.into(),
            key: key.into(),
            is_optional,
        }
    }
}
