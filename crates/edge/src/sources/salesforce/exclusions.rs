//! Catching a misspelt name in `exclude`, which would let through the field that it should stop.

use std::collections::BTreeSet;

use super::context::OrgContext;
use crate::error::{SourceError, SourceErrorKind};

/// Refuses a name that is no field but is much like one, and adds the names that pass to `vetted`.
///
/// A name that is like no field only gets a warning, since the user may just not see that field. A
/// name in `vetted` is not checked again. Capture goes on if the REST API cannot list the fields.
pub async fn check_spelling(
    context: &OrgContext,
    vetted: &mut BTreeSet<String>,
) -> Result<(), SourceError> {
    let settings = &context.settings;
    let excluded: BTreeSet<String> = settings.exclude.iter().map(ToString::to_string).collect();
    if excluded.is_subset(vetted) {
        return Ok(());
    }
    let Ok(Some(known)) = context.org.known_fields(settings).await else {
        return Ok(());
    };
    for name in excluded.difference(vetted) {
        if known.has(name) {
            continue;
        }
        let problem = format!(
            "exclude names {name}, which is no field of {}",
            known.owners
        );
        if let Some(meant) = known.meant_by(name) {
            let message = format!("{problem}; write {meant}, or take it out");
            return Err(SourceError::new(SourceErrorKind::Persistent, message));
        }
        tracing::warn!("source {}: {problem}", context.name);
    }
    *vetted = excluded;
    Ok(())
}
