//! Finding out how much the server can store.

use serde_json::json;

use super::plan::{Plan, STREAM_TOO_LARGE, is_out_of_room, merged};
use crate::Result;

/// A cluster's way to say that a limit does not fit.
const NO_SUITABLE_PEERS: u64 = 10005;

/// What [`measure`] found.
pub(super) enum Room {
    Free(u64),
    /// The account allows no stream more than this, which hides how much more is free.
    ForEachStream(u64),
}

/// The server's free bytes, to within a sixteenth, or about `enough` if it has more.
///
/// The server does not tell ordinary users this, but it refuses a limit that does not fit. So this
/// searches for the largest limit that the `probe` stream is allowed, and then restores its own.
pub(super) async fn measure(probe: &Plan, enough: u64) -> Result<Room> {
    let settings = probe.stream.settings().await?;
    let set_limit = |bytes: u64| {
        let settings = merged(settings.clone(), &json!({"max_bytes": bytes}));
        probe.stream.update(settings)
    };
    let own_limit = probe.default_limit.largest;
    let mut fits = own_limit;
    let mut too_much = enough;
    let mut guess = enough;
    let mut room: fn(u64) -> Room = Room::Free;
    while fits < too_much - too_much / 16 {
        match set_limit(guess).await {
            Ok(()) => fits = guess,
            Err(error) if error.code() == Some(STREAM_TOO_LARGE) => {
                (too_much, room) = (guess, Room::ForEachStream);
            }
            Err(error) if is_out_of_room(&error) || error.code() == Some(NO_SUITABLE_PEERS) => {
                (too_much, room) = (guess, Room::Free);
            }
            Err(error) => return Err(error),
        }
        guess = fits.midpoint(too_much);
    }
    set_limit(own_limit).await?;
    Ok(room(fits - own_limit))
}
