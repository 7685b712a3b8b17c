//! Keeps masking a secret after it was rotated, for as long as the state may have it and a plan may
//! print it as an old value.
//!
//! The task's directory lists the secrets that its module was given since the last successful
//! apply; its variable files hold them in clear as well. A pipeline's fresh directory has no list,
//! so old secrets are also read from plans: they stand where the new ones are going.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::OWN_DIR;
use crate::driver::Job;
use crate::files::{self, FileError};
use crate::secrets;
use crate::sensitive::{MASK, scalars};
use crate::task::Task;

/// Masks the secrets of earlier runs, and adds the job's to their list. Call it before a command in
/// the task's own directory.
pub fn remember(job: &Job) -> Result<(), FileError> {
    write(&job.task, &(&remember_listed(&job.task) | &job.root.secrets))
}

/// After a successful apply, the state has only the job's own secrets.
pub fn settle(job: &Job) -> Result<(), FileError> {
    write(&job.task, &job.root.secrets)
}

pub fn remember_listed(task: &Task) -> BTreeSet<String> {
    let text = std::fs::read(list(task)).unwrap_or_default();
    let listed = serde_json::from_slice(&text).unwrap_or_default();
    secrets::remember_all(&listed);
    listed
}

/// Masks from now on each old value that the plan replaces with a secret. `plan` is the output of
/// `show -json`.
pub fn remember_replaced(plan: &[u8]) {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct PlanValues {
        resource_changes: Vec<Value>,
    }
    let mut old = Vec::new();
    for resource in serde_json::from_slice::<PlanValues>(plan).unwrap_or_default().resource_changes
    {
        replaced(&resource["change"]["before"], &resource["change"]["after"], &mut old);
    }
    secrets::remember_all(old);
}

/// Adds to `old` the text that `before` has in each place where `after` has a secret.
fn replaced(before: &Value, after: &Value, old: &mut Vec<String>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(before), Value::Object(after)) => {
            let pairs = before.iter().filter_map(|(key, value)| Some((value, after.get(key)?)));
            pairs.for_each(|(before, after)| replaced(before, after, old));
        }
        (Value::Array(before), Value::Array(after)) if after.iter().any(Value::is_object) => {
            before.iter().zip(after).for_each(|(before, after)| replaced(before, after, old));
        }
        // The lines of a text and the items of a list may have moved, so all that differ are compared.
        _ => {
            let [before, after] = [before, after].map(scalars);
            let [before, after] = [&before, &after]
                .map(|it| BTreeSet::from_iter(it.iter().flat_map(|it| it.lines())));
            let frames = BTreeSet::from_iter(after.difference(&before).filter_map(|it| frame(it)));
            for line in before.difference(&after) {
                let inside = |(start, end): &(String, String)| {
                    Some(line.strip_prefix(start)?.strip_suffix(end)?.to_owned())
                };
                old.extend(frames.iter().rev().find_map(inside));
            }
        }
    }
}

/// What a line has before its first secret and after its last.
fn frame(line: &str) -> Option<(String, String)> {
    let masked = secrets::mask(line);
    Some((masked.split_once(MASK)?.0.to_owned(), masked.rsplit_once(MASK)?.1.to_owned()))
}

fn list(task: &Task) -> PathBuf {
    task.working_dir.join(OWN_DIR).join("secrets")
}

fn write(task: &Task, secrets: &BTreeSet<String>) -> Result<(), FileError> {
    if secrets.is_empty() {
        return files::remove_if_present(&list(task));
    }
    files::write_whole(&list(task), serde_json::json!(secrets).to_string().as_bytes(), 0o600)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_secret_takes_the_place_of_is_one_too() {
        secrets::remember("rotated-in");
        let values = |secret: &str, host: &str| {
            json!({
                "host": host,
                "file": format!("host {host}\n  password \"{secret}-1\";\n"),
                "keys": ["kept", format!("{secret}-2")],
                "block": [{ "pin": secret, "host": host }],
            })
        };
        let mut old = Vec::new();
        replaced(&values("before", "h1"), &values("rotated-in", "h2"), &mut old);
        assert_eq!(old, ["before"; 3]);
    }
}
