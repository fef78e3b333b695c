//! In jq a slice of null is null, so `.Description[:255]` is safe on a missing field. jaq refuses that, but
//! accepts the same thing written as an index: `.Description[{start: null, end: 255}]`.

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::span;

pub(crate) fn as_indexes(code: &str) -> String {
    let mut edits = Vec::new();
    Lexer::new(code)
        .lex()
        .iter()
        .flatten()
        .for_each(|token| find(token, &mut edits));
    edits.sort_by_key(|(symbol, _)| std::cmp::Reverse(symbol.as_ptr()));
    let mut rewritten = code.to_owned();
    for (symbol, replacement) in edits {
        rewritten.replace_range(span(code, symbol), replacement);
    }
    rewritten
}

fn find<'a>(Token(text, kind): &Token<&'a str>, edits: &mut Vec<(&'a str, &'static str)>) {
    match kind {
        Tok::Block(inside) => {
            // The last token inside is the closing bracket.
            if let Some(colon) = inside.iter().position(|token| token.0 == ":")
                && text.starts_with('[')
            {
                edits.extend([
                    (
                        &text[..1],
                        if colon == 0 {
                            "[{start: (null"
                        } else {
                            "[{start: ("
                        },
                    ),
                    (
                        inside[colon].0,
                        if colon + 2 == inside.len() {
                            "), end: (null"
                        } else {
                            "), end: ("
                        },
                    ),
                    (&text[text.len() - 1..], ")}]"),
                ]);
            }
            inside.iter().for_each(|token| find(token, edits));
        }
        Tok::Str(parts) => {
            for part in parts {
                if let StrPart::Term(interpolated) = part {
                    find(interpolated, edits);
                }
            }
        }
        _ => {}
    }
}
