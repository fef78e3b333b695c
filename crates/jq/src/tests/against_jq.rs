//! Runs the same expressions here and in the real jq, which `scripts/test` installs. Results are
//! compared as text, with the order of keys, the form of numbers and the wording of errors.

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use super::random::expression;
use crate::builtins::BUILTINS;
use crate::interpreter::{Scope, collect};
use crate::value::Value;
use crate::{on_large_stack, syntax};

const JQ: &str = "jq-1.7.1";
const NEWER_JQ: &str = "jq-1.8.2";
const ONLY_IN_NEWER_JQ: [(&str, usize); 8] = [
    ("@urid", 0),
    ("add", 1),
    ("ltrim", 0),
    ("rtrim", 0),
    ("skip", 2),
    ("toboolean", 0),
    ("trim", 0),
    ("trimstr", 1),
];
/// With most arguments these never end, so only `cases.jq` has them. `now` differs on every run.
const NOT_WITH_ANY_ARGUMENT: [&str; 4] = ["now", "recurse", "until", "while"];

const INPUTS: &str = r#"null, true, false, 0, 1, -2, 3, 1000.0, 1.10, 2.5, -0.5, 1e-7, "", "a", "12",
    " a,b \"c\"\t<'&> ", "abcab", "YQ==", "true", "%41b", "2026-03-01T09:30:00Z", [], [0], [3, 1, 2, 1],
    ["a", null, 1.0, true], ["b", "a"], [[1, 2], [3]], [[], [[1]]], [2026, 2, 1, 9, 30, 0, 0, 59], {},
    [{a: 2, b: 1}, {a: 1}, {a: 2}], [{key: "k", value: false}, {Name: "n", Value: 1}],
    {b: 1, a: 2}, {a: {b: [1, null]}, c: "a"}"#;
#[rustfmt::skip]
const ARGUMENTS: [&str; 22] = [
    ".", "1", "\"a\"", "(0, 2)", "null", ".[]?", "(\"b\", \"g\")", "[\"a\"]", "empty",
    ".a", "-1", "1.5", "\"\"", "\",\"", "\"%F %T\"", "[0]", "[[0], [\"a\"]]", "[[1], [0]]", "{a: 2}",
    "true", "type == \"number\"", "error(\"x\")",
];

/// An expression that gives the outcome of `jq` as one string, even if that is an error.
fn observed(jq: &str) -> String {
    // Only the JSON parser words its errors in its own way.
    let error = r#"if type == "string" and contains("(while parsing") then "no JSON" end"#;
    format!("[try limit(40; ({jq}\n) | [.]) catch {{error: ({error})}}] | tojson")
}

/// The outcome for each input, which is `None` where we refuse to give one.
fn ours(inputs: &str, jq: &str) -> Vec<Option<String>> {
    let parse = |text: &str| match syntax::parse(text) {
        Ok(parsed) => parsed.term,
        Err(error) => panic!("{jq}: {} at {}", error.problem, error.at),
    };
    let (inputs, term) = (parse(inputs), parse(&observed(jq)));
    let scope = Scope::default();
    let inputs = collect(&inputs, &scope, Value::Null).ok().unwrap();
    let outcome = |input| Some(collect(&term, &scope, input).ok()?[0].as_str()?.to_owned());
    inputs.into_iter().map(outcome).collect()
}

/// The outcomes of each expression, or `None` for one that jq cannot compile or crashes on.
fn theirs(program: &str, inputs: &str, batch: &[String]) -> Vec<Option<Vec<String>>> {
    let each = batch.iter().map(|jq| format!("map({})", observed(jq)));
    let text = format!("[{inputs}] | {}", Vec::from_iter(each).join(", "));
    let output = Command::new(program).args(["-nc", &text]).output();
    let output = output.unwrap_or_else(|_| panic!("{program} is missing: use scripts/test"));
    if output.status.success() {
        let lines = String::from_utf8(output.stdout).unwrap();
        return lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
    }
    match batch.split_at(batch.len() / 2) {
        ([], _) => vec![None],
        (first, second) => [first, second]
            .map(|half| theirs(program, inputs, half))
            .concat(),
    }
}

/// Fails if an outcome differs from that of `program`. Returns the expressions that were not
/// compared on every input.
fn compare(program: &str, inputs: &str, expressions: &[String]) -> Vec<String> {
    let mut differences = Vec::new();
    let mut not_compared = Vec::new();
    let shown_inputs = ours(inputs, ".");
    for batch in expressions.chunks(50) {
        for (jq, theirs) in batch.iter().zip(theirs(program, inputs, batch)) {
            let ours = on_large_stack(|| ours(inputs, jq)).unwrap();
            if theirs.is_none() || ours.contains(&None) {
                not_compared.push(jq.clone());
            }
            let mut outcomes = ours.iter().zip(theirs.iter().flatten()).zip(&shown_inputs);
            differences.extend(outcomes.find_map(|((ours, theirs), input)| {
                let (ours, input) = (
                    ours.as_ref().filter(|ours| *ours != theirs)?,
                    input.as_ref()?,
                );
                Some(format!("{jq}  on {input}\n  ours {ours}\n  jq's {theirs}"))
            }));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    not_compared
}

/// Calls of a builtin, with each combination of arguments. With more arguments, fewer of each.
fn calls(name: &str, arity: usize) -> Vec<String> {
    let arguments = &ARGUMENTS[..[0, ARGUMENTS.len(), 9, 5][arity]];
    let mut lists = vec![Vec::new()];
    for _ in 0..arity {
        let longer = |list: &Vec<_>| {
            Vec::from_iter(arguments.iter().map(|next| [list, &[*next][..]].concat()))
        };
        lists = lists.iter().flat_map(longer).collect();
    }
    // `todate` keeps fractions of a second, which jq's drops.
    let filter = match name.starts_with("todate") {
        true => "select(type != \"number\" or . == floor) | ",
        false => "",
    };
    let call = |list: Vec<&str>| match arity {
        0 => format!("{filter}{name}"),
        _ if name == "repeat" && ["empty", ".[]?"].contains(&list[0]) => "repeat(.)".to_owned(),
        _ => format!("{name}({})", list.join("; ")),
    };
    lists.into_iter().map(call).collect()
}

#[test]
fn every_builtin_does_what_it_does_in_jq() {
    let mut builtins = Vec::from_iter(BUILTINS.keys().copied());
    builtins.retain(|(name, _)| !name.starts_with('_') && !NOT_WITH_ANY_ARGUMENT.contains(name));
    builtins.sort_unstable();
    for (program, is_newer) in [(JQ, false), (NEWER_JQ, true)] {
        let builtins = builtins
            .iter()
            .filter(|builtin| ONLY_IN_NEWER_JQ.contains(builtin) == is_newer);
        let mut builtins = Vec::from_iter(builtins.map(|&(name, arity)| calls(name, arity)));
        if is_newer {
            // Its errors quote values in another way.
            for call in builtins.iter_mut().flatten() {
                *call = format!("try {call} catch \"error\"");
            }
        }
        let not_compared = compare(program, INPUTS, &builtins.concat());
        for calls in builtins {
            let is_compared = calls.iter().any(|call| !not_compared.contains(call));
            let is_in_cases = || CASES.contains(calls[0].split('(').next().unwrap());
            assert!(
                is_compared || is_in_cases(),
                "{} was never compared",
                calls[0]
            );
        }
    }
}

const CASES: &str = include_str!("cases.jq");

#[test]
fn the_written_cases_do_what_they_do_in_jq() {
    let (cases, for_newer) = CASES.split_once("# As in jq 1.8").unwrap();
    for (program, cases) in [(JQ, cases), (NEWER_JQ, for_newer)] {
        let lines = cases
            .lines()
            .skip(1)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let cases = Vec::from_iter(lines.map(String::from));
        assert_eq!(compare(program, "null", &cases), [""; 0]);
    }
}

/// `HANDOFF_JQ_SEED` tries other expressions.
#[test]
fn random_expressions_do_what_they_do_in_jq() {
    let seed = std::env::var("HANDOFF_JQ_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let expressions = Vec::from_iter((0..3000).map(|_| expression(&mut random, 3)));
    let inputs = r#"null, 2, "ab", [1, [2, 3], null, 4], {a: {b: 1}, b: [0, {a: "b"}], c: false}"#;
    let not_compared = compare(JQ, inputs, &expressions).len();
    assert!(not_compared < expressions.len() / 10, "{not_compared}");
}

/// The file is beside `$HANDOFF_SAMPLES`.
#[test]
fn recorded_results_of_jq_are_ours() {
    let Some(samples) = std::env::var_os("HANDOFF_SAMPLES") else {
        return;
    };
    let recorded = std::fs::read_to_string(Path::new(&samples).join("../jq-cases.jsonl")).unwrap();
    for line in recorded.lines() {
        let case: Json = serde_json::from_str(line).unwrap();
        let jq = format!("[{}]", case["expression"].as_str().unwrap());
        let outputs = super::run(&jq, &case["input"].to_string()).ok();
        assert_eq!(outputs, case.get("outputs").map(Json::to_string), "{line}");
    }
}
