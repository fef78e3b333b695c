//! `strptime`, as the GNU C library has it.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;

use super::{MONTHS, Time, WEEKDAYS, directive, expansion};
use crate::stop::{Result, Stop};

const LETTERS: &str = "YymdeHkIlMSfpBbhAazZnt%";

#[derive(Default)]
pub(super) struct Parsed<'a> {
    pub time: Time,
    /// What `%z` read, in seconds. jq leaves it out of the time.
    pub offset: i64,
    /// The text that is left.
    pub rest: &'a str,
    has_date: bool,
    weekday: Option<i64>,
    is_hour_of_12: bool,
    is_afternoon: bool,
}

/// `None` if the text does not fit the format. More text may follow, after a space.
pub(super) fn parse<'a>(text: &'a str, format: &str) -> Result<Option<Parsed<'a>>> {
    let mut parsed = Parsed {
        rest: text,
        ..Parsed::default()
    };
    parsed.time.year = 1900;
    if !parsed.read(format)? || parsed.rest.starts_with(|next| !is_space(next)) {
        return Ok(None);
    }
    let time = &mut parsed.time;
    if parsed.is_hour_of_12 && parsed.is_afternoon {
        time.hour += 12;
    }
    // jq leaves these two impossible values where there is no date.
    (time.weekday, time.yearday) = (8, 367);
    if parsed.has_date {
        let midnight = |month, day| {
            let date = Time {
                year: time.year,
                month,
                day,
                ..Time::default()
            };
            date.seconds()
        };
        let (today, new_year) = (midnight(time.month, time.day)?, midnight(0, 1)?);
        time.weekday = Time::at(today as f64, &TimeZone::UTC)?.weekday;
        time.yearday = (today - new_year) / 86_400;
    }
    time.weekday = parsed.weekday.unwrap_or(time.weekday);
    Ok(Some(parsed))
}

fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}

impl Parsed<'_> {
    /// Whether the text goes on as `format` says.
    fn read(&mut self, mut format: &str) -> Result<bool> {
        while let Some(next) = format.chars().next() {
            format = &format[next.len_utf8()..];
            let fits = match next {
                '%' => match directive(&mut format) {
                    Some((_, letter)) if let Some(parts) = expansion(letter) => self.read(parts)?,
                    Some((flags @ ("" | "-"), letter)) | Some((flags, letter @ 'f'))
                        if LETTERS.contains(letter) =>
                    {
                        self.field(flags, letter).is_some()
                    }
                    _ => {
                        return Err(Stop::Unsupported(
                            "used a % in a time format that is not supported",
                        ));
                    }
                },
                _ if is_space(next) => self.field("", 'n').is_some(),
                _ => self.eat(next),
            };
            if !fits {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn field(&mut self, flags: &str, letter: char) -> Option<()> {
        self.has_date |= "YymdeBbh".contains(letter);
        match letter {
            'Y' => self.time.year = self.number(0..=9999, 4)?,
            'y' => self.time.year = (self.number(0..=99, 2)? + 31) % 100 + 1969,
            'm' => self.time.month = self.number(1..=12, 2)? - 1,
            'B' | 'b' | 'h' => self.time.month = self.name(&MONTHS)?,
            'd' | 'e' => self.time.day = self.number(1..=31, 2)?,
            'A' | 'a' => self.weekday = Some(self.name(&WEEKDAYS)?),
            'H' | 'k' => (self.time.hour, self.is_hour_of_12) = (self.number(0..=23, 2)?, false),
            'I' | 'l' => {
                (self.time.hour, self.is_hour_of_12) = (self.number(1..=12, 2)? % 12, true)
            }
            'p' => self.is_afternoon = self.name(&["AM", "PM"])? == 1,
            'M' => self.time.minute = self.number(0..=59, 2)?,
            'S' => self.time.second = self.number(0..=61, 2)?,
            'f' if flags.starts_with('.') && !self.eat('.') => {}
            'f' => self.time.fraction = self.fraction()?,
            'z' => self.offset = self.zone_offset()?,
            'Z' => {
                self.skip_space();
                self.rest = self.rest.trim_start_matches(|next| !is_space(next));
            }
            'n' | 't' => self.skip_space(),
            _ => self.eat(letter).then_some(())?,
        }
        Some(())
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(is_space);
    }

    fn eat(&mut self, wanted: char) -> bool {
        let rest = self.rest.strip_prefix(wanted);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn digit(&mut self) -> Option<i64> {
        let digit = self.rest.chars().next()?.to_digit(10)?;
        self.rest = &self.rest[1..];
        Some(digit.into())
    }

    /// Stops where one more digit would be too many, or too much.
    fn number(&mut self, allowed: RangeInclusive<i64>, most_digits: usize) -> Option<i64> {
        self.skip_space();
        let mut number = self.digit()?;
        for _ in 1..most_digits {
            if number * 10 <= *allowed.end()
                && let Some(digit) = self.digit()
            {
                number = number * 10 + digit;
            }
        }
        allowed.contains(&number).then_some(number)
    }

    /// `%f`, which jq lacks.
    fn fraction(&mut self) -> Option<f64> {
        let digits = std::iter::from_fn(|| self.digit()).map(|digit| digit.to_string());
        format!(".{}", String::from_iter(digits)).parse().ok()
    }

    /// Which of `names` comes next, whole or as its first three letters, in any case.
    fn name(&mut self, names: &[&str]) -> Option<i64> {
        for (name, index) in names.iter().zip(0..) {
            for form in [name, &name[..name.len().min(3)]] {
                if let Some((start, rest)) = self.rest.split_at_checked(form.len())
                    && start.eq_ignore_ascii_case(form)
                {
                    self.rest = rest;
                    return Some(index);
                }
            }
        }
        None
    }

    /// `Z`, `+01`, `+0130` or `+01:30`.
    fn zone_offset(&mut self) -> Option<i64> {
        self.skip_space();
        if self.eat('Z') {
            return Some(0);
        }
        let sign = match self.eat('-') {
            true => -1,
            false => self.eat('+').then_some(1)?,
        };
        let hours = self.digit()? * 10 + self.digit()?;
        let has_colon = self.eat(':');
        let minutes = match self.digit() {
            Some(tens @ 0..6) => tens * 10 + self.digit()?,
            None if !has_colon => 0,
            _ => return None,
        };
        Some(sign * (hours * 60 + minutes) * 60)
    }
}
