//! Noticing an API whose pages lead in a circle, or on and on to nothing new.

use std::collections::HashSet;
use std::time::Duration;

use handoff_core::failure::Failure;
use handoff_core::keys;
use serde_json::Value;

use super::api::PageRequest;

const MOST_PAGES: usize = 100_000;
/// Some APIs filter each page after they have cut it, so a page without rows is not the end.
const IDLE_PAGES_AT_FULL_SPEED: u32 = 10;
const MOST_IDLE_PAGES: u32 = 1000;
pub const WAIT_AFTER_IDLE_PAGE: Duration = Duration::from_secs(1);

/// The pages that one run has read.
#[derive(Default)]
pub struct Progress {
    /// Hashes of the requests, and of the lists of rows.
    requests: HashSet<u64>,
    contents: HashSet<u64>,
    /// How many pages in a row have been empty, or the same as an earlier one.
    idle: u32,
}

impl Progress {
    pub fn pages(&self) -> usize {
        self.requests.len()
    }

    /// Fails if the run must not go on to this page.
    pub fn allow(&self, request: &PageRequest) -> Result<(), Failure> {
        let problem = if self.requests.contains(&keys::number(&request.identity())) {
            "the API leads to a page that this run has read".to_owned()
        } else if self.idle >= MOST_IDLE_PAGES {
            format!("{MOST_IDLE_PAGES} pages in a row had no new rows")
        } else if self.pages() >= MOST_PAGES {
            format!("the run has not ended after {MOST_PAGES} pages")
        } else {
            return Ok(());
        };
        Err(Failure::permanent(format!(
            "{problem}; if that is how it ends, have cursor or next give null there"
        )))
    }

    pub fn note(&mut self, request: &PageRequest, rows: &[Value]) {
        self.requests.insert(keys::number(&request.identity()));
        let content = keys::number(&serde_json::to_string(rows).unwrap_or_default());
        let is_new = self.contents.insert(content) && !rows.is_empty();
        self.idle = if is_new { 0 } else { self.idle + 1 };
    }

    /// Why the run must wait before its next page, if it must.
    pub fn reason_to_wait(&self) -> Option<String> {
        (self.idle >= IDLE_PAGES_AT_FULL_SPEED).then(|| {
            format!(
                "{IDLE_PAGES_AT_FULL_SPEED} pages in a row had no new rows, so the run slows to a \
                 page a second; if it is past the last page, have cursor or next give null there"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_fails_after_too_many_idle_pages_in_a_row() {
        let mut progress = Progress::default();
        let mut read = |page: u32, rows: &[Value]| {
            let request = PageRequest::Cursor(page.into());
            progress.allow(&request)?;
            progress.note(&request, rows);
            Ok::<_, Failure>(progress.reason_to_wait().is_some())
        };
        for page in 1..MOST_IDLE_PAGES {
            assert_eq!(read(page, &[]), Ok(page >= IDLE_PAGES_AT_FULL_SPEED));
        }
        assert_eq!(read(5000, &[1.into()]), Ok(false));
        for page in 0..MOST_IDLE_PAGES {
            read(6000 + page, &[1.into()]).unwrap();
        }
        assert!(read(9000, &[]).unwrap_err().error.contains("no new rows"));
    }
}
