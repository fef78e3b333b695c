//! Why an expression stops before its end.

use crate::value::Value;

pub(crate) type Result<T> = std::result::Result<T, Stop>;

pub(crate) enum Stop {
    /// An error that jq raises too. `try` catches it, and gets the value.
    Error(Mistake, Value),
    /// Something that jq would do and we do not. Nothing catches it, since `try` would turn it into
    /// a result that jq does not give. The text follows "the expression", and quotes no value.
    Unsupported(&'static str),
    /// Whoever reads the results wants no more.
    Enough,
}

/// What can be said of an error without quoting any value.
#[derive(Clone, Copy)]
pub(crate) enum Mistake {
    Index,
    Arithmetic,
    DivisionByZero,
    Null,
    Type,
    Parse,
    Raised,
}

impl Mistake {
    /// `message` has jq's wording, since `catch .` makes it a result.
    pub fn saying(self, message: impl Into<String>) -> Stop {
        Stop::Error(self, message.into().into())
    }

    /// Words that follow "the expression".
    pub fn description(self) -> &'static str {
        match self {
            Self::Index => "indexed a value of the wrong type",
            Self::Arithmetic => "calculated with values of the wrong types",
            Self::DivisionByZero => "divided by zero",
            Self::Null => "used null, or a missing field, where a value is needed",
            Self::Type => "used a value of the wrong type",
            Self::Parse => "could not parse a text",
            Self::Raised => "raised an error",
        }
    }
}

/// The error for a value of the wrong type.
pub(crate) fn unfit(value: &Value, message: impl Into<String>) -> Stop {
    match value {
        Value::Null => Mistake::Null.saying(message),
        _ => Mistake::Type.saying(message),
    }
}

/// Like [`unfit`], with a message that begins with the value.
pub(crate) fn unfit_value(value: &Value, problem: &str) -> Stop {
    unfit(value, format!("{} {problem}", value.quoted()))
}

pub(crate) fn unfit_pair(mistake: Mistake, left: &Value, right: &Value, problem: &str) -> Stop {
    let (left, right) = (left.quoted(), right.quoted());
    mistake.saying(format!("{left} and {right} {problem}"))
}
