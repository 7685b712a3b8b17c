//! What is refused, what only warns, and how both are shown.

use super::*;

#[test]
fn every_error_is_shown_with_its_place_and_what_to_write() {
    let text =
        "log_levl = \"info\"\nport = 70000\ntask {\n  name = \"t\"\n  condition \"service\" {}\n}";
    insta::assert_snapshot!(refusal(text), @r#"
    error: unknown key `log_levl` in the configuration
     --> conf/a.hcl:1:1
      |
    1 | log_levl = ***
      | ^^^^^^^^
      |
      = help: did you mean `log_level`?

    error: expected a whole number from 0 to 65535
     --> conf/a.hcl:2:8
      |
    2 | port = 70000
      |        ^^^^^

    error: `task` needs `module`
     --> conf/a.hcl:3:6
      |
    3 | task {
      |      ^

    error: unknown condition `service`
     --> conf/a.hcl:5:13
      |
    5 |   condition "service" {}
      |             ^^^^^^^^^
      |
      = help: did you mean `services`?
    "#);
}

#[test]
fn a_quoted_line_shows_what_is_harmless_and_nothing_else() {
    let task =
        |rest: &str| refusal(&format!("task {{\n name = \"t\"\n module = \"a/b/c\"\n{rest}\n}}"));
    for (text, shown) in [
        (r#"providers = ["dns", "dns"]"#, r#"providers = ["dns", "dns"]"#),
        (r#"condition "services" { regexp = ["^web", "a"] }"#, r#"regexp = ["^web", "a"]"#),
        (r#"arguments { name = "hunter2", 1x = 3 }"#, "name = ***"),
        (r#"descripton = "x" version = "https://u:hunter2@h""#, "version = ***"),
    ] {
        let error = task(text);
        assert!(error.contains(shown) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn slips_and_old_spellings_work_and_warn() {
    let text = r#"port = 1 port = 2
        buffer_period { min = 5 }
        service { name = "web" }
        task { name = "t" source = "a/b/c"
          services = ["web"]
          source_input "consul-kv" { path = "a\\\\b" }
        }"#;
    insta::assert_snapshot!(warnings(text), @r#"
    conf/a.hcl:1: `port` is set more than once, and the last value wins; remove all but one
    conf/a.hcl:2: a duration with no unit counts nanoseconds; for seconds, write "5s"
    conf/a.hcl:3: `service` is deprecated; move its settings to the task's `condition "services"` or `module_input "services"`
    conf/a.hcl:4: `source` is deprecated; write `module` instead
    conf/a.hcl:5: `services` is deprecated; write `condition "services" { names = […] }` instead
    conf/a.hcl:6: `source_input` is deprecated; write `module_input` instead
    conf/a.hcl:6: this is escaped twice, and is read as a\b; only CTS needs that; write half as many backslashes
    "#);
}

#[test]
fn each_fault_gives_one_error() {
    let file = |name: &str| format!("catalog \"file\" {{ name = \"{name}\" path = \"c\" }}");
    let web = |more: &str| task(&format!("condition \"services\" {{ names = \"web\" {more} }}"));
    for (text, expected) in [
        ("provider \"p\" {}".into(), "write `terraform_provider`"),
        ("consul {} consul {}".into(), "a second `consul` block"),
        ("consul { tls { key = \"k\" } }".into(), "a `cert` for its `key`"),
        ("terraform_provider { a = 1 }".into(), "needs a label"),
        ("terraform_provider \"p\" {}".repeat(2), "already a provider `p`"),
        ("driver \"terraform\" { backend \"http\" {} }".into(), "that has workspaces"),
        ("buffer_period { min = \"10\" }".into(), "expected a duration"),
        ("buffer_period { min = \"-1s\" }".into(), "cannot be negative"),
        ("max_parallel_tasks = 0".into(), "1 or more"),
        (task("").repeat(2), "already a task `t`"),
        (
            task("") + r#"task { name = "u" module = "m" working_dir = "x/../sync-tasks/t/" }"#,
            "same `working_dir`",
        ),
        (task("providers = [\"p.a\", \"p.a\"]"), "listed twice"),
        (
            task("providers = [\"p.a\", \"p.b\"]")
                + r#"terraform_provider "p" { alias = "a" task_env { K = "a" } }
                     terraform_provider "p" { alias = "b" task_env { K = "b" } }"#,
            "`task_env` differently",
        ),
        (task("inputs { a = \"${x}\" }"), "expected a value, at character 1"),
        (task("inputs { a = \"keys(nodes)\" }"), "does not give `nodes`"),
        (task("inputs { a = \"vars.a\" }"), "did you mean `var`?"),
        (task("inputs { a = \"1\" } arguments { a = 1 }"), "also in `arguments`"),
        (task("inputs { count = \"1\" }"), "Terraform reserves it"),
        (task("root = \"infra\""), "not both"),
        (task("workspace = \"prod\""), "only a task with a `root`"),
        (r#"task { name = "t" root = "a" } task { name = "u" root = "./a/" }"#.into(), "same root"),
        (r#"task { name = "t" root = "a" working_dir = "a" }"#.into(), "into which tfsync writes"),
        (
            r#"task { name = "t" root = "a" providers = ["p"] } terraform_provider "p" { a = 1 }"#.into(),
            "its own provider blocks",
        ),
        (
            r#"task { name = "t" root = "a" } driver "terraform-cloud" { organization = "o" token = "t" }"#.into(),
            "cannot run a `root`",
        ),
        (task("terraform_version = \"1.0.0\""), "only to HCP Terraform"),
        (task("arguments { count = 1 }"), "Terraform reserves it"),
        (task("arguments { services = 1 }"), "the catalog's data"),
        (task("arguments { \"a b\" = 1 }"), "not a name"),
        (task("arguments { a = 1 } variables { a = 1 }"), "also in `variables`"),
        (task("variable_files = [\"gone\"]"), "cannot read gone"),
        (task("module_input \"services\" {}"), "needs `names` or `regexp`"),
        (task("module_input \"services\" { regexp = \"(\" }"), "unclosed group"),
        (task("condition \"consul-kv\" { path = \"/\" }"), "a key or a prefix"),
        (task("condition \"schedule\" { cron = \"x\" }"), "not a cron expression"),
        (
            task("services = \"a\" module_input \"services\" { names = \"b\" }"),
            "already has a source",
        ),
        (web("regexp = \"\""), "only one of"),
        (web("} condition \"schedule\" {"), "only one condition"),
        (file("a") + &file("a"), "already a catalog `a`"),
        (file("a") + &file("b") + &web(""), "one of: a, b"),
        (file("a") + &web("catalog = \"consul\""), "no catalog `consul`"),
        (file("a") + &web("filter = \"x\""), "cannot honour `filter`"),
    ] {
        let shown = refusal(&text);
        assert!(
            shown.contains(expected) && shown.matches("error:").count() == 1,
            "{text}\n{shown}"
        );
    }
}

#[test]
fn no_error_shows_a_secret() {
    for text in [
        r#"consul { tokn = "hunter2" }"#,
        r#"consul { token = "hunter2" address = [] }"#,
        r#"consul { token = ["hunter2", "b"] }"#,
        r#"consul { address = "http://u:hunter2@c" }"#,
        r#"consul { auth = "hunter2" }"#,
        r#"terraform_provider "p" { task_env = "hunter2" }"#,
        r#"driver "terraform" { backend "pgsql" { conn_str = "hunter2" } }"#,
        r#"task { variables { a = "hunter2" } }"#,
    ] {
        assert!(!refusal(text).contains("hunter2"), "{}", refusal(text));
    }
}
