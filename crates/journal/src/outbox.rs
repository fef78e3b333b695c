//! Notifications that have not been sent yet, kept where a restart does not lose them.

use std::time::Duration;

use handoff_core::notification::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::names::STATE;
use crate::nats::Bucket;
use crate::{Connection, Names, Result};

/// Both edges and workers may write below `memory`, and no route's name can have an `=`.
const KEY: &str = "memory.=notifications";
/// Longer than one try at sending can take.
const CLAIM_LASTS: Duration = Duration::from_secs(15);

/// One outbox for all programs. Any of them may send what another has left.
pub struct Outbox {
    state: Bucket,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unsent {
    /// What a program is sending, or has failed to send.
    claimed: Digest,
    /// Until then no other program sends.
    claimed_until: Option<Timestamp>,
    waiting: Digest,
}

impl Outbox {
    pub fn new(connection: &Connection, installation: &str) -> Self {
        Self {
            state: Bucket::new(connection, &Names(installation.to_owned()), STATE),
        }
    }

    pub async fn add(&self, digest: &Digest) -> Result<()> {
        self.change(|unsent| unsent.waiting.absorb(digest.clone()))
            .await
    }

    /// All that waits, for the caller to send and then to [`release`](Self::release). It is empty
    /// while another program is sending.
    pub async fn claim(&self) -> Result<Digest> {
        let mut claimed = Digest::default();
        let claim = |stored: Option<&Unsent>| {
            claimed = Digest::default();
            let now = Timestamp::now();
            // A claim from a clock that is far ahead must not silence the others.
            let holds = |until: Timestamp| now < until && until < now + 2 * CLAIM_LASTS;
            let unsent = stored.filter(|unsent| !unsent.claimed_until.is_some_and(holds))?;
            claimed.absorb(unsent.claimed.clone());
            claimed.absorb(unsent.waiting.clone());
            (!claimed.is_empty()).then(|| Unsent {
                claimed: claimed.clone(),
                claimed_until: Some(now + CLAIM_LASTS),
                waiting: Digest::default(),
            })
        };
        self.state.update(KEY, claim).await?;
        Ok(claimed)
    }

    pub async fn release(&self, was_sent: bool) -> Result<()> {
        let release = |unsent: &mut Unsent| {
            unsent.claimed_until = None;
            if was_sent {
                unsent.claimed = Digest::default();
            }
        };
        self.change(release).await
    }

    async fn change(&self, change: impl Fn(&mut Unsent)) -> Result<()> {
        let changed = |stored: Option<&Unsent>| {
            let mut unsent = stored.cloned().unwrap_or_default();
            change(&mut unsent);
            Some(unsent)
        };
        self.state.update(KEY, changed).await.map(drop)
    }
}
