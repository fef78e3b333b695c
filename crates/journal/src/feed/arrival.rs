//! Deciding whether a message from a consumer is a new event, a lost ack or a reset.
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

/// A message from the consumer, and the circumstances in which it came.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub event: EventId,
    /// Counts the consumer's deliveries, from 1 after each reset.
    pub consumer_sequence: u64,
    /// Whether the server says that it has sent this message before. A reset makes it forget.
    pub is_redelivery: bool,
    /// Whether it is the first answer to the feed's claim, which itself resets the consumer.
    pub follows_claim: bool,
    /// The connection's epoch, which rises at each reconnect.
    pub epoch: u64,
}

/// The last event that this process finished.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finished {
    pub event: EventId,
    /// The epoch in which the server was sent, or showed that it had, the acks through this event.
    /// In any other epoch it may have restarted and forgotten some. `None` if the consumer has been
    /// made again.
    pub acked_in_epoch: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Nothing shows that the event has been finished. Deliver it.
    New,
    /// The event has been finished, but the server lacks the ack. Only acknowledge it.
    LostAck,
    /// Somebody else reset the consumer to this event. Deliver it, even if it has been finished.
    Reset,
}

pub(super) fn classify(arrival: &Arrival, last_finished: Option<Finished>) -> Verdict {
    if arrival.consumer_sequence == 1 && !arrival.follows_claim {
        return Verdict::Reset;
    }
    let Some(finished) = last_finished else {
        return Verdict::New;
    };

    // With one event in flight, a server that keeps running can lack only the very last ack.
    let was_unacknowledged = arrival.is_redelivery || arrival.follows_claim;
    if arrival.event == finished.event && was_unacknowledged {
        return Verdict::LostAck;
    }

    // A server that restarted, or a consumer that was made again, can lack any number of them.
    let may_have_forgotten = finished.acked_in_epoch != Some(arrival.epoch);
    if may_have_forgotten && arrival.event.is_at_or_before(finished.event) {
        return Verdict::LostAck;
    }
    Verdict::New
}

impl EventId {
    fn is_at_or_before(self, other: Self) -> bool {
        self.sequence <= other.sequence && self.stored_at <= other.stored_at
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{LostAck, New, Reset};
    use super::*;

    /// Event `n` was stored at second `n`.
    fn event(sequence: u64) -> EventId {
        EventId {
            sequence,
            stored_at: Timestamp::from_second(sequence as i64).unwrap(),
        }
    }

    /// A first delivery, in the middle of a claim, in epoch 1.
    fn arrives(sequence: u64) -> Arrival {
        Arrival {
            event: event(sequence),
            consumer_sequence: 7,
            is_redelivery: false,
            follows_claim: false,
            epoch: 1,
        }
    }

    impl Arrival {
        fn redelivered(mut self) -> Self {
            self.is_redelivery = true;
            self
        }

        fn after_reset(mut self) -> Self {
            self.consumer_sequence = 1;
            self
        }

        fn after_claim(mut self) -> Self {
            self.follows_claim = true;
            self.after_reset()
        }

        fn reconnected(mut self) -> Self {
            self.epoch = 2;
            self
        }

        fn stored_later(mut self) -> Self {
            self.event.stored_at = event(100).stored_at;
            self
        }
    }

    #[test]
    fn each_arrival_is_new_a_lost_ack_or_a_reset() {
        let finished_10 = |acked_in_epoch| {
            Some(Finished {
                event: event(10),
                acked_in_epoch,
            })
        };
        let acked = finished_10(Some(1));
        let confirmed_since_reconnect = finished_10(Some(2));
        let consumer_remade = finished_10(None);

        #[rustfmt::skip]
        let cases = [
            ("a process's first event", None, arrives(5).after_claim(), New),
            ("a redelivery of what another process left", None, arrives(5).redelivered(), New),
            ("the next event", acked, arrives(11), New),
            ("the next event, sent to a dead pull first", acked, arrives(11).redelivered(), New),
            ("the next event, after a claim", acked, arrives(11).after_claim(), New),
            ("the next event, after a restart", acked, arrives(11).reconnected().after_claim(), New),

            ("the last ack timed out", acked, arrives(10).redelivered(), LostAck),
            ("a claim overtook the last ack", acked, arrives(10).after_claim(), LostAck),
            ("a restart lost acks: the first", acked, arrives(8).reconnected().after_claim(), LostAck),
            ("a restart lost acks: the next", acked, arrives(9).reconnected(), LostAck),
            ("a restart lost acks: the last", acked, arrives(10).reconnected(), LostAck),
            ("a remade consumer starts early", consumer_remade, arrives(3).after_claim(), LostAck),
            ("a remade consumer catches up", consumer_remade, arrives(11), New),

            ("a reset to an earlier event", acked, arrives(3).after_reset(), Reset),
            ("a reset to the last event", acked, arrives(10).after_reset(), Reset),
            ("a reset before any event", None, arrives(3).after_reset(), Reset),
            ("a reset while acks are in doubt", acked, arrives(3).reconnected().after_reset(), Reset),
            ("a reset that a claim hides", acked, arrives(3).after_claim(), New),
            (
                "a reset that a claim hides, long after a restart",
                confirmed_since_reconnect, arrives(3).reconnected().after_claim(), New,
            ),
            ("a replay reaches the last event", acked, arrives(10), New),

            (
                "a restored journal reuses an earlier sequence",
                acked, arrives(8).stored_later().reconnected().after_claim(), New,
            ),
            (
                "a restored journal reuses the last sequence",
                acked, arrives(10).stored_later().reconnected().redelivered(), New,
            ),
        ];
        for (name, last_finished, arrival, expected) in cases {
            assert_eq!(classify(&arrival, last_finished), expected, "{name}");
        }
    }

    #[test]
    fn a_later_sequence_is_new_even_if_the_servers_clock_went_back() {
        let finished = Finished {
            event: event(10),
            acked_in_epoch: Some(1),
        };
        let mut arrival = arrives(11).reconnected().after_claim();
        arrival.event.stored_at = event(2).stored_at;
        assert_eq!(classify(&arrival, Some(finished)), New);
    }
}
