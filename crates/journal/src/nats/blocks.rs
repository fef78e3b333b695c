//! Making the server drop removed messages from its files.
//!
//! It keeps a stream in blocks. It deletes a block that is empty, and rewrites one that is less than
//! half full, but never does that to the block that it is writing.

use std::iter::{RepeatN, repeat_n};
use std::time::Duration;

use async_nats::HeaderMap;
use futures_util::{StreamExt, TryStreamExt, future, stream};

use super::bucket::{Bucket, expire_after};
use super::stream::{Message, Stream};
use crate::{Error, Result};

const LARGEST_BLOCK: usize = 8 << 20;
/// A message's headers may have 64 KiB.
const FILLER_BYTES: usize = 60 << 10;
const CONCURRENT_WRITES: usize = 64;

impl Stream {
    /// Ends the block that is being written, with messages that are removed again.
    pub async fn fill_block(&self, subject: &str) -> Result<()> {
        let mut previous = None;
        for headers in self.fillers().await? {
            let filler = self.publish(subject.to_owned(), headers, Default::default());
            // Removing a message from a block that has ended is what makes the server look at it.
            if let Some(sequence) = previous.replace(filler.await?.sequence) {
                self.remove(sequence).await?;
            }
        }
        self.purge(subject, None).await
    }

    /// The headers of enough messages to fill a block. With its bulk there, a message reads as a
    /// deleted entry in a bucket.
    async fn fillers(&self) -> Result<RepeatN<HeaderMap>> {
        let bytes = FILLER_BYTES.min(self.connection.client.max_payload() / 2);
        let mut headers = HeaderMap::new();
        headers.insert("Handoff-Filler", "-".repeat(bytes));
        let has_block = self.state().await?.last_sequence > 0;
        let count = if has_block {
            LARGEST_BLOCK / bytes + 2
        } else {
            0
        };
        Ok(repeat_n(headers, count))
    }
}

impl Bucket {
    /// Its fillers are left to expire, since a purge would not make the server look at the block.
    async fn fill_block(&self, key: &str) -> Result<()> {
        for mut headers in self.stream.fillers().await? {
            expire_after(Duration::ZERO, &mut headers);
            let filler = self
                .stream
                .publish(self.subject(key), headers, Default::default());
            filler.await?;
        }
        Ok(())
    }

    /// Writes each entry again as it is, in a new block, if its key and revision are `wanted`. The
    /// old blocks then go, and with them every earlier value.
    pub async fn rewrite(
        &self,
        filler_key: &str,
        wanted: impl Fn(&str, u64) -> bool,
    ) -> Result<()> {
        self.fill_block(filler_key).await?;
        let is_wanted = |message: &Message| wanted(self.key_of(message), message.sequence);
        let write_again = |message| self.write_again(message);
        self.for_each_entry(&mut 0, is_wanted, write_again).await?;
        Ok(())
    }

    /// Acts on each `wanted` entry that the leader has, since a replica may have missed a removal.
    /// It acts again on one that is replaced meanwhile.
    pub async fn for_each_current_entry<Action: Future<Output = Result<()>>>(
        &self,
        wanted: impl Fn(&Message) -> bool,
        act: impl Fn(Message) -> Action,
    ) -> Result<()> {
        let if_current = async |entry: Message| match self.stream.last(&entry.subject).await? {
            Some(last) if last.sequence == entry.sequence => act(entry).await,
            _ => Ok(()),
        };
        let mut after = 0;
        while self
            .for_each_entry(&mut after, &wanted, &if_current)
            .await?
        {}
        Ok(())
    }

    /// Acts on each `wanted` entry from `after` up to the call, on many at a time. It moves `after`
    /// past them, and says whether there were any.
    async fn for_each_entry<Action: Future<Output = Result<()>>>(
        &self,
        after: &mut u64,
        wanted: impl Fn(&Message) -> bool,
        act: impl Fn(Message) -> Action,
    ) -> Result<bool> {
        let last = self.stream.end_of(&self.subject(">")).await?;
        let mut has_acted = false;
        while *after < last {
            let mut page = self.stream.page(*after).await?;
            *after = page
                .last()
                .map_or(last, |message| message.sequence.min(last));
            page.retain(|message| {
                let is_live = message.sequence <= last && !message.payload.is_empty();
                is_live && wanted(message)
            });
            has_acted |= !page.is_empty();
            stream::iter(page)
                .map(&act)
                .buffer_unordered(CONCURRENT_WRITES)
                .try_for_each(future::ok)
                .await?;
        }
        Ok(has_acted)
    }

    async fn write_again(&self, message: Message) -> Result<()> {
        match self
            .copy(self.key_of(&message), &message, message.sequence)
            .await
        {
            // A conflict says that somebody has replaced it, which is as good.
            Err(Error::Conflict) => Ok(()),
            written => written,
        }
    }
}
