//! Which workspace a task gets, and what tfsync puts into it.

use serde_json::{Value, json};

use super::{config, start, statuses};
use crate::support::hcp::{TOKEN, URL_SECRET};
use crate::support::{task, until_eq};

fn sorted(list: &Value) -> Vec<&str> {
    let mut names: Vec<_> = list.as_array().unwrap().iter().filter_map(Value::as_str).collect();
    names.sort_unstable();
    names
}

#[test]
fn a_workspace_is_made_as_configured_and_no_local_terraform_is_needed() {
    let (world, hcp) = start();
    let pools = ["edge-1", "edge-2", "edge-3", "edge"].map(|name| hcp.add_pool(name));
    world.write("module/.terraform/junk", "");
    world.write("module/.git/junk", "");
    let configure = |driver: &str, workspace: &str| {
        let lb = task("lb").with(r#"description = "the edge""#);
        let lb = lb.with(&format!("terraform_cloud_workspace {{ {workspace} }}"));
        config(&world, &hcp).driver(driver).task(lb).write();
    };
    let named = r#"workspaces { prefix = "net_", tags = ["team:net"] }"#;
    configure(named, r#"execution_mode = "agent", agent_pool_name = "edg""#);
    world.run(&["run"]).fails().says("edg");
    assert_eq!(hcp.workspace("net_lb"), Value::Null);

    configure(
        named,
        r#"execution_mode = "agent", agent_pool_name = "edge", terraform_version = "1.9.8""#,
    );
    // With no program to run, tfsync could neither use a Terraform nor install one from conda.
    world.set_env("PATH", world.path("no-programs"));
    world.run(&["run"]).succeeds();
    assert_eq!(world.ids("net_lb").unwrap(), ["a"]);
    let made = hcp.workspace("net_lb");
    let keys = ["description", "execution-mode", "agent-pool-id", "terraform-version"];
    assert_eq!(keys.map(|key| &made[key]), ["the edge", "agent", &pools[3], "1.9.8"]);
    assert_eq!(made["auto-apply"], true);
    let tags = sorted(&made["tag-names"]);
    assert!(tags.contains(&"source:tfsync") && tags.contains(&"team:net"), "{tags:?}");
    assert!(hcp.uploaded().iter().all(|(name, _)| !name.contains("junk")));

    configure(named, r#"terraform_version = "1.10.0""#);
    world.run(&["run"]).succeeds();
    let changed = hcp.workspace("net_lb");
    assert_eq!([&changed["execution-mode"], &changed["terraform-version"]], ["remote", "1.10.0"]);

    configure(r#"workspace_prefix = "old""#, "");
    // Another prefix means another workspace, which would build everything a second time.
    world.run(&["run"]).fails().says("its state is gone");
    assert_eq!(statuses(&hcp, "old-lb"), ["planned"]);
}

#[test]
fn a_workspace_is_adopted_unless_it_is_somebody_elses() {
    let (world, hcp) = start();
    let refused = [
        ("linked", json!({ "vcs-repo": { "identifier": "acme/net" } }), "VCS"),
        ("by-hand", json!({ "execution-mode": "local" }), "local"),
        ("uploaded", json!({}), "upload"),
        ("denied", json!({ "tag-names": ["x", "y", "net", "frozen"] }), "tags_denylist"),
        ("unlisted", json!({ "tag-names": ["other"] }), "tags_allowlist"),
    ];
    let lists =
        r#"workspaces { tags = ["net"], tags_allowlist = ["net"], tags_denylist = ["frozen"] }"#;
    for (name, attributes, _) in &refused {
        hcp.add_workspace(name, json!({ "tag-names": ["net"] }));
        hcp.edit_workspace(name, attributes.clone());
    }
    hcp.add_foreign_upload("uploaded");
    for (name, _, reason) in refused {
        let before = hcp.workspace(name);
        config(&world, &hcp).driver(lists).task(task(name)).write();
        world.run(&["run"]).fails().says(reason);
        assert_eq!((hcp.workspace(name), hcp.runs(name)), (before, Vec::new()));
    }

    // Its logs are JSON lines, as they are by default.
    hcp.add_workspace("lb", json!({ "tag-names": ["net", "theirs"], "auto-apply": true }));
    config(&world, &hcp).driver(lists).task(task("lb")).write();
    world.fail("lb");
    let outcome = world.run(&["run"]).fails().says("the recorder was told to fail");
    assert!(!outcome.output().contains("@message"), "{outcome:?}");
    world.heal("lb");
    world.run(&["run"]).succeeds();
    let adopted = hcp.workspace("lb");
    let tags = sorted(&adopted["tag-names"]);
    assert!(tags.contains(&"source:tfsync") && tags.contains(&"theirs"), "{tags:?}");

    // The next task would look like this one renamed.
    world.remove("sync-tasks");
    // CTS keeps the catalog in a variable, which would win over the upload's.
    hcp.add_workspace("cts", json!({ "tag-names": ["net", "source:cts"], "auto-apply": true }));
    hcp.add_foreign_upload("cts");
    hcp.add_variable("cts", "terraform", "services", "{}");
    config(&world, &hcp).driver(lists).task(task("cts")).write();
    world.run(&["run"]).succeeds();
    assert_eq!(world.ids("cts").unwrap(), ["a"]);
}

#[test]
fn secrets_go_into_sensitive_variables_and_an_inspection_gives_its_link() {
    let (world, hcp) = start();
    let world = world.with_local_provider();
    hcp.add_workspace("lb", json!({ "auto-apply": true }));
    for key in ["THEIRS_1", "THEIRS_2", "THEIRS_3"] {
        hcp.add_variable("lb", "env", key, "kept");
    }
    let configure = |env: &str| {
        let provider = format!("terraform_provider \"local\" {{ task_env {{ {env} }} }}");
        let lb = task("lb").with(r#"providers = ["local"]"#);
        config(&world, &hcp).text("log_level = \"trace\"").text(provider).task(lb).write();
    };
    let variable = |key: &str| hcp.variables("lb").into_iter().find(|one| one["key"] == key);
    configure(r#"PASSWORD = "two\nlines""#);
    world.run(&["run"]).fails().says("`PASSWORD` in `task_env` has a line break");
    configure(r#"PASSWORD = "first-secret", OLD = "old-secret""#);
    world.run(&["run"]).succeeds();
    assert_eq!(variable("PASSWORD").unwrap()["sensitive"], true);

    configure(r#"PASSWORD = "second-secret""#);
    let daemon = world.start();
    until_eq("the password", "second-secret", || variable("PASSWORD").unwrap()["value"].take());
    daemon.settle("lb");
    assert_eq!(variable("OLD"), None);
    assert_eq!(variable("THEIRS_3").unwrap()["value"], "kept");

    let before = (hcp.variables("lb"), statuses(&hcp, "lb"));
    let reply = daemon.call("PATCH", "/v1/tasks/lb?run=inspect", json!({ "enabled": true }));
    let inspection = &reply.expect(200)["inspect"];
    let link = hcp.link("lb", &hcp.expect_run("lb", "planned_and_finished"));
    assert_eq!([&inspection["url"], &inspection["tfc_run_url"]], [&link, &link]);
    assert_eq!((hcp.variables("lb"), statuses(&hcp, "lb")), before);

    for (name, text) in hcp.uploaded().into_iter().chain([("the log".to_owned(), daemon.log())]) {
        for secret in ["-secret", TOKEN, URL_SECRET] {
            assert!(!text.contains(secret), "{secret} is in {name}: {text}");
        }
    }
}
