//! Numbers are doubles, as in jq, and keep the digits that they were written with until they are
//! calculated with. Unlike jq's, integers stay exact beyond 2^53.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use num_bigint::BigInt;

/// From here on, a double cannot hold every integer.
const INEXACT_FROM: f64 = (1_u64 << 53) as f64;

#[derive(Clone)]
pub(crate) struct Number {
    float: f64,
    /// Always a valid JSON number.
    literal: Option<Arc<str>>,
}

impl From<f64> for Number {
    fn from(float: f64) -> Self {
        let literal = None;
        Self { float, literal }
    }
}

impl Number {
    /// Reads what jq reads, which is more than JSON allows: `007`, `+5`, `.5`, `nan`.
    pub fn parse(text: &str) -> Option<Self> {
        let float: f64 = text.parse().ok()?;
        let Some(decimal) = Decimal::parse(text) else {
            return Some(float.into());
        };
        let literal = match is_json(text) {
            true => text.into(),
            false => decimal.to_string().into(),
        };
        let literal = Some(literal);
        Some(Self { float, literal })
    }

    pub fn as_f64(&self) -> f64 {
        self.float
    }

    /// The digits that it was written with, unless it was calculated.
    pub fn literal(&self) -> Option<&str> {
        self.literal.as_deref()
    }

    /// Applies `exact` to integers that a double would round, and `rounded` to all other numbers.
    pub fn combine(
        &self,
        other: &Self,
        rounded: fn(f64, f64) -> f64,
        exact: fn(BigInt, BigInt) -> BigInt,
    ) -> Self {
        let float = rounded(self.float, other.float);
        let floats = [self.float, other.float, float];
        if floats.iter().any(|float| float.abs() >= INEXACT_FROM)
            && let (Some(left), Some(right)) = (self.integer(), other.integer())
            && let Some(result) = Self::parse(&exact(left, right).to_string())
        {
            return result;
        }
        float.into()
    }

    pub fn negated(&self) -> Self {
        self.combine(self, |float, _| -float, |integer, _| -integer)
    }

    pub fn magnitude(&self) -> Self {
        self.combine(
            self,
            |float, _| float.abs(),
            |integer, _| integer.into_parts().1.into(),
        )
    }

    /// `round` is a way of rounding to an integer.
    pub fn rounded(&self, round: fn(f64) -> f64) -> Self {
        if self.float.abs() >= INEXACT_FROM && self.integer().is_some() {
            return self.clone();
        }
        round(self.float).into()
    }

    fn integer(&self) -> Option<BigInt> {
        if self.float.abs() < INEXACT_FROM {
            return (self.float.fract() == 0.0).then(|| BigInt::from(self.float as i64));
        }
        self.literal()?.parse().ok()
    }

    /// NaN is below every other number.
    pub fn compare(&self, other: &Self) -> Ordering {
        let Some(order) = self.float.partial_cmp(&other.float) else {
            return other.float.is_nan().cmp(&self.float.is_nan());
        };
        if order.is_ne() || self.literal == other.literal {
            return order;
        }
        match (self.decimal(), other.decimal()) {
            (Some(left), Some(right)) => left.compare(&right),
            _ => order,
        }
    }

    fn decimal(&self) -> Option<Decimal> {
        Decimal::parse(self.literal()?)
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        !self.float.is_nan() && self.compare(other).is_eq()
    }
}

/// As jq writes numbers: `4 / 2` is `2`, NaN is null, and infinity is the largest double.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(decimal) = self.decimal() {
            return decimal.fmt(f);
        }
        let float = self.float.clamp(f64::MIN, f64::MAX);
        let scientific = format!("{float:e}");
        let Some((mantissa, power)) = scientific.split_once('e') else {
            return f.write_str("null");
        };
        let power: i32 = power.parse().unwrap_or_default();
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
        if (-4..digits + 15).contains(&power) {
            write!(f, "{float}")
        } else {
            write!(f, "{mantissa}e{power:+03}")
        }
    }
}

/// Whether JSON allows `text`, which Rust reads as a number.
fn is_json(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let starts_with_digit = |text: &str| text.starts_with(|first: char| first.is_ascii_digit());
    starts_with_digit(unsigned)
        && !unsigned.strip_prefix('0').is_some_and(starts_with_digit)
        && unsigned.split('.').skip(1).all(starts_with_digit)
}

/// A literal's exact value: `digits` times ten to the `exponent`.
struct Decimal {
    is_negative: bool,
    /// Without leading zeros, so zero has none.
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// `text` must be something that Rust reads as a number.
    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.trim_start_matches(['+', '-']);
        if unsigned.starts_with(char::is_alphabetic) {
            return None;
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        Some(Self {
            is_negative: text.starts_with('-'),
            digits: [whole, fraction].concat().trim_start_matches('0').into(),
            exponent: i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64,
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        let sign = |decimal: &Self| match (decimal.digits.is_empty(), decimal.is_negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        };
        match (sign(self), sign(other)) {
            (1, 1) => self.magnitude().cmp(&other.magnitude()),
            (-1, -1) => other.magnitude().cmp(&self.magnitude()),
            (left, right) => left.cmp(&right),
        }
    }

    fn magnitude(&self) -> (i64, &str) {
        let power = self.digits.len() as i64 + self.exponent;
        (power, self.digits.trim_end_matches('0'))
    }
}

/// As jq writes a literal: `1.10` stays, and `1e2` is `1E+2`.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let mut digits = format!("{:0>1}", self.digits);
        let power = digits.len() as i64 + self.exponent - 1;
        if self.exponent > 0 || power < -6 {
            if digits.len() > 1 {
                digits.insert(1, '.');
            }
            return write!(f, "{sign}{digits}E{power:+}");
        }
        if self.exponent < 0 {
            digits.insert_str(0, &"0".repeat((-power).max(0) as usize));
            digits.insert(digits.len() - self.exponent.unsigned_abs() as usize, '.');
        }
        write!(f, "{sign}{digits}")
    }
}
