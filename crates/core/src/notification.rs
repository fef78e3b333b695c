//! What people should hear of, gathered by cause so that a flood makes one short message.

use serde::Serialize;

const MOST_CAUSES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    CasesOpened,
    /// Their retries are spent, or their error has become permanent.
    CasesStuck,
    BreakerOpened,
    BreakerClosed,
    PositionLost,
}

/// It never holds a field value.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub kind: Kind,
    /// A route's or a source's name.
    pub about: String,
    pub cause: String,
    pub count: u64,
    /// Of the first event that it concerns.
    pub correlation_id: Option<String>,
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

    fn line(&self) -> String {
        let Self {
            about,
            cause,
            count,
            ..
        } = self;
        let cases = if *count == 1 {
            "1 case".to_owned()
        } else {
            format!("{count} cases")
        };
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
            Kind::PositionLost => format!("Source {about}: position lost{times}: {cause}"),
        };
        let case = self
            .case
            .map(|id| format!("; see `handoff hospital show {id}`"))
            .unwrap_or_default();
        let correlation = self
            .correlation_id
            .as_ref()
            .map(|id| format!(" (correlation id {id}{case})"));
        what + &correlation.unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Digest {
    /// The latest last, so that a breaker's last line is its present state.
    items: Vec<Notification>,
    /// How much was of causes beyond those listed.
    others: u64,
}

impl Digest {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn add(&mut self, news: Notification) {
        let same = |known: &Notification| {
            (known.kind, &known.about, &known.cause) == (news.kind, &news.about, &news.cause)
        };
        let is_about_cases = matches!(news.kind, Kind::CasesOpened | Kind::CasesStuck);
        if let Some(index) = self.items.iter().position(same) {
            let known = self.items.remove(index);
            self.items.push(Notification {
                count: known.count + news.count,
                ..known
            });
        // Cases must not crowd out a lost position.
        } else if self.items.len()
            < if is_about_cases {
                MOST_CAUSES / 2
            } else {
                MOST_CAUSES
            }
        {
            self.items.push(news);
        } else {
            self.others += news.count;
        }
    }

    pub fn absorb(&mut self, later: Self) {
        later.items.into_iter().for_each(|news| self.add(news));
        self.others += later.others;
    }

    pub fn text(&self) -> String {
        let others = (self.others > 0).then(|| {
            format!(
                "And {} more, with other causes: see `handoff status`",
                self.others
            )
        });
        self.items
            .iter()
            .map(Notification::line)
            .chain(others)
            .collect::<Vec<_>>()
            .join("\n")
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
        let text = digest.text();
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
