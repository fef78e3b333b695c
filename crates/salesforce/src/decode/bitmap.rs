//! The header's bitmaps. `0x…` has a bit for each field of the schema, least significant first, and
//! `4-0x…` has one for each part of the compound at position 4.

use std::collections::BTreeSet;

use super::{Column, DecodeError, DecodeErrorKind};

/// A set bit: a top-level field, or one part of a compound field. Both are valid indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bit {
    pub column: usize,
    pub part: Option<usize>,
}

/// The fields that a list of bitmaps names.
pub(super) fn read(entries: &[String], columns: &[Column]) -> Result<BTreeSet<Bit>, DecodeError> {
    let mut bits = BTreeSet::new();
    for entry in entries {
        let (compound, number) = match entry.split_once('-') {
            Some((position, number)) => {
                let position: usize = position
                    .parse()
                    .map_err(|_| DecodeErrorKind::MalformedBitmap)?;
                (Some(position), number)
            }
            None => (None, entry.as_str()),
        };
        let width = match compound {
            Some(column) => columns
                .get(column)
                .ok_or(DecodeErrorKind::BitOutOfRange)?
                .parts
                .len(),
            None => columns.len(),
        };
        for index in set_bits(number, width)? {
            let bit = match compound {
                Some(column) => Bit {
                    column,
                    part: Some(index),
                },
                None => Bit {
                    column: index,
                    part: None,
                },
            };
            // Field 0 is the header itself.
            if bit.column > 0 {
                bits.insert(bit);
            }
        }
    }
    Ok(bits)
}

/// The indexes of the bits that are set in `0x…`, each of which must be below `width`.
fn set_bits(number: &str, width: usize) -> Result<Vec<usize>, DecodeError> {
    let digits = number
        .strip_prefix("0x")
        .ok_or(DecodeErrorKind::MalformedBitmap)?;
    let mut indexes = Vec::new();
    for (position, digit) in digits.chars().rev().enumerate() {
        let digit = digit.to_digit(16).ok_or(DecodeErrorKind::MalformedBitmap)?;
        for bit in (0..4).filter(|bit| digit >> bit & 1 == 1) {
            let index = position * 4 + bit;
            if index >= width {
                return Err(DecodeErrorKind::BitOutOfRange.into());
            }
            indexes.push(index);
        }
    }
    Ok(indexes)
}
