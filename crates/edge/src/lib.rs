//! Handoff's capture: sources into the journal.
