//! In jq a slice of null is null, so `.Description[:255]` is safe on a missing field. jaq refuses
//! that, but accepts the same thing written as an index: `.Description[{start: null, end: 255}]`.

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::span;

/// Rewrites every slice in `code` as an index.
pub(crate) fn as_indexes(code: &str) -> String {
    let mut edits = Vec::new();
    for token in Lexer::new(code).lex().iter().flatten() {
        collect_edits(token, &mut edits);
    }
    // Later edits go first, so that they do not move the earlier ones.
    edits.sort_by_key(|(symbol, _)| std::cmp::Reverse(symbol.as_ptr()));
    let mut rewritten = code.to_owned();
    for (symbol, replacement) in edits {
        rewritten.replace_range(span(code, symbol), replacement);
    }
    rewritten
}

/// Collects the replacements for the slices in a token: each is a piece of the code and its new
/// text.
fn collect_edits<'a>(Token(text, kind): &Token<&'a str>, edits: &mut Vec<(&'a str, &'static str)>) {
    match kind {
        Tok::Block(inside) => {
            // The last token inside is the closing bracket.
            if let Some(colon) = inside.iter().position(|token| token.0 == ":")
                && text.starts_with('[')
            {
                let has_start = colon > 0;
                let has_end = colon + 2 != inside.len();
                let opening = if has_start {
                    "[{start: ("
                } else {
                    "[{start: (null"
                };
                let middle = if has_end {
                    "), end: ("
                } else {
                    "), end: (null"
                };
                edits.push((&text[..1], opening));
                edits.push((inside[colon].0, middle));
                edits.push((&text[text.len() - 1..], ")}]"));
            }
            for token in inside {
                collect_edits(token, edits);
            }
        }
        Tok::Str(parts) => {
            for part in parts {
                if let StrPart::Term(interpolated) = part {
                    collect_edits(interpolated, edits);
                }
            }
        }
        _ => {}
    }
}
