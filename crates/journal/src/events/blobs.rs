//! Envelopes that are too large for one message. They go to an object store, under the event key.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::object_store::{GetErrorKind, ObjectInfo, ObjectStore};
use base64::prelude::{BASE64_URL_SAFE, Engine};
use bytes::Bytes;
use futures_util::TryStreamExt;
use handoff_core::{Envelope, Incomplete};
use jiff::Timestamp;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::format::to_json;
use crate::installation::Installation;
use crate::names::BLOBS;
use crate::{Error, Result};

const ROOM_FOR_HEADERS: usize = 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Blobs {
    installation: Arc<Installation>,
}

impl Blobs {
    pub fn new(installation: &Arc<Installation>) -> Self {
        Self {
            installation: installation.clone(),
        }
    }

    /// Shrinks an envelope until it fits in one message beside `reserved` other bytes, and returns
    /// its JSON. Fields that can be refetched are dropped. Others go to the object store.
    pub async fn fit(&self, envelope: &mut Envelope, reserved: usize) -> Result<Bytes> {
        let whole = to_json(envelope)?;
        let max_payload = self.installation.connection.client.max_payload();
        if whole.len() + reserved + ROOM_FOR_HEADERS <= max_payload {
            return Ok(whole);
        }
        let can_be_refetched = envelope.shed_fields(Incomplete::Oversize);
        if !can_be_refetched {
            let name = envelope.event_key.clone();
            let store = self.object_store().await?;
            let stored = store.put(name.as_str(), &mut &whole[..]).await;
            stored.map_err(Error::client)?;
            envelope.fields.clear();
            envelope.raw = None;
            envelope.blob = Some(name);
        }
        to_json(envelope)
    }

    /// Puts back what [`Blobs::fit`] moved to the object store.
    pub async fn restore(&self, envelope: &mut Envelope) -> Result<()> {
        let Some(name) = &envelope.blob else {
            return Ok(());
        };
        let whole = self.read(name).await?;
        let whole = whole.ok_or_else(|| Error::Missing(format!("the stored event {name}")))?;
        envelope.fields = whole.fields;
        envelope.raw = whole.raw;
        envelope.blob = None;
        Ok(())
    }

    /// The whole envelope in an object. `None` if that is gone.
    pub async fn read(&self, name: &str) -> Result<Option<Envelope>> {
        let store = self.object_store().await?;
        let mut object = match store.get(name).await {
            Err(error) if error.kind() == GetErrorKind::NotFound => return Ok(None),
            object => object.map_err(Error::client)?,
        };
        let mut bytes = Vec::new();
        timeout(READ_TIMEOUT, object.read_to_end(&mut bytes))
            .await
            .map_err(Error::client)?
            .map_err(Error::client)?;
        serde_json::from_slice(&bytes).map_err(|error| Error::bad_json(name, &error))
    }

    pub async fn stored_before(&self, time: Timestamp) -> Result<Vec<ObjectInfo>> {
        let store = self.object_store().await?;
        let listing = async {
            let objects = store.list().await.map_err(Error::client)?;
            objects.try_collect().await.map_err(Error::client)
        };
        let mut objects: Vec<ObjectInfo> = timeout(LISTING_TIMEOUT, listing)
            .await
            .map_err(Error::client)??;
        objects.retain(|object| {
            let modified = object.modified;
            modified.is_some_and(|modified| modified.unix_timestamp() < time.as_second())
        });
        Ok(objects)
    }

    /// False if its removal was cut short, so that it cannot be read.
    pub async fn is_whole(&self, object: &ObjectInfo) -> Result<bool> {
        let chunks = self.installation.names.blob_chunks(&object.nuid);
        let counts = self.installation.stream(BLOBS).subjects(&chunks).await?;
        Ok(counts.values().sum::<u64>() == object.chunks as u64)
    }

    /// Purges the object's subjects. The client's own delete would leave a tombstone for ever.
    pub async fn remove(&self, object: &ObjectInfo) -> Result<()> {
        let names = &self.installation.names;
        let stream = self.installation.stream(BLOBS);
        let chunks = names.blob_chunks(&object.nuid);
        let metadata = names.blob_metadata(&BASE64_URL_SAFE.encode(&object.name));
        stream.purge(&chunks, None).await?;
        stream.purge(&metadata, None).await
    }

    /// Has the server overwrite the object, if it is there.
    pub async fn overwrite(&self, name: &str) -> Result<()> {
        let names = &self.installation.names;
        let stream = self.installation.stream(BLOBS);
        let subject = names.blob_metadata(&BASE64_URL_SAFE.encode(name));
        let Some(metadata) = stream.last(&subject).await? else {
            return Ok(());
        };
        let object: ObjectInfo = serde_json::from_slice(&metadata.payload)
            .map_err(|error| Error::bad_json(name, &error))?;
        while let Some(chunk) = stream.first(&names.blob_chunks(&object.nuid)).await? {
            stream.overwrite(chunk.sequence).await?;
        }
        stream.overwrite(metadata.sequence).await
    }

    async fn object_store(&self) -> Result<ObjectStore> {
        let bucket = self.installation.names.prefixed(BLOBS);
        let jetstream = &self.installation.connection.jetstream;
        let store = jetstream.get_object_store(bucket).await;
        store.map_err(Error::client)
    }
}
