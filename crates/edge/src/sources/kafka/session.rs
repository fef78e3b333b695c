//! Moves the cursor over what one connection fetches, and checks that the topic is still the one
//! that the cursor belongs to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use handoff_core::config::Start;
use handoff_core::position::{Position, before};
use handoff_core::timing::scaled;
use handoff_core::{keys, text};
use handoff_journal::{BatchRoom, Outgoing};
use handoff_kafka::{Extent, Message};
use jiff::{SignedDuration, Timestamp};

use super::Topic;
use super::cursor::{KafkaCursor, PartitionCursor, fingerprint};
use super::fetcher::{Fetched, Fetcher, Surveyed};
use super::losses::Losses;
use super::watch::Watch;
use crate::error::{SourceError, SourceErrorKind};
use crate::messages::side_by_side;
use crate::source::Context;

/// How often an idle source writes its position, to show that it is still being read.
const NOTE_SILENCE_EVERY: Duration = Duration::from_secs(20);
/// Kafka's default, for a topic whose settings cannot be read.
const USUAL_TOMBSTONE_LIFE: Duration = Duration::from_hours(24);

/// What holds for as long as one connection does.
pub struct Session {
    context: Arc<Context>,
    topic: Arc<Topic>,
    pub fetcher: Fetcher,
    watch: Watch,
    /// The partitions that are being read, each with its first offset when that began.
    assigned: BTreeMap<usize, i64>,
    /// Those that have yet to show the last message that was read from them.
    unconfirmed: BTreeSet<usize>,
    /// How long the topic keeps a tombstone, once that has been asked.
    tombstone_life: Option<Duration>,
    /// The `caught_up` time from which tombstones have been reported as lost.
    tombstones_lost_from: Option<Timestamp>,
}

/// What one turn has read.
struct Turn {
    cursor: KafkaCursor,
    events: Vec<Outgoing>,
    room: BatchRoom,
    now: Timestamp,
    /// The journal may not know a message from before this time as a repeat.
    known_from: Timestamp,
}

/// Whether a turn goes on after a message.
enum Step {
    Next,
    BatchIsFull,
    /// The cursor has gone back, so what has been fetched is of no use.
    Reconnect,
}

/// A message's fingerprint, and its event.
struct Decoded {
    print: String,
    event: Result<Outgoing, SourceError>,
}

impl Session {
    pub fn new(context: &Arc<Context>, topic: &Arc<Topic>) -> Result<Self, SourceError> {
        Ok(Self {
            context: context.clone(),
            topic: topic.clone(),
            fetcher: Fetcher::new(context, topic)?,
            watch: Watch::new(context),
            assigned: BTreeMap::new(),
            unconfirmed: BTreeSet::new(),
            tombstone_life: None,
            tombstones_lost_from: None,
        })
    }

    /// Reads what the fetcher holds, and says whether the session can go on.
    pub async fn read(
        &mut self,
        position: &mut Position,
        room: BatchRoom,
    ) -> Result<(Vec<Outgoing>, bool), SourceError> {
        let stored: Option<KafkaCursor> = position.cursor()?;
        let mut cursor = match &stored {
            Some(stored) => stored.clone(),
            None => self.first_cursor(position.since).await?,
        };
        if self.is_another_topic(&cursor) {
            let loss = self.losses().recreated(&cursor);
            self.context.report_loss(&loss).await?;
            position.set_cursor(&KafkaCursor::new(self.fetcher.consumer.topic_id(), []))?;
            return Ok((Vec::new(), false));
        }
        cursor.topic_id = cursor.topic_id.or(self.fetcher.consumer.topic_id());
        let mut turn = Turn {
            cursor,
            events: Vec::new(),
            room,
            now: Timestamp::now(),
            known_from: self.known_from(position),
        };
        let can_go_on = self.take_held(&mut turn, stored.as_ref()).await?;
        turn.note_in(position, stored.as_ref())?;
        Ok((turn.events, can_go_on))
    }

    fn known_from(&self, position: &Position) -> Timestamp {
        // A server that restarts forgets the ids of the events that retention has purged.
        let journal = &self.context.config.journal;
        let remembered = journal.dedupe_window.0.min(journal.retention.0);
        let remembered = SignedDuration::try_from(remembered).unwrap_or(SignedDuration::MAX);
        let oldest = before(Timestamp::now(), remembered);
        match self.context.settings.start {
            Start::Earliest => oldest,
            _ => oldest.max(position.since),
        }
    }

    async fn take_held(
        &mut self,
        turn: &mut Turn,
        stored: Option<&KafkaCursor>,
    ) -> Result<bool, SourceError> {
        let mut decoded = VecDeque::new();
        loop {
            if decoded.is_empty() {
                decoded = self.decode_next(&turn.cursor).await.into();
            }
            let Some(fetched) = self.fetcher.held.pop_front() else {
                return Ok(true);
            };
            match (&fetched, decoded.pop_front()) {
                (Fetched::Survey(survey), _) => {
                    self.follow_survey(survey, &mut turn.cursor).await?;
                    if let Some(stored) = stored.filter(|it| !it.partitions.is_empty()) {
                        self.fetcher.commit(stored.offsets());
                    }
                }
                (Fetched::Message(_), None) => return Ok(false),
                (Fetched::Message(message), Some(decoded)) => {
                    match self.take_message(message, decoded, turn).await? {
                        Step::Next => {}
                        Step::BatchIsFull => {
                            self.fetcher.held.push_front(fetched);
                            return Ok(true);
                        }
                        Step::Reconnect => return Ok(false),
                    }
                }
            }
        }
    }

    /// The next few messages that are held, up to any survey.
    async fn decode_next(&self, cursor: &KafkaCursor) -> Vec<Decoded> {
        let messages = self.fetcher.held.iter().map_while(|fetched| match fetched {
            Fetched::Message(message) => Some(message),
            Fetched::Survey(_) => None,
        });
        let sizes = messages
            .clone()
            .map(|it| it.value.as_deref().map_or(0, <[u8]>::len));
        let topic = cursor.topic_id.as_ref().unwrap_or(&self.topic.name);
        let mut decoding = Vec::new();
        for message in messages.take(side_by_side(sizes)) {
            let print = fingerprint(message);
            let place = format!("{} {}", message.partition, message.offset);
            let event_key =
                keys::digest([&self.context.name, topic, &place, &print].map(String::as_str));
            let event = self.topic.decoder.event(message, event_key);
            decoding.push(event.map(|event| Decoded { print, event }));
        }
        join_all(decoding).await
    }

    /// A session's first survey, which comes before any message.
    pub fn opening_survey(&self) -> Option<&Surveyed> {
        match self.fetcher.held.front() {
            Some(Fetched::Survey(survey)) if self.assigned.is_empty() => Some(survey),
            _ => None,
        }
    }

    /// Where a source that first started at `since` begins.
    async fn first_cursor(&self, since: Timestamp) -> Result<KafkaCursor, SourceError> {
        let survey = self
            .opening_survey()
            .map(|it| it.partitions.iter().copied());
        let Some(extents) = survey.and_then(Iterator::collect::<Option<Vec<Extent>>>) else {
            let problem = "it begins once every partition has a leader";
            return Err(SourceError::new(SourceErrorKind::Transient, problem));
        };
        let consumer = &self.fetcher.consumer;
        if self.context.settings.start == Start::Earliest {
            let firsts = extents.iter().map(|extent| extent.first);
            return Ok(KafkaCursor::new(consumer.topic_id(), firsts));
        }
        // Kafka may not have answered when the source started, and what came since must be read.
        let recent = consumer.offsets_at(extents.len(), since.as_millisecond());
        let start = |(extent, recent): (&Extent, Option<i64>)| {
            recent.map_or(extent.stable, |recent| recent.min(extent.stable))
        };
        let offsets = extents.iter().zip(recent.await?).map(start);
        Ok(KafkaCursor::new(consumer.topic_id(), offsets))
    }

    fn is_another_topic(&self, cursor: &KafkaCursor) -> bool {
        match (&cursor.topic_id, self.fetcher.consumer.topic_id()) {
            (Some(known), Some(current)) => *known != current,
            // A topic never loses a partition.
            _ => self
                .opening_survey()
                .is_some_and(|survey| survey.partitions.len() < cursor.partitions.len()),
        }
    }

    async fn follow_survey(
        &mut self,
        survey: &Surveyed,
        cursor: &mut KafkaCursor,
    ) -> Result<(), SourceError> {
        let (known, count) = (cursor.partitions.len(), survey.partitions.len());
        if count > known {
            cursor.partitions.resize(count, PartitionCursor::default());
            if known > 0 {
                tracing::warn!(
                    "source {}: the topic has gained {}; a key that moves to another partition \
                     may be out of order once",
                    self.context.name,
                    text::count(count - known, "partition")
                );
            }
        }
        for (number, extent) in survey.partitions.iter().enumerate() {
            if let Some(position) = survey.positions[number] {
                self.pass_hole(number, position, cursor).await?;
            }
            if let Some(extent) = extent
                && !self.assigned.contains_key(&number)
            {
                let partition = &mut cursor.partitions[number];
                self.assign(number, *extent, partition).await?;
            }
        }
        self.watch.report_stalls(survey);
        self.watch.follow_progress(survey, cursor);
        Ok(())
    }

    /// Begins to read a partition, from as near to its cursor as the partition allows.
    async fn assign(
        &mut self,
        number: usize,
        extent: Extent,
        partition: &mut PartitionCursor,
    ) -> Result<(), SourceError> {
        if partition.next > extent.end {
            self.rewind(number, partition, extent.first, extent.end)
                .await?;
        } else if partition.next < extent.first {
            let loss = self.losses().expired(number, partition.next, extent.first);
            self.context.report_loss(&loss).await?;
            partition.next = extent.first;
        }
        let offset = partition.resume_at(extent.first);
        self.fetcher.consumer.assign(number, offset)?;
        self.assigned.insert(number, extent.first);
        if partition.resumes_at_mark(extent.first) {
            self.unconfirmed.insert(number);
        }
        Ok(())
    }

    async fn rewind(
        &self,
        number: usize,
        partition: &mut PartitionCursor,
        first: i64,
        end: i64,
    ) -> Result<(), SourceError> {
        let next = partition.next;
        partition.rewind(first, end);
        let loss = self.losses().truncated(number, next, partition.next);
        self.context.report_loss(&loss).await
    }

    async fn take_message(
        &mut self,
        message: &Message,
        Decoded { print, event }: Decoded,
        turn: &mut Turn,
    ) -> Result<Step, SourceError> {
        let (number, offset) = (message.partition, message.offset);
        let partition = &mut turn.cursor.partitions[number];
        let is_first = self.unconfirmed.remove(&number);
        if offset < partition.next && partition.was_last(offset, &print) {
            return Ok(Step::Next);
        }
        // Only compaction takes a message from the middle of a partition.
        if offset < partition.next || is_first && self.tombstone_life().await == Duration::MAX {
            let first = self.assigned[&number];
            let last = partition.resume_at(first);
            self.rewind(number, partition, first, last).await?;
            return Ok(Step::Reconnect);
        }
        self.pass_hole(number, offset, &mut turn.cursor).await?;
        let mut event = event?;
        if !turn.room.admit(&event.envelope) {
            return Ok(Step::BatchIsFull);
        }
        let partition = &mut turn.cursor.partitions[number];
        let is_old = message.milliseconds < Some(turn.known_from.as_millisecond());
        event.dedupe &= partition.may_drop_repeat(offset, is_old);
        partition.pass(offset, print, turn.now);
        turn.events.push(event);
        Ok(Step::Next)
    }

    /// Moves over offsets that have no message. Transactions leave those, and so does compaction,
    /// which loses nothing that matters unless it has had time to remove a tombstone.
    async fn pass_hole(
        &mut self,
        number: usize,
        end: i64,
        cursor: &mut KafkaCursor,
    ) -> Result<(), SourceError> {
        let partition = &mut cursor.partitions[number];
        if end <= partition.next {
            return Ok(());
        }
        partition.next = end;
        let behind = Timestamp::now().duration_since(cursor.caught_up);
        let behind = Duration::try_from(behind).unwrap_or_default();
        let is_keeping_up = behind < scaled(2 * NOTE_SILENCE_EVERY);
        if is_keeping_up || self.tombstones_lost_from == Some(cursor.caught_up) {
            return Ok(());
        }
        if behind > self.tombstone_life().await {
            let loss = self.losses().tombstones(cursor.caught_up);
            self.context.report_loss(&loss).await?;
            self.tombstones_lost_from = Some(cursor.caught_up);
        }
        Ok(())
    }

    async fn tombstone_life(&mut self) -> Duration {
        if let Some(known) = self.tombstone_life {
            return known;
        }
        let life = match self.fetcher.consumer.tombstone_life().await {
            Ok(life) => life.unwrap_or(Duration::MAX),
            Err(error) => {
                let name = &self.context.name;
                tracing::debug!("source {name}: cannot read the topic's settings: {error}");
                USUAL_TOMBSTONE_LIFE
            }
        };
        *self.tombstone_life.insert(life)
    }

    fn losses(&self) -> Losses<'_> {
        Losses {
            context: &self.context,
            topic: &self.topic.name,
        }
    }
}

impl Turn {
    /// Writes the cursor into the position, unless all that is new is that a few seconds have passed.
    fn note_in(
        &self,
        position: &mut Position,
        stored: Option<&KafkaCursor>,
    ) -> Result<(), SourceError> {
        let cursor = &self.cursor;
        let silence = |stored: &KafkaCursor| {
            let passed = cursor.caught_up.duration_since(stored.caught_up);
            passed.unsigned_abs()
        };
        let is_news = |stored: &KafkaCursor| {
            stored.partitions != cursor.partitions
                || stored.topic_id != cursor.topic_id
                || silence(stored) > scaled(NOTE_SILENCE_EVERY)
        };
        if stored.is_none_or(is_news) {
            position.heard = Some(self.now);
            position.set_cursor(cursor)?;
        }
        if let Some(last) = self.events.last() {
            position.newest = Some(last.envelope.commit_timestamp);
        }
        Ok(())
    }
}
