//! One queue: its order, its locks, and the two ways in which it gives a message up.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::events::uuid;
use crate::{Error, Result};

const LARGEST_BODY: usize = 10_000_000;
const LONGEST_ID: usize = 256;
const FIFO_DROPS_REPEATS_FOR: Duration = Duration::from_mins(5);
const FIFO_CALLS_A_SECOND: usize = 300;

/// The default is a standard queue with a dead-letter queue.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    pub fifo: bool,
    /// After so many deliveries, a message goes to the dead-letter queue.
    pub max_deliveries: u32,
    /// How long a message lives, in milliseconds.
    pub ttl: u64,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            fifo: false,
            max_deliveries: 10,
            ttl: 7 * 24 * 3_600_000,
        }
    }
}

/// A message to publish.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Message {
    pub body: String,
    /// Random unless set.
    pub id: Option<String>,
    /// Only a FIFO queue heeds it.
    pub group: Option<String>,
    pub properties: BTreeMap<String, String>,
    /// Now, unless set.
    pub created: Option<Timestamp>,
}

impl Message {
    pub fn new(body: impl ToString) -> Self {
        Self {
            body: body.to_string(),
            ..Self::default()
        }
    }
}

/// What has become of a queue's messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Counts {
    /// In the queue, locked or not.
    pub held: usize,
    pub deliveries: u64,
    pub dead_letters: u64,
    pub expired: u64,
}

/// Names one delivery of a message.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Lock {
    pub message_id: String,
    lock_id: String,
}

pub(super) struct Queue {
    settings: QueueSettings,
    messages: VecDeque<Held>,
    /// When each id was last published to a FIFO queue.
    published: HashMap<String, Instant>,
    /// The locks of acknowledged messages, since a repeated ack succeeds.
    acked: HashSet<String>,
    recent_calls: VecDeque<Instant>,
    counts: Counts,
}

struct Held {
    id: String,
    message: Message,
    created: Timestamp,
    expires: Instant,
    deliveries: u32,
    lock_id: String,
    locked_until: Instant,
}

impl Queue {
    pub fn new(settings: QueueSettings) -> Self {
        Self {
            settings,
            messages: VecDeque::new(),
            published: HashMap::new(),
            acked: HashSet::new(),
            recent_calls: VecDeque::new(),
            counts: Counts::default(),
        }
    }

    pub fn counts(&mut self) -> Counts {
        self.drop_spent(self.messages.len());
        Counts {
            held: self.messages.len(),
            ..self.counts
        }
    }

    pub fn publish(&mut self, message: Message) -> Result<()> {
        let id = message.id.clone().unwrap_or_else(uuid);
        if message.body.len() > LARGEST_BODY || id.chars().count() > LONGEST_ID {
            let problem = "a body has at most 10 MB, and an id 256 characters";
            return Err(Error::new("TOO_LARGE", problem));
        }
        let now = Instant::now();
        if self.settings.fifo {
            let earlier = self.published.get(&id);
            if earlier.is_some_and(|at| at.elapsed() < FIFO_DROPS_REPEATS_FOR) {
                return Ok(());
            }
            self.published.insert(id.clone(), now);
        }
        self.messages.push_back(Held {
            id,
            created: message.created.unwrap_or_else(Timestamp::now),
            message,
            expires: now + Duration::from_millis(self.settings.ttl),
            deliveries: 0,
            lock_id: String::new(),
            locked_until: now,
        });
        Ok(())
    }

    /// Counts a call, and says whether it is within the queue's rate.
    pub fn admits_call(&mut self) -> bool {
        let calls = &mut self.recent_calls;
        let is_old = |call: &mut Instant| call.elapsed() > Duration::from_secs(1);
        while calls.pop_front_if(is_old).is_some() {}
        calls.push_back(Instant::now());
        !self.settings.fifo || calls.len() <= FIFO_CALLS_A_SECOND
    }

    /// Locks some messages, and gives them as a reply has them.
    pub fn receive(&mut self, most: usize, lock: Duration) -> Vec<Value> {
        let mut places = self.available(most);
        while self.drop_spent(places.iter().max().map_or(0, |last| last + 1)) {
            places = self.available(most);
        }
        self.counts.deliveries += places.len() as u64;
        let deliver = |place: usize| self.messages[place].deliver(lock, &self.settings);
        places.into_iter().map(deliver).collect()
    }

    /// Whether this is the lock of a delivery that is in flight, or that was acknowledged.
    pub fn knows(&self, lock: &Lock) -> bool {
        self.acked.contains(&lock.lock_id) || self.place_of(lock).is_some()
    }

    pub fn ack(&mut self, lock: &Lock) -> bool {
        if let Some(place) = self.place_of(lock) {
            self.messages.remove(place);
            self.acked.insert(lock.lock_id.clone());
        }
        self.acked.contains(&lock.lock_id)
    }

    pub fn nack(&mut self, lock: &Lock) -> bool {
        let place = self.place_of(lock);
        let unlock = |place: &usize| self.messages[*place].locked_until = Instant::now();
        place.inspect(unlock).is_some()
    }

    fn place_of(&self, lock: &Lock) -> Option<usize> {
        let is_it = |held: &Held| held.lock_id == lock.lock_id && held.id == lock.message_id;
        let place = self.messages.iter().position(is_it)?;
        (self.messages[place].locked_until > Instant::now()).then_some(place)
    }

    /// The places of the messages to give next. A FIFO queue gives nothing of a group while one of
    /// its messages is locked. A standard queue gives any of its older messages, in any order.
    fn available(&self, most: usize) -> Vec<usize> {
        let now = Instant::now();
        let is_fifo = self.settings.fifo;
        let mut busy_groups = HashSet::new();
        let is_free = |place: &usize| {
            let held = &self.messages[*place];
            if held.locked_until > now {
                busy_groups.insert(&held.message.group);
                return false;
            }
            !is_fifo || !busy_groups.contains(&held.message.group)
        };
        let free = (0..self.messages.len()).filter(is_free);
        let mut places = Vec::from_iter(free.take(most * 2));
        if !is_fifo {
            fastrand::shuffle(&mut places);
        }
        places.truncate(most);
        places
    }

    /// Removes, of the first `count` messages, those that have expired or have had all of their
    /// deliveries. Says whether there were any.
    fn drop_spent(&mut self, count: usize) -> bool {
        let now = Instant::now();
        let held_before = self.messages.len();
        for place in (0..count).rev() {
            let held = &self.messages[place];
            if held.expires <= now {
                self.counts.expired += 1;
            } else if held.locked_until <= now && held.deliveries >= self.settings.max_deliveries {
                self.counts.dead_letters += 1;
            } else {
                continue;
            }
            self.messages.remove(place);
        }
        self.messages.len() < held_before
    }
}

impl Held {
    fn deliver(&mut self, lock: Duration, queue: &QueueSettings) -> Value {
        self.deliveries += 1;
        self.lock_id = format!("AQEB+{}/x==", uuid());
        self.locked_until = Instant::now() + lock;
        let mut headers = json!({
            "messageId": self.id,
            "lockId": self.lock_id,
            "created": self.created.strftime("%a, %-d %b %Y %T GMT").to_string(),
            "deliveryCount": self.deliveries.to_string(),
            "ttl": queue.ttl.to_string(),
        });
        if queue.fifo {
            let group = self.message.group.as_deref();
            headers["messageGroupId"] = group.unwrap_or("default").into();
        }
        let Message {
            properties, body, ..
        } = &self.message;
        json!({"properties": properties, "headers": headers, "body": body})
    }
}
