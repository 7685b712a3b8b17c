//! Seeded fuzzers for every language in a configuration. No input may panic, each error must render,
//! and what is accepted must agree with a printer or with another implementation.
//!
//! To search further: `PROPTEST_CASES=100000 PROPTEST_RNG_SEED=2 cargo test --lib fuzz`.

use std::sync::LazyLock;
use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use regex::Regex;
use serde_json::{Value, json};

use super::*;
use crate::config::decode::FromNode;
use crate::config::syntax::Format;
use crate::config::template::{Expr, Function, Part, PureFunction};
use crate::task::Schedule;
use crate::version::VersionRule;

const SAMPLES: [&str; 3] = [
    include_str!("../../../examples/quickstart/tfsync.hcl"),
    include_str!("../../../examples/machines/tfsync.hcl"),
    r#"log_level = "info" port = 8558 max_parallel_tasks = 2
    consul { address = "localhost:8500" token = "t" transport { max_idle_conns = 5 } }
    vault { address = "http://localhost:8200" }
    driver "terraform" { backend "local" {} required_providers { p = { source = "a/p" } } }
    terraform_provider "p" { alias = "a" pin = "{{ env `A` }}" task_env { B = "b" } }
    service { name = "db" filter = "a == b" }
    task { name = "a" module = "m" services = ["db"] providers = ["p.a"] timeout = "1m"
      condition "schedule" { cron = "*/5 * * * *" } variables { v = "[1 + 1]" }
      retry { min = "1s" max = "1h" } guard { max_shrink_percent = 50 approval = "always" }
      drift { interval = "1h" } hook "on_hold" { url = "http://localhost" } }
    task { name = "b" module = "m" depends_on = ["a"] buffer_period { min = "1s" }
      condition "catalog-services" { regexp = "^a" node_meta { k = "v" } }
      module_input "consul-kv" { path = "k" recurse = true } module_input "outputs" {} }"#,
];
const ODD_VALUES: &str = r#""" "é" "/" "\x00" "\\\\" "[::" "a.b.c" "2562047h" "{{" "http://"
    0 -1 1.5 1e300 9223372036854775807 true [] {} [[]] [{}]"#;

/// Up to `most` pieces in any order. `¦` separates them.
fn soup(pieces: &'static str, most: usize) -> impl Strategy<Value = String> {
    vec(select(Vec::from_iter(pieces.split('¦'))), 0..=most).prop_map(|pieces| pieces.concat())
}

/// A sample with a few tokens replaced, mostly by their like, so that the result tends to parse.
fn mutant() -> impl Strategy<Value = String> {
    static TOKENS: LazyLock<[Vec<&str>; 3]> = LazyLock::new(|| {
        let token = Regex::new(r#"#.*|"(?:[^"\\]|\\.)*"|[\w.-]+|\S"#).unwrap();
        let tokens = |text| token.find_iter(text).map(|found| found.as_str());
        SAMPLES.map(|text| tokens(text).filter(|it| !it.starts_with('#')).collect())
    });
    let changes = vec((any::<Index>(), any::<Index>(), 0..20), 1..5);
    (0..SAMPLES.len(), changes).prop_map(|(sample, changes)| {
        let mut tokens = TOKENS[sample].clone();
        let is_key = |token: &&str| token.starts_with(char::is_alphabetic);
        let is_value = |token: &&str| token.starts_with(|c: char| c == '"' || c.is_numeric());
        for (place, choice, dice) in changes {
            let at = place.index(tokens.len());
            let all = TOKENS.iter().flatten().copied();
            let choices: Vec<&str> = match dice {
                0 => all.chain([""; 100]).collect(),
                _ if is_key(&tokens[at]) => all.filter(is_key).collect(),
                _ if !is_value(&tokens[at]) => continue,
                1..8 => all.filter(is_value).collect(),
                _ => ODD_VALUES.split_whitespace().collect(),
            };
            tokens[at] = *choice.get(&choices);
        }
        tokens.join(" ")
    })
}

fn value() -> impl Strategy<Value = Value> {
    let text = || vec(any::<char>(), 0..5).prop_map(String::from_iter);
    let scalar = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i16>().prop_map(|n| json!(f64::from(n) / 8.0)),
        text().prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 20, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// With `gap` between any two tokens.
fn to_hcl(value: &Value, gap: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '$' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    match value {
        Value::String(text) => format!("\"{}\"", String::from_iter(text.chars().map(escape))),
        Value::Array(items) => {
            let items = items.iter().map(|item| format!("{}{gap},{gap}", to_hcl(item, gap)));
            format!("[{gap}{}]", String::from_iter(items))
        }
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| {
                let sign = if value.is_object() { "" } else { "=" };
                format!("{}{gap}{sign}{gap}{} {gap}", to_hcl(&json!(key), gap), to_hcl(value, gap))
            });
            format!("{{{gap}{}}}", String::from_iter(entries))
        }
        scalar => scalar.to_string(),
    }
}

/// An HCL 2 expression that parses.
fn expression() -> impl Strategy<Value = String> {
    const LEAVES: &str = r#"0 1 -1 0.5 1e308 9223372036854775807 -9223372036854775808
        18446744073709551615 true null "é" "1" [] [0,1] {a=0} v"#;
    const FORMS: &str = "(A + B)¦(A - B)¦(A * B)¦(A / B)¦(A % B)¦-(A)¦!(A)¦(A < B)¦(A == B)¦[A, B]¦\
        {(A) = B}¦(A)[B]¦(A)[*]¦(A).a¦(true ? A : B)¦[for v in A : B]¦{for k, v in A : k => B}¦\
        \"é${A}${B}\"¦\"%{ for v in A }${B}%{ endfor }\"¦(<<-E\n  é ${A}\n\u{a0}${B}\n  E\n)";
    let leaf = select(Vec::from_iter(LEAVES.split_whitespace())).prop_map(str::to_owned);
    leaf.prop_recursive(4, 16, 2, |inner| {
        (select(Vec::from_iter(FORMS.split('¦'))), inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

/// A template's operand as text, and what it means.
fn operand() -> impl Strategy<Value = (String, Expr)> {
    let leaf = (soup("a¦é¦}}¦{{¦\"¦\\¦ ¦\n¦|¦)¦/*", 4), any::<bool>()).prop_map(|(text, raw)| {
        let written = if raw { format!("`{text}`") } else { json!(text).to_string() };
        (written, Expr::Literal(text.into()))
    });
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, any::<bool>()).prop_map(|((a, first), (b, last), piped)| {
            let written = match piped {
                true => format!("({b} | envOrDefault {a})"),
                false => format!("(envOrDefault {a} {b})"),
            };
            let call = Expr::Call(Function::EnvOrDefault, vec![first, last]);
            (written, Expr::Call(Function::Pure(PureFunction::Index), vec![call]))
        })
    })
}

fn duration(text: &str) -> Option<Duration> {
    let node = syntax::parse(Format::Json, "a", &json!(text).to_string()).unwrap();
    Duration::from_node(&node, &Report::default()).ok()
}

/// Decodes `text` as a whole configuration, and renders all that is said about it.
fn decode_and_render(format: Format, text: &str) {
    let host = Host { dir: "/nonexistent".into(), env: Default::default(), cores: 1 };
    let report = Report::default();
    let tree = report.ok(syntax::parse(format, "a", text));
    let config = tree.map(|tree| root::decode(&[tree], &host, &report));
    let shown = match report.finish(config) {
        Ok((_, warnings)) => String::from_iter(warnings.iter().map(|it| format!("{it}\n"))),
        Err(errors) => Some(errors.to_string()).filter(|it| it.contains("error:")).unwrap(),
    };
    for place in shown.lines().filter_map(|line| line.trim_start().strip_prefix("--> a:")) {
        let (line, column) = place.split_once(':').unwrap();
        let line = text.split('\n').nth(line.parse::<usize>().unwrap() - 1).unwrap();
        assert!(column.parse::<usize>().unwrap() <= line.chars().count() + 1, "{shown}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_read_or_refused_at_a_place_in_it(
        text in soup(
            "a = ¦\"a\":¦task ¦<<E\n¦<<-E\n¦E\n¦${¦/*¦*/¦\\u¦\\x¦\\¦0x¦[¦]¦{¦}¦\"¦'¦,¦=¦#¦ ¦\t¦\r¦\n¦\
             é¦🙂¦\u{301}¦\u{a0}¦\u{202e}¦\x1b¦0¦7¦.¦-¦e¦true",
            16,
        ),
    ) {
        decode_and_render(Format::Hcl, &text);
        decode_and_render(Format::Json, &text);
    }

    #[test]
    fn a_damaged_configuration_is_decoded_or_refused(text in mutant()) {
        decode_and_render(Format::Hcl, &text);
    }

    #[test]
    fn a_value_survives_hcl_and_json(value in value(), gap in soup(" ¦\t¦\n¦# }\n¦/* \" */", 2)) {
        let hcl = syntax::parse(Format::Hcl, "a", &format!("a = {}", to_hcl(&value, &gap)));
        prop_assert_eq!(&hcl.unwrap().to_json()["a"], &value);
        let json = syntax::parse(Format::Json, "a", &format!("{value:#}"));
        prop_assert_eq!(json.unwrap().to_json(), value);
    }

    #[test]
    fn json_is_what_serde_takes_it_for(
        text in soup("[¦[¦]¦]¦{\"a\":¦}¦,¦:¦\"¦\"a\"¦\\¦\\ud83d¦0¦1¦-¦+¦.¦e¦null¦ ¦\t", 7),
    ) {
        let ours = syntax::parse(Format::Json, "a", &text).ok().map(|tree| tree.to_json());
        prop_assert_eq!(ours, serde_json::from_str::<Value>(&text).ok());
    }

    #[test]
    fn any_expression_has_a_value_or_an_error(expression in expression()) {
        let body = format!("variables {{ a = {} }}", to_hcl(&json!(expression), ""));
        decode_and_render(Format::Hcl, &task(&body));
    }

    #[test]
    fn a_duration_is_what_jiff_takes_it_for(
        text in "([0-9]{1,7}h)?([0-9]{1,4}m)?[0-9]{1,9}(\\.[0-9]{1,3})?(s|ms|us)",
        noise in soup("0¦9¦99999999999¦.¦+¦-¦h¦m¦s¦µ¦n¦e¦ ", 8),
    ) {
        let nanos = text.parse::<jiff::SignedDuration>().unwrap().as_nanos();
        let expected = Some(nanos as u128).filter(|_| nanos <= i128::from(i64::MAX));
        prop_assert_eq!(duration(&text).map(|it| it.as_nanos()), expected);
        prop_assert!(duration(&noise).is_none_or(|it| it.as_nanos() <= i64::MAX as u128));
    }

    #[test]
    fn a_constraint_allows_what_cargo_allows_in_its_own_words(
        clauses in vec(("=|>|>=|<|<=|~>", "[0-2]\\.[0-2]\\.[0-2](-rc[12])?"), 1..4),
        version in "[0-2]\\.[0-2]\\.[0-2](-rc[12])?",
        noise in soup("~>¦>¦=¦!¦,¦ ¦v¦0¦1¦99999999999999999999¦.¦-¦+¦é", 8),
    ) {
        let text = Vec::from_iter(clauses.iter().map(|(sign, it)| format!("{sign} {it}"))).join(",");
        let cargo: semver::VersionReq = text.replace("~>", "~").parse().unwrap();
        let version: semver::Version = version.parse().unwrap();
        prop_assert_eq!(text.parse::<VersionRule>().unwrap().allows(&version), cargo.matches(&version));
        if let Ok(rule) = noise.parse::<VersionRule>() {
            let again: VersionRule = rule.to_string().parse().unwrap();
            prop_assert_eq!(rule.allows(&version), again.allows(&version));
        }
    }

    #[test]
    fn a_schedule_never_comes_due_in_the_past(
        fields in vec("\\*|\\*|\\*|[1-6]|2030|(\\*|[0-7]|31|255|L|MON)([-/,#][0-7]|/255|L|W|é){0,2}", 5..8),
    ) {
        let now: jiff::ZonedDateTime = "2026-02-28T23:59:59+00:00[UTC]".parse().unwrap();
        let next = fields.join(" ").parse::<Schedule>().ok().and_then(|it| it.next_after(&now));
        prop_assert!(next.is_none_or(|next| next > now));
    }

    #[test]
    fn a_template_means_what_was_written(
        (written, meant) in operand(),
        text in soup("a¦}}¦ ¦\n¦\u{a0}¦\x0c", 3),
        noise in soup(
            "{{ ¦{{- ¦ }}¦ -}}¦with ¦if ¦range ¦else ¦,¦ = ¦end¦env ¦index ¦\"a\" ¦`¦\"¦\\¦$a¦ := ¦.¦.é¦(¦)¦|¦/*¦*/¦1 ",
            12,
        ),
    ) {
        let parts = Template::parse(&format!("{text}{{{{- {written} -}}}}{text}")).unwrap().parts;
        let [Part::Text(before), Part::Print(expr), Part::Text(after)] = &parts[..] else {
            panic!("{parts:?}")
        };
        prop_assert_eq!(expr, &meant);
        prop_assert_eq!(before.as_str(), text.trim_end_matches([' ', '\n']));
        prop_assert_eq!(after.as_str(), text.trim_start_matches([' ', '\n']));
        prop_assert!(Template::parse(&noise).err().is_none_or(|why| !why.is_empty()));
    }
}
