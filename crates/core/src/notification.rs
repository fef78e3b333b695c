//! Notifications for operators. They are grouped by cause, so that a flood of failures makes one
//! short message.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::text;

const MOST_CAUSES: usize = 20;

/// What a notification reports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    CasesOpened,
    /// Cases are no longer retried: their retry time is spent, or their error has become permanent.
    CasesStuck,
    BreakerOpened,
    BreakerClosed,
    PositionLost,
    /// See [`Loss`](crate::loss::Loss).
    DataLost,
    DeliveriesRunningOut,
    /// A store is missing, or the server refuses writes.
    NotStoring,
}

/// Something that happened `count` times, with one cause. It never holds a field value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub kind: Kind,
    /// A route's or a source's name.
    pub about: String,
    pub cause: String,
    pub count: u64,
    /// The correlation id of the first event concerned.
    pub correlation_id: Option<String>,
    /// The id of the first case concerned.
    pub case: Option<u64>,
}

impl Notification {
    pub fn new(kind: Kind, about: &str, cause: &str) -> Self {
        Self {
            kind,
            about: about.to_owned(),
            cause: cause.to_owned(),
            count: 1,
            correlation_id: None,
            case: None,
        }
    }

    fn line(&self, console: Option<&Url>) -> String {
        let Self {
            about,
            cause,
            count,
            ..
        } = self;
        let cases = text::count(*count, "case");
        let times = if *count == 1 {
            String::new()
        } else {
            format!(" {count} times")
        };
        let what = match self.kind {
            Kind::CasesOpened => format!("Route {about}: {cases} opened: {cause}"),
            Kind::CasesStuck => format!("Route {about}: {cases} no longer retried: {cause}"),
            Kind::BreakerOpened => {
                format!("Route {about}: breaker opened{times}, and events wait: {cause}")
            }
            Kind::BreakerClosed => {
                format!("Route {about}: breaker closed{times}, and events flow again")
            }
            Kind::DeliveriesRunningOut => {
                format!("Salesforce: {cause}; capture stops when all are")
            }
            Kind::PositionLost => format!("Source {about}: position lost{times}: {cause}"),
            Kind::DataLost => format!("Data lost{times} in {about}: {cause}"),
            Kind::NotStoring => format!("Capture and delivery have stopped{times}: {cause}"),
        };
        let link = self.link(console);
        let command = self
            .case
            .filter(|_| link.is_none())
            .map(|id| format!("; see `handoff hospital show {id}`"))
            .unwrap_or_default();
        let correlation = self
            .correlation_id
            .as_ref()
            .map(|id| format!(" (correlation id {id}{command})"));
        // A link comes last, so that a chat takes no punctuation for a part of it.
        let link = link.map(|link| format!(" {link}"));
        what + &correlation.unwrap_or_default() + &link.unwrap_or_default()
    }

    /// The page of its case, given the console's address.
    pub fn link(&self, console: Option<&Url>) -> Option<Url> {
        console?.join(&format!("cases/{}", self.case?)).ok()
    }
}

/// The notifications that wait to be sent as one message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    /// The latest last, so that a breaker's last line is its present state.
    items: Vec<Notification>,
    /// The total count of notifications whose causes did not fit in `items`.
    others: u64,
}

impl Digest {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Adds a notification, merging it into an earlier one of the same kind, subject and cause.
    pub fn add(&mut self, notification: Notification) {
        let same = |known: &Notification| {
            known.kind == notification.kind
                && known.about == notification.about
                && known.cause == notification.cause
        };
        // Cases get only half the lines, so that they cannot crowd out a lost position.
        let is_about_cases = matches!(notification.kind, Kind::CasesOpened | Kind::CasesStuck);
        let limit = if is_about_cases {
            MOST_CAUSES / 2
        } else {
            MOST_CAUSES
        };
        if let Some(index) = self.items.iter().position(same) {
            let known = self.items.remove(index);
            self.items.push(Notification {
                count: known.count + notification.count,
                ..known
            });
        } else if self.items.len() < limit {
            self.items.push(notification);
        } else {
            self.others += notification.count;
        }
    }

    /// Adds everything in a later digest.
    pub fn absorb(&mut self, later: Self) {
        for notification in later.items {
            self.add(notification);
        }
        self.others += later.others;
    }

    pub fn items(&self) -> &[Notification] {
        &self.items
    }

    /// The message, with a line for each cause. Given the console's address, it links to cases.
    pub fn text(&self, console: Option<&Url>) -> String {
        let mut lines = Vec::from_iter(self.items.iter().map(|item| item.line(console)));
        if self.others > 0 {
            lines.push(format!(
                "And {} more, with other causes: see `handoff status`",
                self.others
            ));
        }
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_makes_a_few_lines_and_hides_nothing_urgent() {
        let mut digest = Digest::default();
        for case in 0..4000 {
            let cause = if case < 3000 {
                "HTTP 400".to_owned()
            } else {
                format!("cause {case}")
            };
            digest.add(Notification {
                case: Some(case),
                correlation_id: Some(format!("c{case}")),
                ..Notification::new(Kind::CasesOpened, "erp", &cause)
            });
        }
        digest.add(Notification::new(Kind::PositionLost, "accounts", "expired"));
        let text = digest.text(None);
        assert!(
            text.starts_with(
                "Route erp: 3000 cases opened: HTTP 400 (correlation id c0; see `handoff hospital show 0`)"
            )
        );
        assert!(
            text.contains("Source accounts: position lost: expired\nAnd 991 more"),
            "{text}"
        );
        assert_eq!(text.lines().count(), 12);
    }
}
