//! One connection to a topic: the messages that it has fetched, and a survey of the partitions now
//! and then.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use handoff_core::timing::scaled;
use handoff_journal::{Component, Reporter};
use handoff_kafka::{Consumer, Error, Message, Pending, Survey};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::Topic;
use crate::source::Context;

const SURVEY_EVERY: Duration = Duration::from_secs(5);
/// A group forgets offsets that are not committed again, after a week by default.
const RECOMMIT_EVERY: Duration = Duration::from_mins(10);
const MOST_HELD_BYTES: usize = 4 << 20;

pub enum Fetched {
    Message(Message),
    Survey(Surveyed),
}

pub struct Surveyed {
    pub began: Timestamp,
    pub partitions: Survey,
    /// How far each partition has been read, once the messages that precede this are.
    pub positions: Vec<Option<i64>>,
}

pub struct Fetcher {
    pub consumer: Consumer,
    /// In the order in which it must be read.
    pub held: VecDeque<Fetched>,
    /// What ended fetching. It waits until all that came before it has been read.
    failure: Option<Error>,
    survey: Option<(Timestamp, Pending<Survey>)>,
    survey_at: Instant,
    commit: Option<Pending<()>>,
    committed: Option<(Instant, Vec<i64>)>,
    commit_problem: Reporter,
}

impl Fetcher {
    pub fn new(context: &Context, topic: &Topic) -> Result<Self, Error> {
        let group = Component::source(&context.name).part("consumer group");
        Ok(Self {
            consumer: Consumer::new(&topic.cluster, &topic.name, &topic.group)?,
            held: VecDeque::new(),
            failure: None,
            survey: None,
            survey_at: Instant::now(),
            commit: None,
            committed: None,
            commit_problem: context.health.reporter(group),
        })
    }

    /// Waits until it holds something, and takes up to `most` messages. It can be cancelled.
    pub async fn fill(&mut self, most: usize) -> Result<(), Error> {
        loop {
            if self.failure.is_none() {
                self.failure = self.take_what_waits(most).err();
            }
            if !self.held.is_empty() {
                return Ok(());
            }
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            let is_surveying = self.survey.is_some();
            let surveyed = async {
                match &mut self.survey {
                    Some((_, survey)) => survey.await,
                    None => pending().await,
                }
            };
            tokio::select! {
                survey = surveyed => self.failure = self.hold_survey(survey, most).err(),
                () = self.consumer.readable() => {}
                () = sleep_until(self.survey_at), if !is_surveying => {}
            }
        }
    }

    fn take_what_waits(&mut self, most: usize) -> Result<(), Error> {
        let holds_survey = self.messages().count() < self.held.len();
        match &mut self.survey {
            Some((_, survey)) => {
                if let Some(survey) = survey.now_or_never() {
                    return self.hold_survey(survey, most);
                }
            }
            None if !holds_survey && Instant::now() >= self.survey_at => {
                self.survey = Some((Timestamp::now(), self.consumer.survey()));
            }
            None => {}
        }
        self.take_messages(most)
    }

    fn take_messages(&mut self, most: usize) -> Result<(), Error> {
        let mut bytes: usize = self.messages().map(Message::size).sum();
        while self.held.len() < most
            && bytes < MOST_HELD_BYTES
            && let Some(message) = self.consumer.try_next()?
        {
            bytes += message.size();
            self.held.push_back(Fetched::Message(message));
        }
        Ok(())
    }

    fn hold_survey(&mut self, survey: Result<Survey, Error>, most: usize) -> Result<(), Error> {
        let began = self.survey.take().map(|(began, _)| began);
        self.survey_at = Instant::now() + scaled(SURVEY_EVERY);
        let partitions = survey?;
        // This also brings in the id of the topic that was surveyed.
        self.take_messages(most)?;
        self.held.push_back(Fetched::Survey(Surveyed {
            began: began.unwrap_or_default(),
            positions: self.consumer.positions(partitions.len())?,
            partitions,
        }));
        Ok(())
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.held.iter().filter_map(|fetched| match fetched {
            Fetched::Message(message) => Some(message),
            Fetched::Survey(_) => None,
        })
    }

    /// Begins to commit offsets that the journal has, and reports how the last commit went. Nothing
    /// reads them back, so a failure does not stop capture.
    pub fn commit(&mut self, offsets: Vec<i64>) {
        if let Some(commit) = &mut self.commit {
            match commit.now_or_never() {
                None => return,
                Some(Ok(())) => self.commit_problem.clear(),
                Some(Err(error)) => {
                    self.committed = None;
                    self.commit_problem.raise(format!(
                        "{error}; capture goes on, but Kafka's tools cannot show its lag"
                    ));
                }
            }
            self.commit = None;
        }
        let is_known =
            |(at, known): &(Instant, _)| *known == offsets && at.elapsed() < RECOMMIT_EVERY;
        if !self.committed.as_ref().is_some_and(is_known) {
            self.commit = Some(self.consumer.commit(offsets.clone()));
            self.committed = Some((Instant::now(), offsets));
        }
    }
}
