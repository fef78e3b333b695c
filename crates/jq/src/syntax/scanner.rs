//! Finding the next token.

const LONG_SYMBOLS: [&str; 13] = [
    "//=", "//", "|=", "+=", "-=", "*=", "/=", "%=", "==", "!=", "<=", ">=", "..",
];

pub(super) fn skip_space_and_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        if !text.starts_with('#') {
            return text;
        }
        text = &text[text.find('\n').unwrap_or(text.len())..];
    }
}

/// The token that `text` begins with, which is empty at the end. A string's is its opening quote.
pub(super) fn first_token(text: &str) -> &str {
    let name = text.strip_prefix(['.', '$', '@']).unwrap_or(text);
    let rest = if is_word(name) {
        name.trim_start_matches(|next: char| next.is_ascii_alphanumeric() || next == '_')
    } else if is_number(text) {
        after_number(text)
    } else {
        let mut symbols = LONG_SYMBOLS.iter();
        let after_symbol = symbols.find_map(|symbol| text.strip_prefix(symbol));
        after_symbol.unwrap_or(&text[text.ceil_char_boundary(1)..])
    };
    &text[..text.len() - rest.len()]
}

pub(super) fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

/// Whether the token is a word behind `sign`, as `$name`, `.name` and `@name` are.
pub(super) fn is_signed(token: &str, sign: char) -> bool {
    token.strip_prefix(sign).is_some_and(is_word)
}

pub(super) fn is_number(token: &str) -> bool {
    token
        .strip_prefix('.')
        .unwrap_or(token)
        .starts_with(is_digit)
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}

fn after_number(text: &str) -> &str {
    let rest = text.trim_start_matches(is_digit);
    let rest = rest.strip_prefix('.').unwrap_or(rest);
    let rest = rest.trim_start_matches(is_digit);
    let exponent = rest.strip_prefix(['e', 'E']).unwrap_or_default();
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if exponent.starts_with(is_digit) {
        return exponent.trim_start_matches(is_digit);
    }
    rest
}
