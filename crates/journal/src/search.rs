//! Finding an event wherever it is kept. `None` for a shard or a source means all of them.

use handoff_core::Envelope;
use handoff_core::hospital::{Case, Parked};
use jiff::Timestamp;

use crate::{Error, Result};

impl crate::EventStore {
    /// Shows `visit` each event whose JSON contains `text`, with its sequence and when it was stored.
    pub async fn search(
        &self,
        shard: Option<u32>,
        source: Option<&str>,
        text: &str,
        mut visit: impl FnMut(u64, Timestamp, Envelope),
    ) -> Result<()> {
        let filter = match (shard, source) {
            // The server counts what is left after every batch, which is only cheap for the whole stream or a shard.
            (None, None) => ">".to_owned(),
            _ => self.0.names.subjects(&format!(
                "journal.{}.{}",
                token(shard),
                source.unwrap_or("*")
            )),
        };
        let quoted = serde_json::Value::from(text).to_string();
        let scan = self.0.journal.scan(0, &filter, |message| {
            if str::from_utf8(&message.payload).is_ok_and(|json| json.contains(&quoted)) {
                match message.decode() {
                    Ok(envelope) => visit(message.sequence, message.time, envelope),
                    // A position, or a message that somebody else put here.
                    Err(Error::Unreadable { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        });
        scan.await.map(drop)
    }

    /// The sequence and the time from which the journal is whole. `None` if nothing has ever been purged.
    pub async fn horizon(&self) -> Result<Option<(u64, Timestamp)>> {
        let usage = self.usage().await?;
        if usage.messages == usage.last_sequence {
            return Ok(None);
        }
        // A source's last position outlives the events after it, and then vouches for nothing.
        let has_gaps = usage.first_sequence + usage.messages <= usage.last_sequence;
        let filter = if has_gaps {
            self.0.names.subjects("journal")
        } else {
            ">".to_owned()
        };
        let first = self.0.journal.after(0, &filter).await?;
        Ok(Some(first.map_or(
            (usage.last_sequence + 1, Timestamp::now()),
            |first| (first.sequence, first.time),
        )))
    }
}

impl crate::HospitalStore {
    /// Shows `visit` each parked event, with its route.
    pub async fn each_parked(
        &self,
        shard: Option<u32>,
        mut visit: impl FnMut(&str, Parked),
    ) -> Result<()> {
        let filter = self
            .0
            .names
            .subjects(&format!("hospital.*.{}", token(shard)));
        let scan = self.0.hospital.scan(0, &filter, |message| {
            if !message.subject.ends_with(crate::hospital::MARKER) {
                visit(
                    message.subject.split('.').nth(2).unwrap_or_default(),
                    message.decode()?,
                );
            }
            Ok(())
        });
        scan.await.map(drop)
    }

    /// Open and closed cases of every route.
    pub async fn shard_cases(&self, shard: Option<u32>) -> Result<Vec<Case>> {
        let (filter, mut cases) = (
            self.0.cases.subject(&format!("*.{}.*", token(shard))),
            Vec::new(),
        );
        let scan = self.0.cases.stream.scan(0, &filter, |message| {
            cases.extend(
                (!message.payload.is_empty())
                    .then(|| message.decode::<Case>())
                    .transpose()?,
            );
            Ok(())
        });
        scan.await?;
        Ok(cases)
    }
}

fn token(shard: Option<u32>) -> String {
    shard.map_or("*".to_owned(), |shard| shard.to_string())
}
