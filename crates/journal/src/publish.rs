//! Publishing to a stream that is not Handoff's.

use async_nats::HeaderMap;
use serde::Deserialize;

use crate::connect::NOTHING_SERVES;
use crate::{Connection, Error, Result};

#[derive(Deserialize)]
pub struct Published {
    pub stream: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
}

impl Connection {
    /// Returns once a stream has stored the message, or knows its id already.
    pub async fn publish(
        &self,
        subject: String,
        id: &str,
        headers: &[(&str, String)],
        payload: Vec<u8>,
    ) -> Result<Published> {
        let mut all = HeaderMap::new();
        all.insert("Nats-Msg-Id", id);
        for (name, value) in headers {
            all.insert(*name, value.as_str());
        }
        self.request(subject, all, payload.into(), "the target's subject")
            .await
            .map_err(|error| match error {
                Error::Unavailable(cause) if cause.starts_with(NOTHING_SERVES) => {
                    Error::Unavailable(
                        "no stream takes the target's subject; make one that does".to_owned(),
                    )
                }
                error => error,
            })
    }
}
