//! The events that one lane has taken from the journal and not yet acknowledged.
//!
//! Their attempts run side by side, under two rules:
//!
//! 1. Events are *retired*, which means parked if need be and then acknowledged, in journal order.
//!    So all that the lane has finished lies below the consumer's ack floor, where a new owner
//!    begins.
//! 2. An event starts only once the server is known to have the ack of its key's previous event.
//!    Otherwise a new owner could send that event again, after this one.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

/// An event's number in its window, counted from 0 in journal order.
pub type Ticket = u64;

/// Acks are confirmed after so many, even if no event waits for that, so that their keys can be forgotten.
const MOST_UNCONFIRMED: u64 = 1024;

/// `Event` is whatever the lane keeps of an event, and `Done` is what its attempt came to.
pub struct Window<Event, Done> {
    /// The consumer's `max_ack_pending`.
    size: usize,
    most_running: usize,
    running: usize,
    /// The events that are not yet retired, oldest first.
    slots: VecDeque<Slot<Event, Done>>,
    /// The ticket of the first of them.
    oldest: Ticket,
    bytes: usize,
    /// The server has the acks of all events before this one.
    confirmed: Ticket,
    /// The key of each event from `confirmed` on.
    keys: VecDeque<u64>,
    /// Each of those keys' newest event.
    newest: HashMap<u64, Ticket>,
    /// Events that wait for an ack to be confirmed, by the event that the ack is for.
    blocked: BTreeMap<Ticket, Ticket>,
    /// Events that may start.
    ready: BTreeSet<Ticket>,
}

struct Slot<Event, Done> {
    event: Event,
    bytes: usize,
    done: Option<Done>,
}

impl<Event, Done> Window<Event, Done> {
    /// At most `most_running` of its `size` events are attempted at one time.
    pub fn new(size: usize, most_running: usize) -> Self {
        Self {
            size,
            most_running,
            running: 0,
            slots: VecDeque::new(),
            oldest: 0,
            bytes: 0,
            confirmed: 0,
            keys: VecDeque::new(),
            newest: HashMap::new(),
            blocked: BTreeMap::new(),
            ready: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() >= self.size
    }

    /// The size of the events that are not yet retired.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds the journal's next event. `key` is a hash of its sequence key.
    pub fn push(&mut self, event: Event, key: u64, bytes: usize) {
        let ticket = self.oldest + self.slots.len() as u64;
        // The server sends this event only once it has some ack. In a wider window that may not be
        // the oldest, since a cluster that changes its leader can lose one ack and take the next.
        if self.size == 1 {
            self.confirm(ticket);
        }
        if let Some(previous) = self.newest.insert(key, ticket) {
            self.blocked.insert(previous, ticket);
        } else {
            self.ready.insert(ticket);
        }
        self.keys.push_back(key);
        self.bytes += bytes;
        self.slots.push_back(Slot {
            event,
            bytes,
            done: None,
        });
    }

    /// Takes the oldest event that may be attempted now. Each is taken once.
    pub fn start(&mut self) -> Option<(Ticket, &Event)> {
        if self.running == self.most_running {
            return None;
        }
        let ticket = self.ready.pop_first()?;
        self.running += 1;
        Some((ticket, &self.slots[(ticket - self.oldest) as usize].event))
    }

    /// Records what an event's attempt came to.
    pub fn finish(&mut self, ticket: Ticket, done: Done) {
        self.running -= 1;
        self.slots[(ticket - self.oldest) as usize].done = Some(done);
    }

    /// The oldest event, if its attempt is over. It stays until [`Window::retire`].
    pub fn next_to_retire(&mut self) -> Option<(&Event, &mut Done)> {
        let Slot { event, done, .. } = self.slots.front_mut()?;
        Some((event, done.as_mut()?))
    }

    /// Removes the oldest event, whose ack the caller then sends.
    pub fn retire(&mut self) -> Option<Event> {
        let slot = self.slots.pop_front()?;
        self.oldest += 1;
        self.bytes -= slot.bytes;
        Some(slot.event)
    }

    /// If an event waits only for an ack to be confirmed: the value to pass to [`Window::confirm`]
    /// once the server has every ack that has been sent so far.
    pub fn needs_confirmation(&self) -> Option<Ticket> {
        let first_blocked = self.blocked.first_key_value();
        let is_awaited = first_blocked.is_some_and(|(previous, _)| *previous < self.oldest);
        (is_awaited || self.oldest - self.confirmed >= MOST_UNCONFIRMED).then_some(self.oldest)
    }

    /// The server has the acks of all events before `end`.
    pub fn confirm(&mut self, end: Ticket) {
        while self.confirmed < end.min(self.oldest)
            && let Some(key) = self.keys.pop_front()
        {
            if let Some(next) = self.blocked.remove(&self.confirmed) {
                self.ready.insert(next);
            } else {
                self.newest.remove(&key);
            }
            self.confirmed += 1;
        }
    }

    /// Ends the window. Gives its events in order, each with what its attempt came to, if it had one.
    pub fn into_events(self) -> impl Iterator<Item = (Event, Option<Done>)> {
        self.slots.into_iter().map(|slot| (slot.event, slot.done))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVENTS: usize = 200;

    /// A consumer, a lane and a target, which take steps in a random order.
    struct Model {
        random: fastrand::Rng,
        size: usize,
        /// Each journaled event's key.
        journal: Vec<u64>,
        /// How many events the server has the acks of, and how many it has sent.
        floor: usize,
        sent: usize,
        acks_under_way: VecDeque<usize>,
        window: Window<usize, ()>,
        running: Vec<(Ticket, usize)>,
        /// The last event that the target has applied, by key.
        applied: HashMap<u64, usize>,
        times_applied: Vec<u32>,
        most_side_by_side: usize,
    }

    impl Model {
        fn new(seed: u64) -> Self {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.choice([1, 2, 7, 64]).unwrap();
            let keys = random.choice([1, 3, 1000]).unwrap();
            Self {
                journal: (0..EVENTS).map(|_| random.u64(..keys)).collect(),
                random,
                size,
                floor: 0,
                sent: 0,
                acks_under_way: VecDeque::new(),
                window: Window::new(size, 16),
                running: Vec::new(),
                applied: HashMap::new(),
                times_applied: vec![0; EVENTS],
                most_side_by_side: 0,
            }
        }

        fn step(&mut self) {
            match self.random.u8(..6) {
                0 if self.sent < EVENTS.min(self.floor + self.size) => {
                    assert!(!self.window.is_full());
                    self.window.push(self.sent, self.journal[self.sent], 10);
                    self.sent += 1;
                }
                1 => {
                    while let Some((ticket, event)) = self.window.start() {
                        self.running.push((ticket, *event));
                    }
                    self.most_side_by_side = self.most_side_by_side.max(self.running.len());
                }
                2 if !self.running.is_empty() => {
                    let which = self.random.usize(..self.running.len());
                    let (ticket, event) = self.running.swap_remove(which);
                    self.apply(event);
                    self.window.finish(ticket, ());
                }
                3 if self.window.next_to_retire().is_some() => {
                    self.acks_under_way.extend(self.window.retire())
                }
                4 => self.receive_ack(),
                5 => {
                    let Some(end) = self.window.needs_confirmation() else {
                        return;
                    };
                    while !self.acks_under_way.is_empty() {
                        self.receive_ack();
                    }
                    self.window.confirm(end);
                }
                _ => {}
            }
        }

        fn apply(&mut self, event: usize) {
            let previous = self.applied.insert(self.journal[event], event);
            assert!(previous <= Some(event), "{event} came after {previous:?}");
            self.times_applied[event] += 1;
        }

        fn receive_ack(&mut self) {
            if let Some(event) = self.acks_under_way.pop_front() {
                assert_eq!(event, self.floor, "acks come in journal order");
                self.floor += 1;
            }
        }

        /// The owner dies with its acks unsent, and the next begins at the floor.
        fn take_over(&mut self) {
            self.running.clear();
            self.acks_under_way.clear();
            self.sent = self.floor;
            self.window = Window::new(self.size, 16);
        }
    }

    #[test]
    fn every_event_arrives_in_its_keys_order_through_takeovers() {
        let mut most_side_by_side = 0;
        for seed in 0..400 {
            let mut model = Model::new(seed);
            let has_takeovers = seed % 2 == 0;
            for _ in 0..100_000 {
                model.step();
                if has_takeovers && model.random.u8(..) == 0 {
                    model.take_over();
                }
                if model.floor == EVENTS {
                    break;
                }
            }
            assert_eq!(model.floor, EVENTS, "seed {seed}: the window is stuck");
            assert_eq!(model.window.bytes(), 0);
            let is_right = |times: &u32| *times == 1 || has_takeovers && *times > 1;
            assert!(model.times_applied.iter().all(is_right), "seed {seed}");
            most_side_by_side = most_side_by_side.max(model.most_side_by_side);
        }
        assert_eq!(most_side_by_side, 16);
    }

    #[test]
    fn room_in_a_wider_window_does_not_show_which_ack_the_server_has() {
        let mut window = Window::new(2, 2);
        for key in [1, 2] {
            window.push((), key, 10);
            let (ticket, ()) = window.start().unwrap();
            window.finish(ticket, ());
            window.retire();
        }
        window.push((), 1, 10);
        assert!(window.start().is_none());
        window.confirm(window.needs_confirmation().unwrap());
        assert!(window.start().is_some());
    }

    #[test]
    fn a_window_of_one_needs_no_confirmation() {
        let mut window = Window::new(1, 1);
        for event in 0..3 {
            window.push(event, 7, 10);
            assert_eq!(window.needs_confirmation(), None);
            let (ticket, _) = window.start().unwrap();
            window.finish(ticket, ());
            assert_eq!(window.retire(), Some(event));
        }
    }
}
