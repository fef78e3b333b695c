//! What Handoff's operator commands do.
