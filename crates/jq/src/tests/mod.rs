mod against_jq;
mod random;

use std::path::Path;

use handoff_core::config::{Expression, Place};
use handoff_core::failure::{Class, Failure};
use serde_json::json;

use crate::compile::Script;
use crate::{Program, Template};

/// `arguments` is the input, then `$a` and `$b` where it matters.
fn run(jq: &str, arguments: &str) -> Result<String, Failure> {
    let filter = Script {
        text: jq.to_owned(),
        variables: vec!["$a".into(), "$b".into()],
        unknown: None,
    }
    .filter()
    .unwrap();
    let arguments = if jq.contains("$a") {
        arguments.to_owned()
    } else {
        format!("{arguments} null null")
    };
    crate::evaluate::evaluate(&filter, arguments.as_bytes())
        .map(|json| String::from_utf8(json).unwrap())
}

fn complaint(jq: &str) -> String {
    Program::compile_text(jq, &Place::file(Path::new("map.jq")), &["lookup"])
        .unwrap_err()
        .to_string()
}

#[test]
fn a_missing_field_is_null() {
    for jq in [
        ".a.b.c",
        ".a[0]",
        ".a[:5]",
        ".a[1:].b",
        ".a | ltrimstr(\"x\")",
        "empty",
        "select(.a)",
    ] {
        assert_eq!(run(jq, "{}").unwrap(), "null", "{jq}");
    }
}

#[test]
fn variables_follow_the_input() {
    assert_eq!(run("[., $a, $b]", "1 2 3").unwrap(), "[1,2,3]");
}

#[test]
fn numbers_and_text_pass_through_exactly() {
    let json = r#"{"z":123456789012345678901234567890,"b":0.10000000000000000000001,"c":100.0,"d":"\"\n\u0000😀"}"#;
    assert_eq!(run("with_entries(.)", json).unwrap(), json);
}

#[test]
fn unlike_jq_integers_stay_exact_and_times_keep_their_fractions() {
    for (jq, input, result) in [
        (
            "[. + 1, . * 10 - 3, . % 1000, -., (-. | abs | floor), . + 1 > .]",
            "9007199254740993",
            "[9007199254740994,90071992547409927,993,-9007199254740993,9007199254740993,true]",
        ),
        (
            r#""\(. * .)""#,
            "123456789012",
            r#""15241578753153483936144""#,
        ),
        (
            "[fromdate, (fromdate | todate), (fromdate | floor | todate)]",
            r#""2026-03-01T10:30:00.250+0100""#,
            r#"[1772357400.25,"2026-03-01T09:30:00.25Z","2026-03-01T09:30:00Z"]"#,
        ),
        ("todate", "-1.25", r#""1969-12-31T23:59:58.75Z""#),
        (
            r#"strptime("%FT%T%.fZ") | strftime("%S%.3f %S.%f")"#,
            r#""2026-03-01T09:30:07.120Z""#,
            r#""07.120 07.12""#,
        ),
    ] {
        assert_eq!(run(jq, input).unwrap(), result, "{jq}");
    }
}

#[test]
fn what_jq_would_do_and_we_do_not_cannot_be_caught() {
    for (jq, cause) in [
        (r#"strftime("%Ey")"#, "not supported"),
        (r#""1" | strptime("%j")"#, "not supported"),
        ("1772357400000 | todate", "milliseconds"),
        (". as $x | del($x)", "where a path"),
        (r#""/w==" | @base64d"#, "not UTF-8"),
    ] {
        let failure = run(&format!("({jq})? // null"), "0").unwrap_err();
        assert!(failure.error.contains(cause), "{jq}: {failure:?}");
    }
}

#[test]
fn an_expression_that_is_nested_too_deeply_is_refused() {
    for (before, after) in [
        ("(", ")"),
        ("[", "]"),
        ("{a: ", "}"),
        ("\"\\(", ")\""),
        ("-", ""),
        ("try ", ""),
        ("if . then ", " end"),
        ("def f: ", "; f"),
        ("reduce ", " as $x (0; 1)"),
        (". as $x | ", ""),
        ("", " + 1"),
        ("", "[0]"),
        ("", "?"),
        ("(", &format!("{})", " + 1".repeat(3))),
    ] {
        let nested = |depth| format!("{}.{}", before.repeat(depth), after.repeat(depth));
        assert!(
            complaint(&nested(100_000)).contains("nested more than 1000"),
            "{before}{after}"
        );
        assert!(crate::fields_named(&nested(100_000)).is_empty());
        Program::compile_text(&nested(200), &Place::file(Path::new("map.jq")), &[]).unwrap();
    }
    assert!(complaint(&format!(". as {}", "[".repeat(100_000))).contains("nested more than"));
    let long = format!("[{}0] | length", "1, ".repeat(100_000));
    assert_eq!(run(&long, "0").unwrap(), "100001");
}

#[test]
fn values_reach_the_excerpt_and_never_the_error() {
    for (jq, kind) in [
        (". as $key | 1 | .[$key]", "indexed"),
        (". + 1", "calculated"),
        (".[]", "wrong type"),
        ("error", "raised"),
    ] {
        let failure = run(jq, r#""078-05-1120""#).unwrap_err();
        assert_eq!(failure.class, Class::Permanent);
        assert!(
            failure.error.contains(kind) && !failure.error.contains("078"),
            "{failure:?}"
        );
        assert!(failure.excerpt.unwrap().contains("078-05"));
    }
}

#[test]
fn a_result_is_one_json_value_within_limits() {
    assert!(run("reduce range(100) as $_ (0; [.])", "0").is_ok());
    for (jq, cause) in [
        ("repeat(1)", "wrap it in [ ]"),
        ("reduce range(101) as $_ (0; [.])", "nested more than 100"),
        (
            r#"reduce range(40) as $_ ("x" * 100000; [., .])"#,
            "more than 8 MiB",
        ),
        ("{(1): 2}", "wrong type"),
        ("1 / .", "divided by zero"),
    ] {
        assert!(run(jq, "0").unwrap_err().error.contains(cause), "{jq}");
    }
}

#[test]
fn nothing_outside_the_expression_is_in_reach() {
    for jq in [
        "halt",
        "halt(1)",
        "halt_error",
        "env",
        "$ENV",
        "input",
        "inputs",
        "debug",
        "debug(1)",
        "stderr",
    ] {
        assert!(complaint(jq).contains("there is no"), "{jq}");
    }
    for jq in [
        r#"include "a"; ."#,
        r#"import "a" as a; ."#,
        r#"import "a" as $a; $a"#,
    ] {
        assert!(complaint(jq).contains("not available"), "{jq}");
    }
}

#[test]
fn mistakes_say_what_and_where() {
    let expected = "map.jq: line 2, column 7 of the jq expression: there is no variable $lokup; here there are $lookup";
    assert_eq!(complaint("{\n  id: $lokup}"), expected);
    assert!(
        complaint("{a: 1")
            .contains("column 6 of the jq expression: expected closing brace, found the end")
    );
    assert!(complaint("if . else 1 end").contains("expected then, found `else`"));
    assert!(complaint("").contains("found the end"));
    assert!(complaint(".a\u{a0}| .b").contains("U+00A0"));
}

#[test]
fn an_expression_is_inline_or_in_a_file_as_editors_save_it() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("map.jq");
    std::fs::write(&file, "\u{feff}# note\r{a: \"${HOME}\"}\r\n").unwrap();
    let read = |yaml: &str| serde_saphyr::from_str::<Expression>(yaml);
    let in_file = read(&format!("file: {}", file.display())).unwrap();
    assert_eq!(
        *in_file.text(std::fs::read_to_string).unwrap(),
        "# note\n{a: \"${HOME}\"}\n"
    );
    for expression in [in_file, read("true").unwrap(), read(".a != 1").unwrap()] {
        Program::compile(&expression, &[]).unwrap();
    }
    assert!(
        read("{id: .recordId}")
            .unwrap_err()
            .to_string()
            .contains("needs quotes")
    );
}

fn template(text: &str) -> Result<Template, String> {
    let setting = serde_saphyr::from_str(&json!(text).to_string()).unwrap();
    let escape = |_: &str, value: &str| {
        if value.is_empty() {
            Err("is empty")
        } else {
            Ok(value.replace('.', "_"))
        }
    };
    Template::compile(&setting, &[], escape).map_err(|error| error.to_string())
}

#[test]
fn a_template_escapes_values_and_leaves_its_own_text_alone() {
    let subject = template(r#"${CARGO_PKG_NAME}.{{ {a: {b: "}}${X}"}}.a.b }}.{{.n}}"#).unwrap();
    assert_eq!(
        subject.fill(vec![json!("a.b"), json!(7)]).unwrap(),
        "cdc-handoff-jq.a_b.7"
    );
    for (value, cause) in [
        (json!(null), "is null"),
        (json!([1]), "is a list"),
        (json!(""), "is empty"),
    ] {
        let error = subject.fill(vec![json!(true), value]).unwrap_err().error;
        assert!(
            error.starts_with("{{ .n }}") && error.contains(cause),
            "{error}"
        );
    }
    assert!(template("a{{ .b }").err().unwrap().contains("no }}"));
}
