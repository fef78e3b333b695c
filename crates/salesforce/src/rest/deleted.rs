//! Salesforce's log of deletions, which outlasts the Recycle Bin. It is read in whole minutes.

use handoff_core::failure::Class;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{soql, unexpected};
use crate::{Error, Org, ids};

/// How far back Salesforce keeps the log.
pub(super) const LOG_REACH: SignedDuration = SignedDuration::from_hours(15 * 24);

/// A deleted record, and when it was deleted.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Deletion {
    pub id: String,
    #[serde(rename = "deletedDate")]
    pub at: Timestamp,
}

/// One reply from the log of deletions.
#[derive(Clone, Debug)]
pub struct Deletions {
    pub records: Vec<Deletion>,
    /// False if Salesforce cannot report all that was deleted from `since` on.
    pub complete: bool,
    /// There were too many for one reply: call again with this as `since`.
    pub next: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Log {
    deleted_records: Vec<Deletion>,
    earliest_date_available: Option<Timestamp>,
}

fn minute_of(at: Timestamp) -> i64 {
    at.as_second().div_euclid(60)
}

fn start_of(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap_or(Timestamp::MAX)
}

impl Org {
    /// What was deleted between two times, widened to whole minutes.
    pub async fn deleted(
        &self,
        object: &str,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Deletions, Error> {
        let describe = self.describe(object).await?;
        let incomplete = |next| {
            Ok(Deletions {
                records: Vec::new(),
                complete: false,
                next,
            })
        };
        let now = self.now();
        let oldest = minute_of(now) - LOG_REACH.as_mins() + 1;
        let last = minute_of(until.max(since)) + 1;
        let mut start = minute_of(since).max(oldest);
        let mut end = last;
        if !describe.replicateable || start >= end {
            return incomplete(None);
        }
        // Every round that does not return narrows the window.
        loop {
            let next = (end < last).then(|| start_of(end));
            let error = match self.log(&describe.name, start, end).await {
                Ok(log) => {
                    let reaches = log
                        .earliest_date_available
                        .unwrap_or(Timestamp::MIN)
                        .max(start_of(start));
                    return Ok(Deletions {
                        records: log.deleted_records,
                        complete: reaches <= since,
                        next,
                    });
                }
                Err(error) => error,
            };
            let too_many = error.code() == "EXCEEDED_ID_LIMIT" || error.is_too_much();
            if error.is_unsupported() {
                return incomplete(None);
            } else if !too_many && error.code() != "INVALID_REPLICATION_DATE" {
                return Err(error);
            } else if end - start == 1 {
                return incomplete(next);
            } else if too_many {
                end = start.midpoint(end);
            } else {
                start = self.first_logged_minute(&describe.name, start, end).await?;
            }
        }
    }

    /// Finds by binary search the first minute after `refused` that the log still has. If it has
    /// none, returns the minute before `end`.
    async fn first_logged_minute(
        &self,
        object: &str,
        mut refused: i64,
        end: i64,
    ) -> Result<i64, Error> {
        let mut accepted = end - 1;
        while accepted - refused > 1 {
            let middle = refused.midpoint(accepted);
            match self.log(object, middle, middle + 1).await {
                Err(error) if error.code() == "INVALID_REPLICATION_DATE" => refused = middle,
                Err(error) if error.class() != Class::Permanent => return Err(error),
                _ => accepted = middle,
            }
        }
        Ok(accepted)
    }

    async fn log(&self, object: &str, start: i64, end: i64) -> Result<Log, Error> {
        let start = soql::instant(start_of(start));
        let end = soql::instant(start_of(end));
        let window = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("start", start), ("end", end)])
            .finish();
        let what = format!("list deleted {object} records");
        let mut log: Log = self
            .get(&what, &format!("sobjects/{object}/deleted/?{window}"))
            .await?;
        for deletion in &mut log.deleted_records {
            deletion.id = ids::to_18(&deletion.id)
                .ok_or_else(|| unexpected(&what, "holds something that is no id"))?;
        }
        Ok(log)
    }
}
