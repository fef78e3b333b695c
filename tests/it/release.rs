//! What the first release stored opens whole. `tests/fixtures/release-1/README.md` says what the fixture holds.
