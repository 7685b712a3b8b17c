//! The shapes of requests and replies.

use serde_json::{Value, json};

use super::{config, create, posted};
use crate::support::{Reply, Signal, World, task, until_eq};

#[test]
fn requests_off_the_routes_get_the_errors_that_cts_gives() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    for (method, path, status, has_id) in [
        ("GET", "/v1/tasks/none", 404, true),
        ("DELETE", "/v1/tasks/none", 404, true),
        ("POST", "/v1/tasks/none/run", 404, true),
        ("GET", "/v1/status/cluster", 405, true),
        ("GET", "/v1/status/tasks/none", 404, false),
        ("POST", "/v1/status", 405, false),
        ("PUT", "/v1/tasks/a", 405, false),
        ("GET", "/v1/tasks/", 405, false),
        ("GET", "/v1/tasks/a/b", 405, false),
        ("PATCH", "/v1/tasks", 400, false),
        ("PATCH", "/v1/tasks/a/b", 400, false),
        ("PATCH", "/v1/tasks/none", 400, false),
        ("GET", "/v1/status/tasks/a/", 400, false),
        ("GET", "/v1/status/tasks?include=", 400, false),
        ("GET", "/v1/status/tasks?status=unknown&status=unknown", 400, false),
    ] {
        let reply = daemon.call(method, path, Value::Null);
        let seen = (reply.status, reply.json["request_id"].is_string());
        assert_eq!(seen, (status, has_id), "{method} {path}: {}", reply.text);
        assert_eq!(reply.headers["content-type"], "application/json");
        assert!(reply.json["error"]["message"].is_string() && !reply.text.contains('\n'));
    }
    for (method, path, status) in [
        ("HEAD", "/v1/health", 405),
        ("POST", "/v1/health", 405),
        ("OPTIONS", "/v1/tasks", 200),
        ("GET", "/v1/status/other", 404),
        ("GET", "/", 404),
    ] {
        assert_eq!(daemon.call(method, path, Value::Null).expect(status), Value::Null);
    }
    assert_eq!(daemon.get("/v1/tasks?other=1").expect(200)["tasks"], json!([]));
}

#[test]
fn a_bad_task_gets_400_that_names_the_fault_and_is_not_created() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    let two = json!({ "services": { "regexp": "a" }, "consul_kv": { "path": "a" } });
    for (more, word) in [
        (json!({ "name": "1st" }), "name"),
        (json!({ "working_dir": "elsewhere" }), "working_dir"),
        (json!({ "providers": "local" }), "providers"),
        (json!({ "description": null }), "description"),
        (json!({ "condition": {} }), "exactly one"),
        (json!({ "condition": two }), "exactly one"),
        (json!({ "condition": { "services": { "names": ["a"], "regexp": "a" } } }), "only one"),
        (json!({ "condition": { "schedule": { "cron": "often" } } }), "cron"),
        (json!({ "buffer_period": { "min": "soon" } }), "duration"),
        (json!({ "variables": { "colour": "blue" } }), "quotes"),
        (json!({ "sensitive_variables": ["none"] }), "no variable"),
        (json!({ "terraform_version": "1.0.0" }), "HCP"),
    ] {
        let error = daemon.call("POST", "/v1/tasks", posted("new", more)).expect(400);
        assert!(error["error"]["message"].as_str().unwrap().contains(word), "{error}");
    }
    for query in ["?run=", "?run=NOW", "?run=now&run=now", "?run=now&digest=1"] {
        create(&daemon, "new", query).expect(400);
    }
    let untyped =
        daemon.http.request("POST", "/v1/tasks").body(posted("new", json!({})).to_string());
    Reply::to(untyped).expect(400);
    assert_eq!(daemon.get("/v1/tasks").expect(200)["tasks"], json!([]));
}

#[test]
fn a_task_comes_back_as_written_with_defaults_and_without_secrets() {
    let world = World::new();
    world.write("module/more.tf", "variable \"label\" {}\nvariable \"key\" {}\nvariable \"n\" {}");
    world.write("secret.tfvars", "key = \"from-a-file\"");
    let old = "task {\n name = \"old\"\n module = \"./module\"\n enabled = false\n \
               services = [\"web\"]\n variable_files = [\"secret.tfvars\"]\n}";
    config(&world).text(old).write();
    let mut daemon = world.start();
    let more = json!({
        "enabled": null,
        "condition": { "catalog_services": { "regexp": "^w", "node_meta": null } },
        "module_input": { "services": { "names": ["web"], "cts_user_defined_meta": { "a": null } } },
        "buffer_period": { "enabled": true, "min": "90s", "max": "0s" },
        "variables": { "label": "\"blue\"", "key": "\"from-a-post\"" },
        "sensitive_variables": ["key"],
        "arguments": { "n": [1, { "a": true }] },
    });
    let shown = json!({
        "name": "new", "description": "", "enabled": true, "module": "./module", "version": "",
        "providers": [],
        "condition": { "catalog_services": {
            "regexp": "^w", "node_meta": {}, "catalog": "file", "datacenter": "", "namespace": "",
            "use_as_module_input": true,
        }},
        "module_input": { "services": {
            "names": ["web"], "filter": "", "cts_user_defined_meta": {}, "catalog": "file",
            "datacenter": "", "namespace": "",
        }},
        "buffer_period": { "enabled": true, "min": "1m30s", "max": "0s" },
        "variables": { "label": "\"blue\"", "key": "(hidden)" },
        "arguments": { "n": [1, { "a": true }] },
    });
    assert_eq!(daemon.call("POST", "/v1/tasks", posted("new", more)).expect(201)["task"], shown);

    daemon.signal(Signal::KILL);
    daemon.wait();
    let daemon = world.start();
    let tasks = &daemon.get("/v1/tasks").expect(200)["tasks"];
    assert_eq!(tasks[1], shown);
    assert_eq!(tasks[0]["variables"], json!({ "key": "(hidden)" }));
    let services = json!({ "names": ["web"], "use_as_module_input": true });
    assert_eq!(tasks[0]["condition"], json!({ "services": services }));
    assert_eq!(daemon.status("old")["services"], json!(["web"]));
}

#[test]
fn a_requested_run_shows_in_the_history_and_the_status() {
    let world = World::new();
    world.set_env("TZ", "EAST-3");
    config(&world).task(task("lb")).write();
    let daemon = world.start();
    daemon.settle("lb");
    let run = daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(200)["run"].take();
    assert_eq!(daemon.get("/v1/tasks/lb/runs").expect(200)["runs"][0], run);
    let one = daemon.get(&format!("/v1/tasks/lb/runs/{}", run["id"].as_str().unwrap())).expect(200);
    assert!(one["run"]["output"].as_str().unwrap().contains("Apply complete"), "{one}");
    daemon.get("/v1/tasks/lb/runs/none").expect(404);
    assert!(daemon.status("lb")["events"][0]["end_time"].as_str().unwrap().ends_with("+03:00"));
    assert_eq!(daemon.status("lb")["conditions"], json!([]));
    let status = json!({ "successful": 1, "errored": 0, "critical": 0, "unknown": 0 });
    let counts = json!({ "status": status, "enabled": { "true": 1, "false": 0 } });
    assert_eq!(daemon.get("/v1/status").expect(200), json!({ "task_summary": counts }));

    world.write("module/broken.tf", "resource {");
    let failed = daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(500);
    assert_eq!(failed["run"]["result"], "failed");
    assert!(failed["error"]["message"].as_str().unwrap().contains("broken.tf"), "{failed}");
    assert_eq!(failed["error"]["code"], "run_failed");
    until_eq("its first condition", json!("failing"), || {
        daemon.status("lb")["conditions"][0]["type"].take()
    });
}

#[test]
fn the_openapi_document_is_whole_and_its_routes_are_served() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    let Reply { json: document, text, .. } = daemon.get("/v1/openapi.json");
    assert!(document["components"]["schemas"]["Task"]["properties"]["condition"].is_object());
    for rest in text.split("\"$ref\":\"#").skip(1) {
        let target = rest.split('"').next().unwrap();
        assert!(document.pointer(target).is_some(), "{target}");
    }
    // The stream of events has no end to wait for, and there is no cluster.
    let paths = document["paths"].as_object().unwrap();
    for (path, methods) in paths
        .iter()
        .filter(|(path, _)| !["/v1/events", "/v1/status/cluster"].contains(&path.as_str()))
    {
        for method in methods.as_object().unwrap().keys() {
            let reply = daemon.call(&method.to_uppercase(), path, Value::Null);
            let is_answer = reply.json.is_object() || path == "/metrics" && reply.status == 200;
            assert!(reply.status != 405 && is_answer, "{method} {path}");
        }
    }
}
