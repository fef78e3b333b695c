//! Record ids.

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

/// The character that records which of five characters are capitals.
fn case_checksum(five: &[u8]) -> char {
    let capitals = five.iter().rev().fold(0, |bits, byte| {
        bits << 1 | usize::from(byte.is_ascii_uppercase())
    });
    char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"[capitals])
}

#[cfg(test)]
mod tests {
    use super::to_18;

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
