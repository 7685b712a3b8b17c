//! Tasks: their inputs, buffer periods, providers and module arguments.

use serde_json::json;

use super::*;
use crate::task::{Role, Selector, Subject, Task, Variable};

fn decoded(top: &str, body: &str) -> Task {
    loaded(&format!("{top}\n{}", task(body))).config.tasks.remove(0)
}

fn with_variable_file(text: &str, body: &str) -> Result<Task, ConfigError> {
    let config = task(&format!("variable_files = \"v\" {body}"));
    Ok(load_files(&[("conf/a.hcl", &config), ("v", text)], &[])?.config.tasks.remove(0))
}

#[test]
fn a_buffer_period_takes_its_defaults_as_in_cts() {
    for (top, own, expected) in [
        ("", "", Some((5, 20))),
        (r#"min = "10s""#, "", Some((10, 20))),
        (r#"min = "1m""#, "", Some((60, 60))),
        ("enabled = false", "", None),
        ("", r#"enabled = false min = "1s""#, None),
        (r#"min = "10s""#, "enabled = true", Some((10, 40))),
        (r#"enabled = false min = "10s""#, r#"max = "7s""#, Some((5, 7))),
    ] {
        let task =
            decoded(&format!("buffer_period {{ {top} }}"), &format!("buffer_period {{ {own} }}"));
        let seconds = task.buffer.map(|period| (period.min.as_secs(), period.max.as_secs()));
        assert_eq!(seconds, expected, "{top} / {own}");
    }
    assert_eq!(decoded("", r#"condition "schedule" { cron = "@daily" }"#).buffer, None);
}

#[test]
fn services_trigger_a_task_that_has_no_condition() {
    let roles = |body: &str| -> Vec<_> {
        decoded("", body).inputs.iter().map(|input| (input.variable, input.role)).collect()
    };
    let kv = r#"condition "consul-kv" { path = "/k" source_includes_var = false }"#;
    for services in [r#"services = ["a"]"#, r#"module_input "services" { regexp = "" }"#] {
        assert_eq!(roles(services), [(Variable::Services, Role::Condition)]);
        assert_eq!(
            roles(&format!("{services} {kv}")),
            [(Variable::ConsulKv, Role::TriggerOnly), (Variable::Services, Role::ModuleInput)]
        );
    }
}

#[test]
fn each_service_block_gives_a_feed_of_its_own() {
    let top = r#"service { id = "east" name = "web" datacenter = "e" } service { name = "web" }"#;
    let task = decoded(top, r#"services = ["east", "web", "db", "db"]"#);
    let feeds: Vec<_> = (task.inputs[0].feeds.iter())
        .map(|feed| (feed.query.subject.clone(), feed.query.datacenter.as_deref()))
        .collect();
    let named =
        |name: &str| Subject::Services { select: Selector::Names(vec![name.into()]), filter: None };
    assert_eq!(feeds, [(named("web"), Some("e")), (named("web"), None), (named("db"), None)]);
}

#[test]
fn text_escaped_twice_for_cts_keeps_its_meaning() {
    let subject = |regexp: &str, filter: &str| {
        let body = format!("condition \"services\" {{ regexp = {regexp:?} filter = {filter:?} }}");
        decoded("", &body).inputs[0].feeds[0].query.subject.clone()
    };
    let (regexp, filter) = (r"a\.b", r#"Node.Node matches "a\\.b""#);
    let expected = Subject::Services {
        select: Selector::Regexp(regexp.parse().unwrap()),
        filter: Some(filter.into()),
    };
    assert_eq!(subject(regexp, filter), expected);
    assert_eq!(subject(r"a\\.b", r#"Node.Node matches "a\\\\.b""#), expected);
}

#[test]
fn a_provider_keeps_the_shape_that_was_written() {
    let top = r#"driver "terraform" { required_providers { p = { source = "a/p" } q = "1.0" } }
        terraform_provider "p" { alias = "one" n = 1 }
        terraform_provider "p" {
          alias = "two" hosts = ["h"] tags = { a = true } rule { n = 1 } rule { n = 2 }
          task_env { KEY = "v" }
        }"#;
    let second = decoded(top, r#"providers = ["p.two", "other"]"#).providers;
    assert_eq!(
        json!(second[0].arguments),
        json!({"hosts": ["h"], "tags": {"a": true}, "rule": [{"n": 1}, {"n": 2}]})
    );
    assert_eq!(second[0].env["KEY"].expose(), "v");
    assert_eq!(second[0].requirement, Some(json!({"source": "a/p"})));
    assert!(second[1].arguments.is_empty() && second[1].requirement.is_none());
    assert_eq!(json!(decoded(top, r#"providers = "p""#).providers[0].arguments), json!({"n": 1}));
}

#[test]
fn variable_files_keep_their_text_and_override_variables() {
    let file = "a = 2 * 3 # six\r\nb = [{ c = 1, c = null }]\r\nd = <<-E\r\n  $${x}\r\n  E";
    let body = r#"variables { a = "1" f = "1 +\n1" } arguments = { g = ["${x}"] }"#;
    let task = with_variable_file(file, body).unwrap();
    assert_eq!(
        ["a", "b", "d", "f"].map(|name| &*task.variables.source(name).unwrap().text),
        ["2 * 3", "[{ c = 1, c = null }]", "<<-E\r\n  $${x}\r\n  E", "(1 +\n1\n)"]
    );
    assert_eq!(json!(task.arguments), json!({"g": ["${x}"]}));
    let task = with_variable_file(r#"{"//": "why", "a": "${x}", "//": "and"}"#, "").unwrap();
    assert_eq!(json!(task.variables.to_values()), json!({"a": "${x}"}));
}

#[test]
fn a_bad_variable_file_is_refused_without_showing_its_values() {
    let deep = ["[", "(", "{a=", "\"${"].map(|unit| format!("a = {}1", unit.repeat(20_000)));
    let plain = [
        "a = hunter2",
        "a = \"hunter2",
        "a = f(\"hunter2\")",
        "a = \"hunter2\" b = 1",
        "a {}",
        "count = 1",
    ];
    for text in deep.iter().map(String::as_str).chain(plain) {
        let shown = with_variable_file(text, "").unwrap_err().to_string();
        assert!(shown.contains("--> v:1:") && !shown.contains("hunter2"), "{shown}");
    }
}
