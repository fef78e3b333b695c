//! Noticing that the server has been restored from an older copy, by the revisions of leases. On
//! one server they only ever rise.

use std::sync::{Arc, Mutex};

use handoff_core::lock;

/// What a program knows about its last write to a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Revision {
    Written(u64),
    /// The server has shown an older revision than the one that was written.
    RolledBack,
}

impl Revision {
    /// Whether the server has gone back, given the revision at which a later lease was acquired.
    pub fn shows_rollback(self, later_lease: u64) -> bool {
        match self {
            Self::Written(revision) => later_lease <= revision,
            Self::RolledBack => true,
        }
    }
}

/// One lease's [`Revision`]. Clones share it, and can be read after the lease has ended.
#[derive(Clone)]
pub(crate) struct LastRevision(Arc<Mutex<Revision>>);

impl LastRevision {
    pub(super) fn new(revision: u64) -> Self {
        Self(Arc::new(Mutex::new(Revision::Written(revision))))
    }

    pub fn get(&self) -> Revision {
        *lock(&self.0)
    }

    /// A rollback is never forgotten. The bucket's revisions may catch up before the next lease is
    /// acquired, and would then hide it.
    pub(super) fn set(&self, revision: Revision) {
        let mut known = lock(&self.0);
        if *known != Revision::RolledBack {
            *known = revision;
        }
    }

    pub fn is_of_same_lease(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_lease_must_have_a_higher_revision() {
        assert!(!Revision::Written(40).shows_rollback(41));
        assert!(Revision::Written(40).shows_rollback(40));
        assert!(Revision::Written(40).shows_rollback(12));
    }

    #[test]
    fn a_rollback_stays_known_when_revisions_catch_up() {
        let last = LastRevision::new(40);
        last.set(Revision::RolledBack);
        last.set(Revision::Written(41));
        assert!(last.get().shows_rollback(500));
    }
}
