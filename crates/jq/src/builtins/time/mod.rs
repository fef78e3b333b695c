//! Builtins for times. jq's are the C library's, whose broken-down times need not be real dates.

mod format;
mod parse;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::text::string;
use super::{Function, Table};
use crate::stop::{Mistake, Result, Stop, unfit};
use crate::value::Value;

const OUT_OF_RANGE: Stop = Stop::Unsupported(
    "used a time beyond the year 9999; if it is in milliseconds, divide it by 1000",
);
const ISO_8601: &str = "%Y-%m-%dT%H:%M:%SZ";
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];
#[rustfmt::skip]
const WEEKDAYS: [&str; 7] = [
    "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday",
];

pub(super) const FUNCTIONS: Table<Function> = &[
    ("now", 0, |_, _| {
        Ok((Timestamp::now().as_microsecond() as f64 / 1e6).into())
    }),
    ("gmtime", 0, |input, _| {
        broken_down(input, "gmtime", &TimeZone::UTC)
    }),
    ("localtime", 0, |input, _| {
        broken_down(input, "localtime", &TimeZone::system())
    }),
    ("strftime", 1, |input, format| {
        formatted(input, &format[0], "strftime", &TimeZone::UTC)
    }),
    ("strflocaltime", 1, |input, format| {
        formatted(input, &format[0], "strflocaltime", &TimeZone::system())
    }),
    ("mktime", 0, make_time),
    ("strptime", 1, parsed),
    ("todate", 0, to_date),
    ("fromdate", 0, from_date),
];

/// C's `struct tm`, with the whole year and with a fraction of a second.
#[derive(Clone, Copy, Default, PartialEq)]
struct Time {
    year: i64,
    /// From 0, as are `weekday`, which begins on Sunday, and `yearday`.
    month: i64,
    day: i64,
    hour: i64,
    minute: i64,
    second: i64,
    weekday: i64,
    yearday: i64,
    fraction: f64,
}

impl Time {
    fn at(seconds: f64, zone: &TimeZone) -> Result<Self> {
        let moment = Timestamp::from_second(seconds as i64).ok();
        let moment = moment.filter(|_| !seconds.is_nan()).ok_or(OUT_OF_RANGE)?;
        let time = zone.to_datetime(moment);
        Ok(Self {
            year: time.year().into(),
            month: i64::from(time.month()) - 1,
            day: time.day().into(),
            hour: time.hour().into(),
            minute: time.minute().into(),
            second: time.second().into(),
            weekday: time.weekday().to_sunday_zero_offset().into(),
            yearday: i64::from(time.day_of_year()) - 1,
            fraction: seconds - seconds.floor(),
        })
    }

    fn from_array(value: &Value, function: &str) -> Result<Self> {
        let numbers = value.as_array().unwrap_or_default().iter().take(8);
        let numbers: Vec<f64> = numbers.map_while(Value::as_f64).collect();
        let [year, month, day, hour, minute, second, weekday, yearday] = numbers[..] else {
            let message = format!("{function} requires parsed datetime inputs");
            return Err(unfit(value, message));
        };
        if !numbers.iter().all(|number| number.abs() < 2e9) {
            return Err(OUT_OF_RANGE);
        }
        Ok(Self {
            year: year as i64,
            month: month as i64,
            day: day as i64,
            hour: hour as i64,
            minute: minute as i64,
            second: second as i64,
            weekday: weekday as i64,
            yearday: yearday as i64,
            fraction: second.fract().max(0.0),
        })
    }

    fn to_array(self) -> Vec<Value> {
        let whole = |number: i64| Value::from(number as f64);
        let start = [self.year, self.month, self.day, self.hour, self.minute].map(whole);
        let second = (self.second as f64 + self.fraction).into();
        [
            &start[..],
            &[second, whole(self.weekday), whole(self.yearday)],
        ]
        .concat()
    }

    /// Whole seconds since 1970. What is too large for its field carries over into the next.
    fn seconds(&self) -> Result<i64> {
        let year = i16::try_from(self.year + self.month.div_euclid(12)).ok();
        let month = self.month.rem_euclid(12) as i8 + 1;
        let first = year.and_then(|year| Date::new(year, month, 1).ok());
        let first = first.ok_or(OUT_OF_RANGE)?;
        let start = first.duration_since(Date::constant(1970, 1, 1)).as_secs();
        Ok(start + (((self.day - 1) * 24 + self.hour) * 60 + self.minute) * 60 + self.second)
    }
}

/// What a directive that stands for several others stands for.
fn expansion(directive: char) -> Option<&'static str> {
    Some(match directive {
        'c' => "%a %b %e %H:%M:%S %Y",
        'D' | 'x' => "%m/%d/%y",
        'F' => "%Y-%m-%d",
        'r' => "%I:%M:%S %p",
        'R' => "%H:%M",
        'T' | 'X' => "%H:%M:%S",
        _ => return None,
    })
}

/// Takes what follows a `%` off the front of `format`: the flags, and the letter.
fn directive<'a>(format: &mut &'a str) -> Option<(&'a str, char)> {
    let rest = format.trim_start_matches(['-', '_', '^', '.', '0', '3', '6', '9']);
    let flags = &format[..format.len() - rest.len()];
    let letter = rest.chars().next()?;
    *format = &rest[letter.len_utf8()..];
    Some((flags, letter))
}

fn broken_down(input: &Value, function: &str, zone: &TimeZone) -> Result<Value> {
    let Some(seconds) = input.as_f64() else {
        let message = format!("{function}() requires numeric inputs");
        return Err(unfit(input, message));
    };
    Ok(Time::at(seconds, zone)?.to_array().into())
}

fn formatted(input: &Value, format: &Value, function: &str, zone: &TimeZone) -> Result<Value> {
    let format = format.as_str().filter(|format| !format.is_empty());
    let format = format.ok_or(Stop::Unsupported("gave a time no format"))?;
    let time = match input.as_f64() {
        Some(seconds) => Time::at(seconds, zone)?,
        None => Time::from_array(input, &format!("{function}/1"))?,
    };
    format::format(&time, format, *zone == TimeZone::UTC).map(Value::from)
}

fn make_time(input: &Value, _: &[Value]) -> Result<Value> {
    if input.as_array().is_none() {
        return Err(unfit(input, "mktime requires array inputs"));
    }
    match Time::from_array(input, "mktime")?.seconds()? {
        // The C library returns these for errors.
        -2 | -1 => Err(Stop::Unsupported("used the last two seconds of 1969")),
        seconds => Ok((seconds as f64).into()),
    }
}

fn parsed(input: &Value, format: &[Value]) -> Result<Value> {
    let needs = "strptime/1 requires string inputs and arguments";
    let (text, format) = (string(input, needs)?, string(&format[0], needs)?);
    let Some(parsed) = parse::parse(text, format)? else {
        let message = format!("date \"{text}\" does not match format \"{format}\"");
        return Err(Mistake::Parse.saying(message));
    };
    let mut array = parsed.time.to_array();
    array.extend((!parsed.rest.is_empty()).then(|| parsed.rest.into()));
    Ok(array.into())
}

/// Unlike jq's, it keeps a fraction of a second.
fn to_date(input: &Value, _: &[Value]) -> Result<Value> {
    let mut time = match input.as_f64() {
        Some(seconds) => Time::at(seconds.floor(), &TimeZone::UTC)?,
        None => Time::from_array(input, "strftime/1")?,
    };
    if let Some(seconds) = input.as_f64() {
        time.fraction = seconds - seconds.floor();
    }
    format::format(&time, "%Y-%m-%dT%H:%M:%S%.fZ", true).map(Value::from)
}

/// Unlike jq's, it takes a fraction of a second and an offset, which Salesforce's times have.
fn from_date(input: &Value, _: &[Value]) -> Result<Value> {
    let text = input.as_str().unwrap_or_default();
    match parse::parse(text, "%Y-%m-%dT%H:%M:%S%.f%z")? {
        Some(parsed) if parsed.rest.is_empty() => {
            let whole = parsed.time.seconds()? - parsed.offset;
            Ok((whole as f64 + parsed.time.fraction).into())
        }
        _ => make_time(&parsed(input, &[ISO_8601.into()])?, &[]),
    }
}
