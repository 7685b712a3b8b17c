//! The `machine_set` block.

use std::time::Duration;

use serde_json::json;

use super::*;

fn set(name: &str, body: &str) -> String {
    format!("machine_set {name:?} {{\nmodule = \"a/b/c\"\n{body}\n}}\n")
}

#[test]
fn a_set_needs_only_a_module_and_a_size() {
    let set = loaded(&set("web", "replicas = 2")).config.machine_sets.remove(0);
    assert_eq!((set.replicas, set.min_replicas, set.max_unavailable), (2, 0, 1));
    assert_eq!((set.ttl, set.empty_ttl, set.join_timeout), (None, None, Duration::from_secs(900)));
    assert!(set.lookup.is_some() && set.template.working_dir.ends_with("sync-tasks/machines.d"));
}

#[test]
fn a_recipe_gives_the_same_task_again_and_holds_no_secret() {
    let body = r#"replicas = 1 version = "1.2.0" providers = ["cloud"] timeout = "5m"
        arguments = { disks = [{ size = 10 }], tags = { Team = "${x}" } }
        constraints = { cores = 2, memory = "4G" }"#;
    let hook = r#"hook "on_failure" { url = "http://127.0.0.1/hunter2" }"#;
    let provider = r#"terraform_provider "cloud" { token = "hunter2" }"#;
    let mut loaded = loaded(&(set("web", &format!("{body}\n{hook}")) + provider));
    let mut set = loaded.config.machine_sets.remove(0);
    assert_eq!(json!(set.design.constraints), json!({ "cores": 2, "memory": "4G" }));
    assert!(!json!(set.design).to_string().contains("hunter2"));
    (set.template.hooks, set.template.hook) = Default::default();
    assert_eq!(
        loaded.rules.decode_recipe(&set.name, &set.design.recipe),
        Ok((set.template, vec![]))
    );
}

#[test]
fn a_set_that_cannot_work_is_refused_with_the_reason() {
    for (body, why) in [
        ("", "needs `replicas`"),
        ("replicas = -1", "expected a whole number"),
        ("replicas = 10001", "expected at most 10000"),
        ("replicas = 2 min_replicas = 3", "expected at most 2"),
        ("replicas = 1 max_unavailable = 0", "expected a whole number"),
        ("replicas = 1 ttl = 3600", "write a unit"),
        ("replicas = 1 empty_tll = \"1m\"", "did you mean `empty_ttl`?"),
        ("replicas = 1 empty_ttl = \"1m\" catalog = []", "a `catalog` for its `empty_ttl`"),
        ("replicas = 1 catalog = [\"a\", \"b\"]", "expected one catalog"),
        ("replicas = 1 container_type = \"lxd\"", "a `host_set` for its `container_type`"),
        ("replicas = 1 host_set = \"wbe\"", "`wbe`, which does not exist"),
        ("replicas = 1 host_set = \"web\"", "would be its own host"),
        ("replicas = 1 arguments = { machine = 1 }", "tfsync sets that"),
        ("replicas = 1 variables = { a = \"1\" }", "write `arguments`"),
        ("replicas = 1 hook \"on_drift\" { command = [\"true\"] }", "unknown hook `on_drift`"),
    ] {
        let refusal = refusal(&set("web", body));
        assert!(refusal.contains(why), "{body}: {refusal}");
    }
    let (one, on) = ("replicas = 1", |host| format!("replicas = 1 host_set = {host:?}"));
    for (text, why) in [
        (set("a.b", one), "cannot be the name of a machine set"),
        (set(&"a".repeat(55), one), "at most 54 bytes"),
        (set("a", one) + &set("a", one), "there is already a machine set `a`"),
        (set("a", &on("b")) + &set("b", &on("a")), "`a` would be its own host, through `b`"),
        (set("a", one) + "catalog \"nomad\" {}", "to `[]` if the machines appear in none"),
    ] {
        let refusal = refusal(&text);
        assert!(refusal.contains(why), "{text}: {refusal}");
    }
}
