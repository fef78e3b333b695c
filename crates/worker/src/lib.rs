//! Handoff's delivery: the journal to targets, and the hospital's work.
