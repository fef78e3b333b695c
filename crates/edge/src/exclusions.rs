//! A misspelt name in `exclude` would let through the field that it should stop. So a source
//! journals nothing until each of the names has matched a field, which its position remembers.

use handoff_core::config::{ApiName, Source};
use handoff_core::position::Position;

use crate::error::{SourceError, SourceErrorKind};
use crate::source::Events;

/// The first excluded name that has never matched a field.
pub fn unmatched<'a>(settings: &'a Source, position: &Position) -> Option<&'a ApiName> {
    let mut names = settings.excluded_and_present();
    names.find(|name| !position.excluded.contains(&name.to_lowercase()))
}

/// Remembers the excluded names for which `is_field` holds.
pub fn note_matches(
    settings: &Source,
    position: &mut Position,
    is_field: impl Fn(&ApiName) -> bool,
) {
    let matched = settings.exclude.iter().filter(|name| is_field(name));
    let names = matched.map(|name| name.to_lowercase());
    position.excluded.extend(names);
}

/// `finding` says where the name was looked for, and `remedy` how to put it right.
pub fn refusal(name: &ApiName, finding: &str, remedy: &str) -> SourceError {
    let message = format!(
        "nothing is captured, because exclude names {name}, which {finding}; {remedy}, or move it \
         to exclude_if_present if it may be absent"
    );
    SourceError::new(SourceErrorKind::Persistent, message)
}

/// Refuses events while an excluded name has matched no field, in case their reader did not check.
pub fn guard(
    settings: &Source,
    position: &Position,
    events: Events,
) -> Result<Events, SourceError> {
    let Some(name) = unmatched(settings, position) else {
        return Ok(events);
    };
    let mut events = events.peekable();
    match events.peek() {
        Some(_) => Err(refusal(name, "has matched no field", "correct it")),
        None => Ok(Box::new(events)),
    }
}
