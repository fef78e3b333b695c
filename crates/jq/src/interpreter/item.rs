//! A value on its way through an expression, and where in the input it came from.

use super::{Flow, Rest};
use crate::stop::{Result, Stop};
use crate::syntax::Pattern;
use crate::value::{Value, paths};

const NOT_A_PATH: Stop =
    Stop::Unsupported("used a computed value where a path such as .a[0] is needed");

#[derive(Clone)]
pub(crate) struct Item {
    pub value: Value,
    trail: Trail,
}

/// Paths are followed only within `path(…)`, `del(…)` and the left side of an assignment.
#[derive(Clone)]
enum Trail {
    NotFollowed,
    At(Vec<Value>),
    /// The value is not a part of the input.
    Lost,
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        let trail = Trail::NotFollowed;
        Self { value, trail }
    }
}

impl Item {
    /// Begins to follow paths, from `value`.
    pub fn root(value: Value) -> Self {
        let trail = Trail::At(Vec::new());
        Self { value, trail }
    }

    pub fn into_path(self) -> Result<Vec<Value>> {
        match self.trail {
            Trail::At(path) => Ok(path),
            Trail::NotFollowed | Trail::Lost => Err(NOT_A_PATH),
        }
    }

    pub fn refuse_as_path(&self) -> Result<()> {
        match self.trail {
            Trail::NotFollowed => Ok(()),
            Trail::At(_) | Trail::Lost => Err(NOT_A_PATH),
        }
    }

    /// The input of an operand or a condition, whose paths do not matter.
    pub fn untracked(&self) -> Self {
        self.value.clone().into()
    }

    /// Takes the value out. What is left still serves to make [`Self::computed`] items.
    pub fn split(mut self) -> (Value, Self) {
        (std::mem::take(&mut self.value), self)
    }

    /// A new value that was made from this one.
    pub fn computed(&self, value: Value) -> Self {
        let trail = match self.trail {
            Trail::NotFollowed => Trail::NotFollowed,
            Trail::At(_) | Trail::Lost => Trail::Lost,
        };
        Self { value, trail }
    }

    /// Ends a term with a [`Self::computed`] result.
    pub fn gives<'a>(&self, value: Value) -> Flow<'a> {
        Ok(Rest::Last(self.computed(value)))
    }

    /// jq lets a pattern's own look-ups into the path, which then means nothing.
    pub fn after(self, pattern: &Pattern) -> Self {
        match pattern {
            Pattern::Variable(_) => self,
            Pattern::Parts(_) => self.computed(self.value.clone()),
        }
    }

    pub fn index(&self, key: Value) -> Result<Self> {
        self.check_not_lost()?;
        Ok(self.part(paths::index(&self.value, &key)?, key))
    }

    /// What `.[]` gives.
    pub fn parts(&self) -> Result<Vec<Self>> {
        self.check_not_lost()?;
        let parts = self.value.items()?.into_iter();
        let keys = self.value.keys().unwrap_or_default();
        let parts = parts.zip(keys).map(|(part, key)| self.part(part, key));
        Ok(parts.collect())
    }

    fn check_not_lost(&self) -> Result<()> {
        match self.trail {
            Trail::Lost => Err(NOT_A_PATH),
            Trail::NotFollowed | Trail::At(_) => Ok(()),
        }
    }

    fn part(&self, value: Value, key: Value) -> Self {
        let mut trail = self.trail.clone();
        if let Trail::At(path) = &mut trail {
            path.push(key);
        }
        Self { value, trail }
    }
}
