//! Deciding what a message from a consumer is: a new event, a lost ack, or a sign that the feed and
//! the server are out of step.
//!
//! The server sends a finished event again for two reasons. If it lost the ack, the event must not
//! be delivered twice. If an operator reset the consumer, it must be.

use jiff::Timestamp;

/// Identifies an event. The sequence alone would not: a journal that is restored from a copy gives
/// the same sequences to other events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct EventId {
    pub sequence: u64,
    pub stored_at: Timestamp,
}

/// A message from the consumer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub event: EventId,
    /// Counts the consumer's deliveries, from 1 after each reset.
    pub consumer_sequence: u64,
    /// Whether the server says that it has sent this message before. A reset makes it forget.
    pub is_redelivery: bool,
}

/// What has arrived under the feed's claim of the consumer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Received {
    /// The consumer's count at the last of them.
    pub messages: u64,
    /// The highest journal sequence among them.
    pub newest: u64,
}

/// The events that this process has finished.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finished {
    pub last: EventId,
    /// From which sequence on the server may have lacked their acks at the claim. `None` once it
    /// has shown that it has them.
    pub unacked_from: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Nothing shows that the event has been finished. Deliver it.
    New,
    /// The event has been finished, but the server lacks the ack. Only acknowledge it.
    LostAck,
    /// The event has outlasted the ack wait, and is still being worked on. Ignore this copy.
    Duplicate,
    /// Somebody else reset the consumer. All that it sends from now on must be delivered.
    Reset,
    /// An earlier message went missing, and this one must not overtake it.
    Gap,
}

pub(super) fn classify(
    arrival: &Arrival,
    received: Received,
    finished: Option<Finished>,
) -> Verdict {
    if arrival.consumer_sequence != received.messages + 1 {
        return if arrival.consumer_sequence == 1 {
            Verdict::Reset
        } else {
            Verdict::Gap
        };
    }
    let event = arrival.event;
    let finished = finished.filter(|finished| event.is_at_or_before(finished.last));
    if event.sequence <= received.newest {
        return match finished {
            // Only a reset makes the server go back without saying that it redelivers.
            _ if !arrival.is_redelivery => Verdict::Reset,
            Some(_) => Verdict::LostAck,
            None => Verdict::Duplicate,
        };
    }
    match finished.and_then(|finished| finished.unacked_from) {
        Some(from) if event.sequence >= from => Verdict::LostAck,
        _ => Verdict::New,
    }
}

impl EventId {
    fn is_at_or_before(self, other: Self) -> bool {
        self.sequence <= other.sequence && self.stored_at <= other.stored_at
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Duplicate, Gap, LostAck, New, Reset};
    use super::*;

    /// Event `n` was stored at second `n`.
    fn event(sequence: u64) -> EventId {
        EventId {
            sequence,
            stored_at: Timestamp::from_second(sequence as i64).unwrap(),
        }
    }

    /// The first delivery of an event, as the consumer's message with this number.
    fn arrives(sequence: u64, consumer_sequence: u64) -> Arrival {
        Arrival {
            event: event(sequence),
            consumer_sequence,
            is_redelivery: false,
        }
    }

    impl Arrival {
        fn redelivered(mut self) -> Self {
            self.is_redelivery = true;
            self
        }

        fn stored_at(mut self, second: u64) -> Self {
            self.event.stored_at = event(second).stored_at;
            self
        }
    }

    #[test]
    fn each_arrival_gets_its_verdict() {
        let claimed = Received::default();
        let through = |newest| Received {
            messages: 6,
            newest,
        };
        let finished_10 = |unacked_from| {
            Some(Finished {
                last: event(10),
                unacked_from,
            })
        };
        let acked = finished_10(None);
        let last_in_doubt = finished_10(Some(10));
        let server_restarted = finished_10(Some(7));

        #[rustfmt::skip]
        let cases = [
            ("a process's first event", arrives(5, 1), claimed, None, New),
            ("the next event", arrives(11, 7), through(10), acked, New),
            ("the next event, after a claim", arrives(11, 1), claimed, last_in_doubt, New),
            ("the next event, after the server's clock went back", arrives(11, 1).stored_at(2), claimed, server_restarted, New),

            ("an event that is still being sent", arrives(11, 7).redelivered(), through(14), acked, Duplicate),
            ("the same, before any is finished", arrives(11, 7).redelivered(), through(14), None, Duplicate),

            ("the last ack timed out", arrives(10, 7).redelivered(), through(10), acked, LostAck),
            ("an earlier ack timed out", arrives(8, 7).redelivered(), through(14), acked, LostAck),
            ("a claim overtook the last ack", arrives(10, 1), claimed, last_in_doubt, LostAck),
            ("a restart lost acks: the first", arrives(8, 1), claimed, server_restarted, LostAck),
            ("a restart lost acks: the next", arrives(9, 7), through(8), server_restarted, LostAck),

            ("a dead pull took the first message", arrives(11, 2).redelivered(), claimed, acked, Gap),
            ("a message went missing", arrives(12, 8), through(10), acked, Gap),
            ("a new leader counts from earlier", arrives(10, 5), through(10), acked, Gap),

            ("a reset to an earlier event", arrives(3, 1), through(10), acked, Reset),
            ("a reset to the last event", arrives(10, 1), through(10), acked, Reset),
            ("a reset while acks are in doubt", arrives(8, 1), through(9), server_restarted, Reset),
            ("a reset whose first messages went missing", arrives(9, 7), through(10), acked, Reset),
            ("a reset that a claim hides", arrives(3, 1), claimed, last_in_doubt, New),
            ("the same, after a restart", arrives(3, 1), claimed, server_restarted, New),
            ("the same, after the server showed its acks", arrives(10, 1), claimed, acked, New),

            ("a restored journal reuses a sequence", arrives(8, 1).stored_at(100), claimed, server_restarted, New),
        ];
        for (name, arrival, received, finished, expected) in cases {
            assert_eq!(classify(&arrival, received, finished), expected, "{name}");
        }
    }
}
