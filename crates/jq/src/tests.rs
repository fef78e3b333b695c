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
fn results_are_those_of_jq() {
    for (jq, input, result) in [
        ("[., $a, $b]", "1 2 3", "[1,2,3]"),
        (
            r#"[.[:2], .[1:], .[1:-1], "\(.[(.[:1] | length):2])", [{a: 1}]]"#,
            r#""é😀c""#,
            r#"["é😀","😀c","😀","😀",[{"a":1}]]"#,
        ),
        (".[1:] = [9]", "[1,2,3]", "[1,9]"),
        (
            r#"[join("-"), ([] | join("-"))]"#,
            r#"["a",null,1]"#,
            r#"["a--1",""]"#,
        ),
        (
            r#"[ltrimstr("a"), rtrimstr("c"), IN("x", "abc"), IN("x")]"#,
            r#""abc""#,
            r#"["bc","ab",true,false]"#,
        ),
        (
            "[INDEX(.name), from_entries]",
            r#"[{"name":"n","value":false}]"#,
            r#"[{"n":{"name":"n","value":false}},{"n":false}]"#,
        ),
        ("@csv", r#"["a\"b",null,1]"#, r#""\"a\"\"b\",,1""#),
        (
            "[4 / 2, 1 / 4, nan, 01.5, infinite > 1]",
            "0",
            "[2,0.25,null,1.5,true]",
        ),
    ] {
        assert_eq!(run(jq, input).unwrap(), result, "{jq}");
    }
}

#[test]
fn numbers_and_text_pass_through_exactly() {
    let json = r#"{"z":123456789012345678901234567890,"b":0.10000000000000000000001,"c":100.0,"d":"\"\n\u0000😀"}"#;
    assert_eq!(run("with_entries(.)", json).unwrap(), json);
}

#[test]
fn values_reach_the_excerpt_and_never_the_error() {
    for (jq, kind) in [
        (".a", "indexed"),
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
        assert!(failure.excerpt.unwrap().contains("078-05-1120"));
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
        ("{(1): 2}", "not a string"),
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
}

#[test]
fn an_expression_is_inline_or_in_a_file_as_editors_save_it() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("map.jq");
    std::fs::write(&file, "\u{feff}# note\r\n{a: \"${HOME}\"}\r\n").unwrap();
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
