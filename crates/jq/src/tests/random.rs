//! Random expressions, which mix the language's constructs in ways that nobody would think to test.

use fastrand::Rng;

#[rustfmt::skip]
const LEAVES: &[&str] = &[
    ".", ".", ".a", ".b", ".a.b", ".a?", ".a?.b", ".a.b?", ".[0]", ".[-1]", ".[]", ".[]?", ".[1:]",
    "..", "0", "1", "2", "2.5", "null", "true", "false", "\"a\"", "\"b\"", "[]", "{}", "[1, 2]",
    "{a: 1}", "empty", "error", "length", "type", "not", "keys", "add", "tostring", "tojson",
    "to_entries", "paths", "sort", "flatten", "first", "numbers", "(1, 2)", "(\"a\", \"b\")",
];
#[rustfmt::skip]
const PATHS: &[&str] = &[
    ".", ".a", ".b", ".a.b", ".x.y", ".[0]", ".[2]", ".[-1]", ".[5]", ".[]", ".[]?", ".b[]", ".a?",
    ".[1:3]", ".[:1]", ".[1][0]", "..", "empty", "getpath([\"a\", \"b\"])", "last",
];
/// `E` stands for an expression, and `P` for a path. Most have no parentheses, to try precedence.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "E | E", "E | E", "E, E", "E, E", "E // E", "E + E", "E - E", "E * E", "E / E", "E % E", "-E",
    "(E == E)", "(E < E)", "(E >= E)", "E and E", "E or E", "(E)", "(E)?", "[E]", "(E)[E]", "(E)[E]?",
    ".[E:E]", "(E)[]", "{a: (E), (E): (E)}", "{a, \"b\": (E)}", "\"<\\(E)\\(E)>\"", "@json \"\\(E)\"",
    "if E then E end", "if E then E elif E then E else E end", "try E", "try (E) catch .",
    "try (E) catch E", "(E) as $x | E, $x", "((E) as [$x, {a: $y}] | [$x, $y])",
    "(reduce (E) as $x (E; E, $x))", "(reduce (E) as $x (0; E))", "(foreach (E) as $x (1; E; [., $x]))",
    "(label $l | E, break $l, E)", "(def f(g): E | g; f(E))", "(def f($x; $y): [$x, y]; f(E; E))",
    "first(E)", "limit(2; E)", "last(E)", "isempty(E)", "select(E)", "map(E)", "map_values(E)",
    "any(E; E)", "all(E)", "sort_by(E)", "group_by(E)", "with_entries(E)", "walk(E)", "has(E)",
    "((P) = E)", "((P) |= E)", "((P) += E)", "((P) //= E)", "del(P)", "del(P)", "path(P)", "pick(P)",
];
#[rustfmt::skip]
const PATH_FORMS: &[&str] = &[
    "P | P", "P, P", "P, P", "P // P", "(P)?", "P | select(E)", "first(P)", "limit(2; P)",
    "if E then P else P end", "((E) as $x | P)", ".[E]",
];

pub fn expression(random: &mut Rng, depth: u32) -> String {
    fill(random, depth, LEAVES, FORMS)
}

fn fill(random: &mut Rng, depth: u32, leaves: &[&str], forms: &[&str]) -> String {
    if depth == 0 || random.u8(..4) == 0 {
        return leaves[random.usize(..leaves.len())].to_owned();
    }
    let form = forms[random.usize(..forms.len())];
    let part = |character| match character {
        'E' => expression(random, depth - 1),
        'P' => fill(random, depth - 1, PATHS, PATH_FORMS),
        _ => character.to_string(),
    };
    form.chars().map(part).collect()
}
