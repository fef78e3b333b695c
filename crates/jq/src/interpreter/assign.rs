//! `=`, `|=` and their kin.

use super::{Flow, Item, Scope, run};
use crate::stop::Result;
use crate::syntax::Term;
use crate::value::{Value, paths};

/// Calls `visit` with each path in `root` that `term` leads to.
pub(crate) fn each_path<'a>(
    term: &'a Term,
    scope: &Scope<'a>,
    root: Value,
    mut visit: impl FnMut(Vec<Value>) -> Result<()>,
) -> Result<()> {
    run(term, scope, Item::root(root), &mut |item| {
        visit(item.into_path()?)
    })
}

/// Replaces each part that `target` leads to. Those for which `change` gives nothing are deleted.
pub(super) fn update<'a>(
    target: &'a Term,
    scope: &Scope<'a>,
    input: Item,
    change: &dyn Fn(Value) -> Result<Option<Value>>,
) -> Flow<'a> {
    let (mut value, origin) = input.split();
    // Finding the paths first leaves the value with one owner, so that it is changed in place.
    let mut found = Vec::new();
    let search = each_path(target, scope, value.clone(), |path| {
        found.push(path);
        Ok(())
    });
    let mut doomed = Vec::new();
    for path in found {
        match change(paths::get(&value, &path)?)? {
            Some(new) => paths::set(&mut value, &path, new)?,
            None => doomed.push(path.into()),
        }
    }
    search?;
    paths::delete(&mut value, doomed)?;
    origin.gives(value)
}
