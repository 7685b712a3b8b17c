use serde_json::json;

use super::*;
use crate::config::test_task;

fn digest(config: &str, keys: Value) -> Digest {
    of_task(&test_task(config, keys), &Secret::new("key"))
}

#[test]
fn whatever_changes_what_a_task_does_changes_its_digest() {
    let hook = |url: &str| json!({ "hook": { "on_hold": { "url": url } } });
    let provider = |body: &str| format!("terraform_provider \"p\" {{ {body} }}");
    let uses_provider = json!({ "providers": ["p"] });
    let all = [
        digest("", json!({})),
        digest("", hook("http://127.0.0.1/a")),
        digest("", hook("http://127.0.0.1/b")),
        digest("", json!({ "variables": { "password": "\"a\"" } })),
        digest("", json!({ "variables": { "password": "\"b\"" } })),
        digest("", json!({ "guard": { "max_destroy": 1 } })),
        digest("buffer_period { min = \"1s\" }", json!({})),
        digest(&provider("task_env { TOKEN = \"a\" }"), uses_provider.clone()),
        digest(&provider("task_env { TOKEN = \"b\" }"), uses_provider.clone()),
        digest(&provider("host = \"a\""), uses_provider),
    ];
    assert_eq!(std::collections::HashSet::from(all).len(), all.len());
}

#[test]
fn a_members_own_directory_and_a_key_at_its_default_do_not() {
    let written_out = json!({ "timeout": "1h", "description": "", "enabled": false });
    assert_eq!(digest("working_dir = \"b\"", written_out), digest("", json!({})));
}

/// Members of two releases compare digests, so a change here would gather tasks on one of them.
#[test]
fn the_digest_is_the_same_in_every_release_and_differs_by_cluster() {
    let task = test_task("", json!({ "lock": "firewall" }));
    assert_eq!(of_task(&task, &Secret::new("key")).short(), 1_013_469_064);
    assert_ne!(of_task(&task, &Secret::new("key")), of_task(&task, &Secret::new("other")));
}
