//! The delivery loop. It keeps a [`Window`] of events from the journal. Each is delivered, filtered
//! out or parked, and only then acknowledged.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use handoff_core::hospital::key_hash;
use handoff_core::window::Window;
use handoff_journal::{Acks, Delivery as JournalEvent, Error, Feed, Pulled, Result, WindowLimits};

use super::handler::{Handled, Handler, Parking};
use super::key_changes::KeyChanges;
use super::retry_reporter::RetryReporter;
use super::session::Session;
use super::when_woken;

/// The most that all of a route's windows hold together, as journaled. Parsed, it is several times as much.
const ROUTE_BYTES: usize = 4 << 20;
/// The most attempts that all of a route's windows make at one time. Each takes memory.
const ROUTE_ATTEMPTS: usize = 1024;

type Events = Window<Entry, Result<Handled>>;

struct Entry {
    event: Arc<JournalEvent>,
    /// An earlier owner parked it, and died before the ack.
    was_parked: bool,
}

pub(super) struct Flow<'a, 'lane> {
    session: &'a Session<'a>,
    /// Hears of each event that is finished. Until then, this session may fail where the last did.
    sessions: &'a mut RetryReporter<'lane>,
    feed_errors: RetryReporter<'a>,
    limits: WindowLimits,
    /// By key, the newest events that were parked before this session. The retry loop may release
    /// one before it is redelivered, and the index could then not tell that it had been parked.
    parked_earlier: HashMap<String, u64>,
    /// How many more events can be such redeliveries.
    may_be_redelivered: usize,
}

/// Why a window takes no more events.
enum Ending {
    /// The session is ending, or the feed must claim its consumer again.
    Drain,
    /// As `Drain`, and the next claim should wait a little.
    FeedFailed(Error),
    /// The oldest event could not be parked, so nothing more can be retired.
    Abandon(Result<()>),
}

impl<'a, 'lane> Flow<'a, 'lane> {
    pub fn new(session: &'a Session<'a>, sessions: &'a mut RetryReporter<'lane>) -> Self {
        let lane = session.lane;
        let events = lane.route.settings.window();
        let limits = WindowLimits {
            events,
            bytes: ROUTE_BYTES / lane.shard.journal.shards() as usize,
        };
        Self {
            session,
            sessions,
            feed_errors: RetryReporter::for_part(lane, "journal"),
            limits,
            parked_earlier: session.index().newest(events),
            may_be_redelivered: events,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let lane = self.session.lane;
        if lane.record.paused {
            self.sessions.succeeded();
            return Ok(());
        }
        let shard = &lane.shard;
        let mut feed = Feed::new(
            &shard.journal,
            lane.record.clone(),
            shard.number,
            shard.lease.clone(),
            lane.watermark.clone(),
            lane.parsed.clone(),
            self.limits,
        );
        let mut key_changes = KeyChanges::new(lane);
        let mut result = Ok(());
        while result.is_ok() && !self.session.end.is_cancelled() {
            result = self.run_window(&mut feed, &mut key_changes).await;
            feed.close().await;
            key_changes.start_again();
            self.session.index().clear_in_flight();
        }
        result
    }

    /// Delivers events under one claim of the consumer.
    async fn run_window(
        &mut self,
        feed: &mut Feed,
        key_changes: &mut KeyChanges<'_>,
    ) -> Result<()> {
        let session = self.session;
        let handler = Handler {
            session,
            stop: session.end.child_token(),
        };
        let acks = feed.acks();
        let most_attempts = ROUTE_ATTEMPTS.div_ceil(session.lane.shard.journal.shards() as usize);
        let mut window = Events::new(self.limits.events, most_attempts);
        let mut attempts = FuturesUnordered::new();
        // Each of these two has one entry at most.
        let mut parks = FuturesUnordered::new();
        let mut confirmations = FuturesUnordered::new();

        let room = AtomicUsize::new(0);
        // A pull that found too little room is not repeated until there is more.
        let mut too_little = None;
        let pulls = stream::unfold((feed, key_changes), |(feed, key_changes)| {
            let room = room.load(Relaxed);
            async move {
                Some((
                    (room, pull(feed, key_changes, room).await),
                    (feed, key_changes),
                ))
            }
        });
        let mut pulls = pin!(pulls);
        let mut ended = pin!(when_woken(session.end.cancelled()));

        let mut ending = loop {
            while parks.is_empty()
                && let Some((entry, handled)) = window.next_to_retire()
                && matches!(handled, Ok(Handled::Finished | Handled::Park(_)))
            {
                match std::mem::replace(handled, Ok(Handled::Finished)) {
                    Ok(Handled::Park(parking)) => {
                        parks.push(handler.park(entry.event.clone(), parking))
                    }
                    _ => self.retire(window.retire(), &acks).await,
                }
            }
            if parks.is_empty() && window.next_to_retire().is_some() {
                break Ending::Drain;
            }
            while let Some((ticket, entry)) = window.start() {
                let handled = handler.handle(entry.event.clone(), entry.was_parked);
                // An async block would hold the large future twice.
                attempts.push(handled.map(move |handled| (ticket, handled)));
            }
            if confirmations.is_empty()
                && let Some(end) = window.needs_confirmation()
            {
                let confirmed = acks.confirm();
                confirmations.push(async move { (end, confirmed.await) });
            }
            let free = self.limits.bytes.saturating_sub(window.bytes());
            room.store(free, Relaxed);
            tokio::select! {
                biased;
                _ = &mut ended => break Ending::Drain,
                Some((ticket, handled)) = attempts.next() => window.finish(ticket, handled),
                Some(parked) = parks.next() => match parked {
                    Ok(true) => {}
                    not_parked => break Ending::Abandon(not_parked.map(drop)),
                },
                Some((end, is_confirmed)) = confirmations.next() => match is_confirmed {
                    true => window.confirm(end),
                    false => break Ending::Drain,
                },
                Some((room, pulled)) = pulls.next(), if !window.is_full() && Some(free) > too_little => {
                    too_little = None;
                    match pulled {
                        Ok(Pulled::Event(event)) => self.admit(&mut window, event),
                        Ok(Pulled::Quiet) => {
                            // Whatever the last owner left unacknowledged has come by now.
                            self.may_be_redelivered = 0;
                            if window.is_empty() {
                                self.sessions.succeeded();
                            }
                        }
                        Ok(Pulled::NoRoom) => too_little = Some(room),
                        Ok(Pulled::OutOfStep) => break Ending::Drain,
                        Err(error) => break Ending::FeedFailed(error),
                    }
                    self.feed_errors.succeeded();
                }
            }
        };

        // Calls that are in flight finish. Attempts that wait for anything end at once.
        handler.stop.cancel();
        let (finished, parked) = tokio::join!(attempts.collect::<Vec<_>>(), parks.next());
        for (ticket, handled) in finished {
            window.finish(ticket, handled);
        }
        if let Some(not_parked @ (Ok(false) | Err(_))) = parked {
            ending = Ending::Abandon(not_parked.map(drop));
        }
        match ending {
            Ending::Abandon(result) => result,
            Ending::Drain => self.drain(window, &handler, &acks).await,
            Ending::FeedFailed(error) => {
                self.drain(window, &handler, &acks).await?;
                self.feed_errors.back_off(&error, &session.end).await;
                Ok(())
            }
        }
    }

    fn admit(&mut self, window: &mut Events, event: JournalEvent) {
        let key = &event.envelope.sequence_key;
        let mut was_parked = false;
        if self.may_be_redelivered > 0 {
            self.may_be_redelivered -= 1;
            was_parked = self.parked_earlier.remove(key) == Some(event.sequence);
        }
        let key = key_hash(key);
        let bytes = event.bytes;
        window.push(
            Entry {
                event: Arc::new(event),
                was_parked,
            },
            key,
            bytes,
        );
    }

    async fn retire(&mut self, entry: Option<Entry>, acks: &Acks) {
        let Some(Entry { event, .. }) = entry else {
            return;
        };
        acks.send(&event).await;
        self.sessions.succeeded();
        let mut index = self.session.index();
        index.end_in_flight(&event.envelope.sequence_key);
        if index.has_urgent_work() {
            self.session.index_changed.notify_one();
        }
    }

    /// Retires every event up to the last that was handled, so that none of those is sent again.
    /// Events before it that were not handled are parked to make way. The rest are redelivered.
    async fn drain(&mut self, window: Events, handler: &Handler<'_>, acks: &Acks) -> Result<()> {
        let mut events: Vec<_> = window.into_events().collect();
        while events
            .pop_if(|(_, handled)| matches!(handled, None | Some(Ok(Handled::Interrupted))))
            .is_some()
        {}
        for (entry, handled) in events {
            let parking = match handled.transpose()? {
                Some(Handled::Finished) => None,
                Some(Handled::Park(parking)) => Some(parking),
                _ if entry.was_parked || handler.needs_nothing(&entry.event) => None,
                // The hospital could send it while its key's last event can still be redelivered.
                Some(Handled::Interrupted) | None if !acks.confirm().await => break,
                Some(Handled::Interrupted) | None => {
                    handler
                        .doubt_if_left_in_flight(&entry.event.envelope, entry.event.sequence)
                        .await?;
                    Some(Parking::Behind)
                }
            };
            if let Some(parking) = parking
                && !handler.park(entry.event.clone(), parking).await?
            {
                break;
            }
            self.retire(Some(entry), acks).await;
        }
        Ok(())
    }
}

async fn pull(feed: &mut Feed, key_changes: &mut KeyChanges<'_>, room: usize) -> Result<Pulled> {
    let pulled = feed.next(room).await?;
    if let Pulled::Event(event) = &pulled
        && !key_changes.wait_before(event.sequence).await?
    {
        return Ok(Pulled::OutOfStep);
    }
    Ok(pulled)
}
