//! Whole configurations, loaded from a scratch directory with an environment of their own.

mod catalogs;
mod errors;
mod fuzz;
mod limits;
mod machine_sets;
mod settings;
mod tasks;

use std::fs;

use super::*;

/// Loads `files`, of which those in `conf/` are the configuration.
fn load_files(files: &[(&str, &str)], env: &[(&str, &str)]) -> Result<Loaded, ConfigError> {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("conf")).unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let env = env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    load_on(&Host { dir: dir.path().to_owned(), env, cores: 1 }, &["conf".into()])
}

fn loaded(text: &str) -> Loaded {
    load_files(&[("conf/a.hcl", text)], &[]).unwrap_or_else(|error| panic!("{error}"))
}

fn refusal(text: &str) -> String {
    load_files(&[("conf/a.hcl", text)], &[]).err().unwrap().to_string()
}

fn warnings(text: &str) -> String {
    loaded(text).warnings.iter().map(|warning| format!("{warning:#}\n")).collect()
}

/// A task with `body`.
fn task(body: &str) -> String {
    format!("task {{\nname = \"t\" module = \"a/b/c\"\n{body}\n}}\n")
}

/// The task `t` on the service `web`, with `keys` added, beside the top-level text `config`.
pub fn test_task(config: &str, keys: serde_json::Value) -> Task {
    let condition = serde_json::json!({ "services": { "names": ["web"] } });
    let mut block = serde_json::json!({ "name": "t", "module": "a/b/c", "condition": condition });
    block.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    loaded(&format!("port = 0\n{config}")).rules.decode(&block).unwrap().0
}
