//! What the parsers accept, and how they refuse the rest.

use serde_json::json;

use super::*;

fn hcl(text: &str) -> serde_json::Value {
    parse(Format::Hcl, "a.hcl", text).unwrap().to_json()
}

fn refusal(format: Format, text: &str) -> String {
    parse(format, "a", text).unwrap_err().to_string()
}

#[test]
fn blocks_labels_and_objects_are_one_thing() {
    for text in [r#"a "b" { c = 1 }"#, "a { b { c = 1 } }", r#""a" = { b = { "c" = 1, }, }"#] {
        assert_eq!(hcl(text), json!({"a": {"b": {"c": 1}}}), "{text}");
    }
}

#[test]
fn line_breaks_commas_and_comments_only_separate() {
    let text = "a = 1 b = 2, /* x */ c\n=\n[3, # y\n [true],] // z\na = 4 d {} d {}";
    assert_eq!(hcl(text), json!({"a": 4, "b": 2, "c": [3, [true]], "d": [{}, {}]}));
}

#[test]
fn numbers_are_read_as_go_reads_them() {
    assert_eq!(hcl("a = [0x1F, 0755, -7, 0, 1.5, 1e2]")["a"], json!([31, 493, -7, 0, 1.5, 100.0]));
    for bad in ["08", "5s", "1.2.3", "0x", "-", "1e999", "9223372036854775808"] {
        assert!(refusal(Format::Hcl, &format!("a = {bad}")).contains("not a number"), "{bad}");
    }
}

#[test]
fn interpolations_are_plain_text() {
    for text in [r#"${f("a\n", {})}"#, "$${x}", "%{ if }", "$"] {
        assert_eq!(hcl(&format!("a = \"{text}\""))["a"], text);
    }
    assert_eq!(hcl(r#"a = "\"\t\101\xC3\xA9\u00e9\\""#)["a"], "\"\tAéé\\");
}

#[test]
fn a_heredoc_loses_the_indentation_of_its_closing_line() {
    assert_eq!(hcl("a = <<E\n  x\\n\n  E\n")["a"], "  x\\n\n");
    assert_eq!(hcl("a = <<-E\n    x\n  y\n  E")["a"], "  x\ny\n");
    assert_eq!(hcl("a = <<-E\n    x\n y\n  E")["a"], "    x\n y\n");
}

#[test]
fn json_reads_as_serde_reads_it() {
    let value = json!({"a": [null, true, -1.5, "\"é\n${"], "b": {}, "c": []});
    assert_eq!(parse(Format::Json, "a", &format!("{value:#}")).unwrap().to_json(), value);
    for bad in ["", "[1,]", "{a: 1}", "[1 2]", "{} x", "[01]", r#"["\q"]"#] {
        assert!(parse(Format::Json, "a", bad).is_err(), "{bad}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    for (format, unit) in [(Format::Json, "["), (Format::Hcl, "a {"), (Format::Hcl, "a ")] {
        assert!(refusal(format, &unit.repeat(10_000)).contains("more than 64 levels"), "{unit}");
    }
}

#[test]
fn an_error_shows_its_place() {
    insta::assert_snapshot!(refusal(Format::Hcl, "port = 1\nlog_level = INFO\n"), @"
    error: expected a value
     --> a:2:13
      |
    2 | log_level = INFO
      |             ^^^^
      |
      = help: put text in double quotes; there are no variables, functions or `null`
    ");
}

#[test]
fn an_error_shows_no_secret() {
    for text in [
        "token = hunter2",
        "token = \"hunter2",
        "token \"hunter2\"",
        "token: hunter2",
        "token = 'hunter2'",
        "token = \"a\"hunter2\"",
        "tokn = \"hunter2\" port = x",
        "port = x token = \"hunter2\"",
        "a { # hunter2",
        "terraform_provider \"p\" {\n pin = \"hunter2\\q\"\n}",
    ] {
        let shown = refusal(Format::Hcl, text);
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
