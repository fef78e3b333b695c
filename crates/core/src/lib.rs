//! Handoff's envelope, configuration and rules, free of I/O.
