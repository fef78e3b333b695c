//! Envelopes that are too large for one message.

use async_nats::jetstream::object_store::ObjectStore;
use bytes::Bytes;
use handoff_core::{Envelope, Incomplete};
use tokio::io::AsyncReadExt;

use crate::stream::to_json;
use crate::{Error, Result};

const ROOM_FOR_HEADERS: usize = 1024;

impl crate::EventStore {
    /// The envelope's JSON, after making it fit in a message beside `reserved` other bytes. Fields that can be read
    /// again are dropped; those that cannot go to the object store.
    pub(crate) async fn fit(&self, envelope: &mut Envelope, reserved: usize) -> Result<Bytes> {
        let whole = to_json(envelope)?;
        if whole.len() + reserved + ROOM_FOR_HEADERS <= self.0.connection.client.max_payload() {
            return Ok(whole);
        }
        if !envelope.shed_fields(Incomplete::Oversize) {
            self.blobs()
                .await?
                .put(envelope.event_key.as_str(), &mut &whole[..])
                .await
                .map_err(Error::unavailable)?;
            envelope.fields.clear();
            (envelope.raw, envelope.blob) = (None, Some(envelope.event_key.clone()));
        }
        to_json(envelope)
    }

    /// Puts back what an envelope left in the object store.
    pub async fn restore_blob(&self, envelope: &mut Envelope) -> Result<()> {
        let Some(name) = &envelope.blob else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        let mut object =
            self.blobs()
                .await?
                .get(name)
                .await
                .map_err(|error| match error.kind() {
                    async_nats::jetstream::object_store::GetErrorKind::NotFound => {
                        Error::Missing(format!("the stored event {name}"))
                    }
                    _ => Error::unavailable(error),
                })?;
        let read = tokio::time::timeout(
            std::time::Duration::from_secs(30),
            object.read_to_end(&mut bytes),
        );
        read.await
            .map_err(Error::unavailable)?
            .map_err(Error::unavailable)?;
        let whole: Envelope =
            serde_json::from_slice(&bytes).map_err(|error| Error::bad_json(name, &error))?;
        (envelope.fields, envelope.raw, envelope.blob) = (whole.fields, whole.raw, None);
        Ok(())
    }

    pub(crate) async fn blobs(&self) -> Result<ObjectStore> {
        let jetstream = async_nats::jetstream::new(self.0.connection.client.clone());
        jetstream
            .get_object_store(self.0.names.store("blobs"))
            .await
            .map_err(Error::unavailable)
    }
}
