//! Keeps masking a secret after it was rotated, for as long as the state may have it and a plan may
//! print it as an old value.
//!
//! The task's directory lists the secrets that its module was given since the last successful
//! apply; its variable files hold them in clear as well. A directory that has no list, such as a
//! pipeline's fresh one, starts from the values that are marked as sensitive in the state.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use super::session::Session;
use super::{OWN_DIR, Terraform};
use crate::driver::{Driver, DriverError, Job};
use crate::files::{self, FileError};
use crate::task::Task;
use crate::{secrets, sensitive};

/// Before a command in the task's own directory.
pub async fn remember(
    terraform: &Terraform,
    session: &Session<'_>,
    job: &Job,
) -> Result<(), DriverError> {
    let mut all = match remember_listed(&job.task) {
        Some(listed) => listed,
        None if job.root.secrets.is_empty() => return Ok(()),
        None if terraform.sees_state(&job.task).await == Some(false) => BTreeSet::new(),
        None => session.state().await?.map(|state| remember_marked(&state)).unwrap_or_default(),
    };
    all.extend(job.root.secrets.iter().cloned());
    Ok(write(&job.task, &all)?)
}

/// After a successful apply, the state has only the job's own secrets.
pub fn settle(job: &Job) -> Result<(), FileError> {
    write(&job.task, &job.root.secrets)
}

/// For a task that has been applied from another directory since.
pub fn forget(task: &Task) -> Result<(), FileError> {
    files::remove_if_present(&list(task))
}

/// `None` if the task's directory has no list.
pub fn remember_listed(task: &Task) -> Option<BTreeSet<String>> {
    let listed = serde_json::from_slice(&std::fs::read(list(task)).ok()?).ok()?;
    secrets::remember_all(&listed);
    Some(listed)
}

pub fn remember_marked(state: &[u8]) -> BTreeSet<String> {
    let marked = marked_values(&serde_json::from_slice(state).unwrap_or_default());
    secrets::remember_all(&marked);
    marked
}

/// Each is made one line, or every line of a file with one secret in it would be masked everywhere.
fn marked_values(state: &Value) -> BTreeSet<String> {
    let instances = items(&state["resources"]).flat_map(|resource| items(&resource["instances"]));
    let marked = instances.flat_map(|instance| {
        let paths = items(&instance["sensitive_attributes"]);
        paths.map(|path| untyped(items(path).fold(&instance["attributes"], descend)))
    });
    let one_line = |text: String| Vec::from_iter(text.split_ascii_whitespace()).join(" ");
    marked.flat_map(sensitive::scalars).map(one_line).collect()
}

fn descend<'a>(value: &'a Value, step: &Value) -> &'a Value {
    match untyped(&step["value"]) {
        Value::String(key) => &untyped(value)[key],
        index => index.as_u64().map_or(&Value::Null, |index| &untyped(value)[index as usize]),
    }
}

/// A state writes the type beside a value whose type the schema leaves open.
fn untyped(value: &Value) -> &Value {
    match value.as_object() {
        Some(pair) if pair.len() == 2 && pair.contains_key("type") => pair.get("value"),
        _ => None,
    }
    .unwrap_or(value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn list(task: &Task) -> PathBuf {
    task.working_dir.join(OWN_DIR).join("secrets")
}

fn write(task: &Task, secrets: &BTreeSet<String>) -> Result<(), FileError> {
    if secrets.is_empty() {
        return forget(task);
    }
    files::write_whole(&list(task), serde_json::json!(secrets).to_string().as_bytes(), 0o600)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_marked_values_of_a_state_are_taken() {
        let attribute = |name: &str| json!({ "type": "get_attr", "value": name });
        let first = json!({ "type": "index", "value": { "value": 0, "type": "number" } });
        let instance = json!({
            "attributes": {
                "id": "plain",
                "pem": "a\n b\n",
                "input": { "value": { "pin": [1234, 5], "host": "h" }, "type": ["object", {}] },
            },
            "sensitive_attributes": [
                [attribute("pem")],
                [attribute("input"), attribute("pin"), first],
                [attribute("gone"), first],
            ],
        });
        let found = marked_values(&json!({ "resources": [{ "instances": [instance] }] }));
        assert_eq!(Vec::from_iter(found), ["1234", "a b"]);
    }
}
