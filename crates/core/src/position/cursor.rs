//! The part of a position that belongs to one kind of source.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Position;

/// Where one kind of source resumes reading. It is stored inside the [`Position`], and so in the
/// same atomic write as the events that it has moved past.
pub trait SourceCursor: Serialize + DeserializeOwned {
    /// Its key in the position's JSON, which no other cursor or field of the position may have.
    const KEY: &'static str;
}

/// A cursor does not have the shape that its type expects.
#[derive(Debug, thiserror::Error)]
#[error("the {key} cursor in the source's position is not one that Handoff writes")]
pub struct CursorError {
    key: &'static str,
    #[source]
    cause: serde_json::Error,
}

impl Position {
    /// A copy of the cursor, or `None` if the source has not stored one.
    pub fn cursor<C: SourceCursor>(&self) -> Result<Option<C>, CursorError> {
        let Some(stored) = self.cursors.get(C::KEY) else {
            return Ok(None);
        };
        C::deserialize(stored)
            .map(Some)
            .map_err(|cause| CursorError { key: C::KEY, cause })
    }

    pub fn has_cursor<C: SourceCursor>(&self) -> bool {
        self.cursors.contains_key(C::KEY)
    }

    pub fn set_cursor<C: SourceCursor>(&mut self, cursor: &C) -> Result<(), CursorError> {
        let json =
            serde_json::to_value(cursor).map_err(|cause| CursorError { key: C::KEY, cause })?;
        self.cursors.insert(C::KEY.to_owned(), json);
        Ok(())
    }

    pub fn remove_cursor<C: SourceCursor>(&mut self) {
        self.cursors.remove(C::KEY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::position::QueueCursor;

    const STORED: &str = concat!(
        r#"{"org":null,"topic":"queue:JOBS","keyRule":"global","since":"2026-03-01T00:00:00Z","#,
        r#""heard":null,"lagMs":7,"newest":null,"entities":[],"#,
        r#""replay":{"complete":null,"open":null,"dropBefore":"2026-02-28T23:45:00Z"},"#,
        r#""reconciles":{"pending":[],"finished":[],"scheduled":"2026-03-01T00:00:00Z","#,
        r#""backfilledRoutes":[],"unwatched":null,"unreportedDeletes":null},"#,
        r#""queue":{"created":"2026-02-01T00:00:00Z","through":{">":18446744073709551615},"#,
        r#""newest":"2026-03-01T00:00:01Z"}}"#,
    );

    #[test]
    fn a_stored_cursor_is_read_and_written_back_unchanged() {
        let mut position: Position = serde_json::from_str(STORED).unwrap();
        let cursor: QueueCursor = position.cursor().unwrap().unwrap();
        assert_eq!(cursor.after(">"), u64::MAX);

        position.remove_cursor::<QueueCursor>();
        assert_eq!(position.cursor::<QueueCursor>().unwrap(), None);

        position.set_cursor(&cursor).unwrap();
        assert_eq!(serde_json::to_string(&position).unwrap(), STORED);
    }

    #[test]
    fn a_damaged_cursor_is_an_error_and_not_a_fresh_start() {
        let damaged = STORED.replace("through", "thr0ugh");
        let position: Position = serde_json::from_str(&damaged).unwrap();
        let error = position.cursor::<QueueCursor>().unwrap_err();
        assert!(error.to_string().contains("queue cursor"), "{error}");
    }
}
