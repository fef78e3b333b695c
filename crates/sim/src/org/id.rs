//! Record ids: three characters for the object, twelve for the record, and three that spell out
//! their case.

use crate::Error;

const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const CHECKSUM: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ012345";

/// Ids sort as their numbers do.
pub fn numbered(prefix: &str, number: u64) -> String {
    let mut id = format!("{prefix:x<5}");
    id.extend(
        (0..10)
            .rev()
            .map(|place| char::from(DIGITS[(number / 62u64.pow(place) % 62) as usize])),
    );
    with_checksum(&id)
}

/// The 18-character form of an id of either length.
pub fn normalize(id: &str) -> Option<String> {
    let well_formed =
        matches!(id.len(), 15 | 18) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    well_formed.then(|| {
        if id.len() == 15 {
            with_checksum(id)
        } else {
            id.into()
        }
    })
}

pub fn malformed(id: &str) -> Error {
    Error::new("MALFORMED_ID", format!("malformed id {id}"))
}

fn with_checksum(id: &str) -> String {
    let upper_bits = |five: &[u8]| {
        five.iter()
            .rev()
            .fold(0, |bits, c| bits * 2 + usize::from(c.is_ascii_uppercase()))
    };
    id.chars()
        .chain(
            id.as_bytes()
                .chunks(5)
                .map(|five| char::from(CHECKSUM[upper_bits(five)])),
        )
        .collect()
}

#[test]
fn a_short_id_gains_its_checksum() {
    assert_eq!(
        normalize("001Dp00000JJkji").as_deref(),
        Some("001Dp00000JJkjiIAD")
    );
    assert_eq!(normalize("001*"), None);
}
