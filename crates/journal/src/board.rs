//! A program's problems and news, on their way to its log, its announcements and its notifications.

use std::collections::BTreeMap;
use std::fmt::Display;

use handoff_core::news::{Digest, News};
use handoff_core::text::printable;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// Such as `source accounts` or `route erp`.
    pub about: String,
    pub cause: String,
    #[serde(with = "handoff_core::time")]
    pub since: Timestamp,
}

/// Whatever is stuck in this program now. A problem is logged when it appears, changes or ends, not on every retry.
#[derive(Clone, Default)]
pub struct Board {
    problems: watch::Sender<BTreeMap<String, Problem>>,
    news: watch::Sender<Digest>,
}

impl Board {
    pub fn raise(&self, about: &str, cause: impl Display) {
        let cause = printable(&cause.to_string(), 600);
        self.problems.send_if_modified(|problems| {
            let earlier = problems.get(about);
            let is_news = earlier.is_none_or(|earlier| earlier.cause != cause);
            if is_news {
                tracing::warn!("{about}: {cause}");
                let since = earlier.map_or_else(Timestamp::now, |earlier| earlier.since);
                problems.insert(
                    about.to_owned(),
                    Problem {
                        about: about.to_owned(),
                        cause,
                        since,
                    },
                );
            }
            is_news
        });
    }

    /// The problem is over.
    pub fn clear(&self, about: &str) {
        if self.withdraw(about) {
            tracing::info!("{about}: recovered");
        }
    }

    /// The problem is no longer this program's, whether or not it is over.
    pub fn withdraw(&self, about: &str) -> bool {
        self.problems
            .send_if_modified(|problems| problems.remove(about).is_some())
    }

    /// Something that has happened, for whoever is to be notified.
    pub fn tell(&self, news: News) {
        self.news.send_modify(|digest| digest.add(news));
    }

    pub fn take_news(&self) -> Digest {
        self.news.send_replace(Digest::default())
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.problems.borrow().values().cloned().collect()
    }
}
