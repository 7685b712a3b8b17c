use serde_json::{Value, json};

use super::*;
use crate::config::test_task;

fn posted(mut keys: Value) -> Result<Value, String> {
    let task = json!({ "name": "t", "module": "a/b/c" });
    keys.as_object_mut().unwrap().extend(task.as_object().unwrap().clone());
    if keys["condition"].is_null() {
        keys["condition"] = json!({ "services": { "names": ["web"] } });
    }
    serde_json::from_value::<TaskObject>(keys).unwrap().checked_block()
}

#[test]
fn a_task_as_it_is_shown_can_be_posted_again() {
    let keys = json!({
        "condition": { "consul_kv": { "path": "pool", "recurse": true } },
        "module_input": { "services": { "regexp": "^web", "cts_user_defined_meta": { "a": "b" } } },
        "variables": { "size": "3" },
        "arguments": { "ports": [80, 443] },
        "timeout": "90s",
        "retry": { "min": "2s", "max": "1m" },
        "drift": { "repair": true },
        "guard": { "max_destroy": 0, "approval": "destroy" },
        "hook": { "on_hold": { "command": ["notify"] } },
    });
    let show = |keys| json!(TaskObject::of(&test_task("", posted(keys).unwrap())));
    let shown = show(keys);
    assert_eq!((&shown["timeout"], &shown["guard"]["max_destroy"]), (&json!("1m30s"), &json!(0)));
    assert_eq!(show(shown.clone()), shown);
}

#[test]
fn a_reply_has_no_secret_and_its_stand_ins_cannot_be_posted() {
    for keys in [
        json!({ "arguments": { "password": "hunter2" } }),
        json!({ "hook": { "on_hold": { "url": "http://127.0.0.1/hunter2" } } }),
        json!({ "hook": { "on_hold": { "command": ["notify", "hunter2"] } } }),
    ] {
        let shown = json!(TaskObject::of(&test_task("", posted(keys).unwrap())));
        assert!(!shown.to_string().contains("hunter2"), "{shown}");
        assert!(posted(shown).unwrap_err().ends_with("put the real value back"));
    }
}

#[test]
fn a_refusal_names_the_field_and_never_quotes_its_value() {
    for (keys, expected) in [
        (json!({ "timeuot": "1s" }), "task: unknown field `timeuot`; did you mean `timeout`?"),
        (json!({ "providers": "hunter2" }), "task.providers: expected a list"),
        (json!({ "guard": { "max_destroy": -1 } }), "task.guard.max_destroy: expected a whole"),
        (json!({ "condition": { "consul_kv": {} } }), "task.condition.consul_kv: missing field"),
        (json!({ "working_dir": "/" }), "task: unknown field `working_dir`"),
    ] {
        let error = posted(keys).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_schema_survives_its_way_into_the_openapi_document() {
    let (written, read) = (schema::task(), json!(<TaskObject as utoipa::PartialSchema>::schema()));
    assert_eq!(read["required"], json!(["name", "condition"]));
    assert_eq!(read["properties"]["guard"], written["properties"]["guard"]);
}
