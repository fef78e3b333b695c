//! Text from outside, made fit for a log line, a case or a terminal.

use std::error::Error;

/// At most `limit` characters on one line, with nothing that a terminal would act on.
pub fn printable(text: &str, limit: usize) -> String {
    let is_unprintable =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut chars = text.trim().chars();
    let mut line: String = chars
        .by_ref()
        .take(limit)
        .map(|c| if is_unprintable(c) { ' ' } else { c })
        .collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// An error and its causes. Libraries tend to keep the useful part ("connection refused") in the
/// last one.
pub fn causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A number of seconds, rounded down to one unit, such as `3m`.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A number with its noun, such as `1 case` or `3 cases`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_do_not_survive() {
        assert_eq!(printable("a\u{1b}[2Jb\r\nc\u{202e}d", 20), "a [2Jb  c d");
        assert_eq!(printable("ééééé", 3), "ééé…");
    }
}
