//! Reading the envelope in a message of the journal.

use async_nats::Message;
use handoff_core::{ChangeType, Envelope, Incomplete, keys};

use crate::format::{check_version, version_of};
use crate::{Error, Result};

/// Fails only if a newer Handoff wrote the message. One that somebody else put in the journal
/// becomes an undecodable event, so that it does not hold up its shard.
pub(super) fn read(message: &Message, sequence: u64) -> Result<Envelope> {
    match serde_json::from_slice::<Envelope>(&message.payload) {
        Ok(envelope) => {
            check_version(&message.subject, envelope.v)?;
            Ok(envelope)
        }
        Err(error) => {
            if let Ok(version) = version_of(&message.payload) {
                check_version(&message.subject, version)?;
            }
            Ok(undecodable(&message.subject, sequence, &error))
        }
    }
}

fn undecodable(subject: &str, sequence: u64, error: &serde_json::Error) -> Envelope {
    let mut tokens = subject.rsplit('.');
    let entity = tokens.next().unwrap_or_default();
    let source = tokens.next().unwrap_or_default();
    let event_key = keys::digest([subject, &sequence.to_string()]);
    Envelope {
        incomplete: Some(Incomplete::Undecodable),
        problem: Some(Error::bad_json("the journal's message", error).to_string()),
        ..Envelope::new(event_key, source, "", entity, ChangeType::Event)
    }
}
