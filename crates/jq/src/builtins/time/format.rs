//! `strftime`, in the C locale.

use jiff::civil::{Date, ISOWeekDate};
use jiff::tz::TimeZone;

use super::{MONTHS, Time, WEEKDAYS, directive, expansion};
use crate::stop::{Result, Stop};

pub(super) fn format(time: &Time, mut format: &str, is_utc: bool) -> Result<String> {
    let mut text = String::new();
    while let Some((plain, rest)) = format.split_once('%') {
        text.push_str(plain);
        format = rest;
        let field = directive(&mut format)
            .and_then(|(flags, letter)| field(time, flags, letter, is_utc))
            .ok_or(Stop::Unsupported(
                "used a % in a time format that is not supported, or not for this time",
            ))?;
        text.push_str(&field);
    }
    Ok(text + format)
}

fn field(time: &Time, flags: &str, letter: char, is_utc: bool) -> Option<String> {
    if letter == 'f' {
        return fraction(time.fraction, flags);
    }
    if let Some((number, width, usual_flag)) = number(time, letter) {
        return match if flags.is_empty() { usual_flag } else { flags } {
            _ if number < 0 => None,
            "-" => Some(number.to_string()),
            "_" => Some(format!("{number:width$}")),
            "0" => Some(format!("{number:0width$}")),
            _ => None,
        };
    }
    let name = |names: &[&'static str], index| names.get(usize::try_from(index).ok()?).copied();
    let text = match letter {
        'A' => name(&WEEKDAYS, time.weekday)?,
        'a' => &name(&WEEKDAYS, time.weekday)?[..3],
        'B' => name(&MONTHS, time.month)?,
        'b' | 'h' => &name(&MONTHS, time.month)?[..3],
        'p' => ["AM", "PM"][usize::from(time.hour > 11)],
        'P' if flags.is_empty() => ["am", "pm"][usize::from(time.hour > 11)],
        's' if is_utc => &time.seconds().ok()?.to_string(),
        'Z' if is_utc => "UTC",
        'z' if is_utc => "+0000",
        'n' => "\n",
        't' => "\t",
        '%' => "%",
        _ => &format(time, expansion(letter)?, is_utc).ok()?,
    };
    match flags {
        "" => Some(text.to_owned()),
        "^" => Some(text.to_uppercase()),
        _ => None,
    }
}

/// The number that a letter stands for, its width, and the flag for its usual padding.
fn number(time: &Time, letter: char) -> Option<(i64, usize, &'static str)> {
    let hour_of_12 = (time.hour - 1).rem_euclid(12) + 1;
    let days_since_monday = (time.weekday + 6) % 7;
    let has_four_digits = (1000..10_000).contains(&time.year);
    Some(match letter {
        'Y' => (time.year, 1, "0"),
        'C' if has_four_digits => (time.year / 100, 2, "0"),
        'y' => (time.year.rem_euclid(100), 2, "0"),
        'm' => (time.month + 1, 2, "0"),
        'd' => (time.day, 2, "0"),
        'e' => (time.day, 2, "_"),
        'j' => (time.yearday + 1, 3, "0"),
        'H' => (time.hour, 2, "0"),
        'k' => (time.hour, 2, "_"),
        'I' if (0..24).contains(&time.hour) => (hour_of_12, 2, "0"),
        'l' if (0..24).contains(&time.hour) => (hour_of_12, 2, "_"),
        'M' => (time.minute, 2, "0"),
        'S' => (time.second, 2, "0"),
        'u' => (days_since_monday + 1, 1, "0"),
        'w' => (time.weekday, 1, "0"),
        'U' => ((time.yearday + 7 - time.weekday) / 7, 2, "0"),
        'W' => ((time.yearday + 7 - days_since_monday) / 7, 2, "0"),
        'V' => (iso_week(time)?.week().into(), 2, "0"),
        'G' => (iso_week(time)?.year().into(), 1, "0"),
        _ => return None,
    })
}

/// Only a real date, with the right weekday, has one.
fn iso_week(time: &Time) -> Option<ISOWeekDate> {
    let mut real = Time::at(time.seconds().ok()? as f64, &TimeZone::UTC).ok()?;
    real.fraction = time.fraction;
    let date = Date::new(real.year as i16, real.month as i8 + 1, real.day as i8).ok()?;
    (real == *time).then(|| date.iso_week_date())
}

/// `%f`, which jq lacks. `%3f` has three digits, and `%.f` has a point unless it has no digits.
fn fraction(fraction: f64, flags: &str) -> Option<String> {
    // A double holds today's times to the microsecond.
    let nine = format!("{:06}000", ((fraction * 1e6).round() as u32).min(999_999));
    let (point, width) = flags.split_at(usize::from(flags.starts_with('.')));
    let digits = match width {
        "" => nine.trim_end_matches('0'),
        _ => nine.get(..width.parse().ok()?)?,
    };
    Some(match (point, digits) {
        ("", "") => "0".to_owned(),
        (_, "") => String::new(),
        _ => [point, digits].concat(),
    })
}
