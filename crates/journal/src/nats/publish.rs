//! Publishing to one of the user's own streams, for the NATS target.

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use serde::Deserialize;

use super::connection::Connection;
use crate::{Error, Outage, Result};

/// Where a message was stored.
#[derive(Deserialize)]
pub struct Published {
    pub stream: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
}

impl Connection {
    /// Returns once a stream has stored the message, or has found that it already has this `id`.
    pub async fn publish(
        &self,
        subject: String,
        id: &str,
        headers: &[(&str, String)],
        payload: Vec<u8>,
    ) -> Result<Published> {
        let mut all_headers = HeaderMap::new();
        all_headers.insert(NATS_MESSAGE_ID, id);
        for (name, value) in headers {
            all_headers.insert(*name, value.as_str());
        }
        let request = self.request(subject, all_headers, payload.into(), "the target's subject");
        match request.await {
            Err(Error::Unavailable(Outage::NoResponders { .. })) => {
                Err(Outage::NoStreamForSubject.into())
            }
            published => published,
        }
    }
}
