//! The header's bitmaps. `0x…` has a bit for each field of the schema, least significant first, and `4-0x…` has one
//! for each part of the compound at position 4.

use std::collections::BTreeSet;

use super::{Column, DecodeError};

const MALFORMED: &str = "a bitmap is malformed";
const OUT_OF_RANGE: &str = "a bitmap names a field that the schema lacks";

/// Always within the columns that it was read against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bit {
    pub column: usize,
    pub part: Option<usize>,
}

pub(super) fn read(entries: &[String], columns: &[Column]) -> Result<BTreeSet<Bit>, DecodeError> {
    let mut bits = BTreeSet::new();
    for entry in entries {
        let (compound, number) = match entry.split_once('-') {
            Some((position, number)) => (
                Some(position.parse::<usize>().map_err(|_| MALFORMED)?),
                number,
            ),
            None => (None, entry.as_str()),
        };
        let width = match compound {
            Some(column) => columns.get(column).ok_or(OUT_OF_RANGE)?.parts.len(),
            None => columns.len(),
        };
        for (place, digit) in number
            .strip_prefix("0x")
            .ok_or(MALFORMED)?
            .chars()
            .rev()
            .enumerate()
        {
            let digit = digit.to_digit(16).ok_or(MALFORMED)?;
            for index in (0..4)
                .filter(|bit| digit >> bit & 1 == 1)
                .map(|bit| place * 4 + bit)
            {
                if index >= width {
                    return Err(OUT_OF_RANGE.into());
                }
                let bit = Bit {
                    column: compound.unwrap_or(index),
                    part: compound.and(Some(index)),
                };
                // Field 0 is the header itself.
                if bit.column > 0 {
                    bits.insert(bit);
                }
            }
        }
    }
    Ok(bits)
}
