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
