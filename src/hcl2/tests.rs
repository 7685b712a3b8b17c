use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn outline(text: &str) -> Value {
    expression(text).unwrap_or_else(|error| panic!("{text}: {error:?}")).outline
}

fn names(text: &str) -> Vec<&str> {
    expression(text).unwrap().names.into_iter().map(|name| &text[name]).collect()
}

#[test]
fn what_is_written_out_is_its_own_outline() {
    for (text, value) in [
        ("[1, -2, 1.5, 1.0, 1e3, (true), null,]", json!([1, -2, 1.5, 1, 1000, true, null])),
        (r#""a\n\"\u00e9\U0001F642 $${b} %%{c} $5""#, json!("a\n\"é🙂 ${b} %{c} $5")),
        ("{ a = 1, \"b\" : 2 # c\n 3 = {}\n a = 4 /* } */ }", json!({"a": 4, "b": 2, "3": {}})),
        ("<<E\n a\\n\"\r\n E2\n  E", json!(" a\\n\"\r\n E2\n")),
        ("[<<-E\n    a\n\n  b\n  E\n]", json!(["  a\n\nb\n"])),
    ] {
        assert_eq!(outline(text), value, "{text}");
    }
}

#[test]
fn what_must_be_computed_shows_its_source_and_its_strings() {
    let value = outline(r#"{ size = 2 * 60, password = true ? "a\tb" : "c${"d"}" }"#);
    assert_eq!(first_line(&value["size"]), Some("2 * 60"));
    let lines = Vec::from_iter(value["password"].as_str().unwrap().lines().skip(2));
    assert_eq!(lines, ["a\tb", "c", "d"]);
    for (one, other) in [("1 + 1", r#""1 + 1""#), ("0.1", "0.10000000000000000001")] {
        assert_ne!(outline(one), outline(other));
    }
}

#[test]
fn only_names_that_nothing_binds_are_listed() {
    for (text, free) in [
        ("sort([for k, s in services : s.a[k] if s.b == var.b])", &["services", "var"][..]),
        ("{ for s in s : s.name => s.id... }", &["s"]),
        ("{ a = b, (c) = d.0.e[*].f.*.g }", &["b", "c", "d"]),
        (
            "<<E\n%{ for a in b ~}\n${a}%{ if c }${d}%{ else }-%{ endif }%{ endfor }${a}\nE",
            &["b", "c", "d", "a"],
        ),
        ("provider::aws::arn_parse(a, b...)\n? -c\n: !d", &["a", "b", "c", "d"]),
    ] {
        assert_eq!(names(text), free, "{text}");
    }
}

#[test]
fn an_expression_cannot_end_early_or_leave_anything_open() {
    let deep = ["[", "(", "{a=", "\"${", "a?"].map(|unit| unit.repeat(20_000));
    let bad =
        ["", "1)", "a\n}\nb {", "\"a", "\"\\q\"", "<<E\na", "1 /* a", "\"%{ if a }\"", "[1 2]"];
    for text in deep.iter().map(String::as_str).chain(bad) {
        assert!(expression(text).is_err(), "{text}");
    }
}

#[test]
fn a_body_has_the_shape_of_terraforms_json() {
    let text = "\u{feff}a = 1 // b\r\nmodule \"m\" { source = \"../m\" }\r\nmodule n {\r\n}\r\n";
    let expected = json!({ "a": 1, "module": [{ "m": { "source": "../m" } }, { "n": {} }] });
    assert_eq!(json!(body(text).unwrap().to_json()), expected);
    for (bad, offset) in [("a = 1\na = 2", 6), ("a = 1 b = 2", 6), ("a = 1 +\n2", 7), ("a {", 3)] {
        assert_eq!(body(bad).unwrap_err().offset, offset, "{bad}");
    }
}

#[test]
fn json_keeps_its_digits_and_its_text() {
    let json = "{\"for\" :\n [18446744073709551617, \"${a} \\/\\ud83d\\ude42\"]}";
    assert_eq!(from_json(json), r#"{"for":[18446744073709551617,"\u0024{a} /🙂"]}"#);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_survives_quoting(text in "[$%{}\"\\\\\n\u{0}é a]{0,12}") {
        prop_assert_eq!(outline(&quoted(&text)), text);
    }

    /// `hcl-rs` is the second opinion. It takes no repeated key, so it is asked in one direction.
    #[test]
    fn what_another_parser_takes_is_taken(
        tokens in prop::collection::vec(prop::sample::select(Vec::from_iter(
            "a¦1¦\"é\"¦[¦]¦[a]¦{}¦{a=1}¦(¦)¦,¦.a¦+¦-¦?¦:¦\"${¦}\"¦<<E\n¦\nE\n¦ ".split('¦'),
        )), 1..6),
    ) {
        let text = format!("a = {}\n", tokens.concat());
        prop_assert!(body(&text).is_ok() || hcl::parse(&text).is_err(), "{text}");
    }
}
