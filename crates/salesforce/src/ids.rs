//! Record ids.

const CHECKSUMS: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ012345";

/// The 18-character form of an id of 15 or 18 characters, or `None` if the text is not an id.
pub fn to_18(id: &str) -> Option<String> {
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    match id.len() {
        18 => Some(id.to_owned()),
        15 => Some(
            id.chars()
                .chain(id.as_bytes().chunks(5).map(case_checksum))
                .collect(),
        ),
        _ => None,
    }
}

/// The 15-character form of an id. One of 18 may be in any case, since its end records the capitals.
pub fn to_15(id: &str) -> Option<String> {
    let long = to_18(id)?;
    let (short, checksums) = long.as_bytes().split_at(15);
    let mut restored = String::new();
    for (five, checksum) in short.chunks(5).zip(checksums.to_ascii_uppercase()) {
        let capitals = CHECKSUMS.iter().position(|&known| known == checksum)?;
        restored.extend(five.iter().enumerate().map(|(place, byte)| {
            char::from(match capitals >> place & 1 {
                1 => byte.to_ascii_uppercase(),
                _ => byte.to_ascii_lowercase(),
            })
        }));
    }
    to_18(&restored)?
        .eq_ignore_ascii_case(&long)
        .then_some(restored)
}

/// The character that records which of five characters are capitals.
fn case_checksum(five: &[u8]) -> char {
    let capitals = five.iter().rev().fold(0, |bits, byte| {
        bits << 1 | usize::from(byte.is_ascii_uppercase())
    });
    char::from(CHECKSUMS[capitals])
}

#[cfg(test)]
mod tests {
    use super::{to_15, to_18};

    #[test]
    fn a_long_id_is_shortened_in_any_case() {
        for id in [
            "001Dp00000JJkji",
            "001Dp00000JJkjiIAD",
            "001dp00000jjkjiiad",
        ] {
            assert_eq!(to_15(id).unwrap(), "001Dp00000JJkji");
        }
        assert_eq!(to_15("123456789012345678"), None);
    }

    #[test]
    fn ids_are_lengthened_or_refused() {
        assert_eq!(to_18("001Dp00000JJkji").unwrap(), "001Dp00000JJkjiIAD");
        assert_eq!(to_18("001Dp00000JIiHW").unwrap(), "001Dp00000JIiHWIA1");
        assert_eq!(to_18("001Dp00000JJkjiIAD").unwrap(), "001Dp00000JJkjiIAD");
        for wrong in [
            "",
            "001*",
            "001Dp00000JJkj'",
            "001Dp00000JJké",
            "001Dp00000JJkjiI",
        ] {
            assert_eq!(to_18(wrong), None, "{wrong}");
        }
    }
}
