//! Reads the file of `task create` into the API's task object.
//!
//! Only spelling changes here: labels become keys, and CTS's loose types become strict ones. Every
//! other key is passed on as written, so the daemon alone decides what a task may hold.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::decode::{Block, FromNode, Parsed};
use super::syntax::{self, Diagnostic, Entry, Format, Node};
use super::task::variables_from_files;
use super::{ConfigError, Host, Report, files};
use crate::task::{TaskName, Values};

pub struct TaskFile {
    pub name: TaskName,
    /// Without `variable_files`.
    pub task: Values,
    /// What the variable files assign. Any of it may be a secret.
    pub file_values: Values,
}

pub fn read(path: &Path) -> Result<(TaskFile, Vec<Diagnostic>), ConfigError> {
    let (host, report, name) = (Host::current()?, Report::default(), path.display().to_string());
    let unnamed = || Diagnostic::error(format!("the name {name} must end in .hcl or .json"));
    let format = Format::of(path).ok_or_else(unnamed)?;
    let text = files::text(&host, path).map_err(Diagnostic::error)?;
    let tree = syntax::parse(format, &name, &text)?;

    let mut root = Block::new("the file", [&tree], &report);
    let tasks = root.repeated("task");
    // The file may be a whole configuration; its other settings belong to the daemon.
    root.rest();
    drop(root);
    let file = match tasks[..] {
        [task] => decode(task, &host, &report),
        [] => report.ok(Err(Diagnostic::error(format!("{name} does not contain a task")))),
        [_, second, ..] => report.ok(Err(second.span.error(format!(
            "a task file cannot contain more than 1 task, contains {} tasks",
            tasks.len()
        )))),
    };
    report.finish(file)
}

fn decode(tree: &Node, host: &Host, report: &Report) -> Option<TaskFile> {
    let mut block = Block::new("`task`", [tree], report);
    refuse_old(&mut block, "source", "write `module`");
    refuse_old(&mut block, "source_input", "write `module_input`");
    let advice = "write `condition \"services\" { names = […] }`, or beside another condition \
                  `module_input \"services\"`";
    refuse_old(&mut block, "services", advice);
    for entry in block.all("working_dir") {
        let error = entry.key_span.error("a task that is created at run time has no `working_dir`");
        report.add(error.help("remove it; the task gets a directory in the daemon's own"));
    }

    let name: Option<Parsed<TaskName>> = block.require("name");
    let mut task = Values::new();
    task.extend(name.iter().map(|Parsed(name)| ("name".to_owned(), name.as_str().into())));
    copy::<String>(&mut block, &mut task, &["description", "module", "version", "timeout", "lock"]);
    copy::<bool>(&mut block, &mut task, &["enabled"]);
    let lists = ["providers", "depends_on", "sensitive_variables", "hidden_variables"];
    copy::<Vec<String>>(&mut block, &mut task, &lists);
    copy::<BTreeMap<String, String>>(&mut block, &mut task, &["variables"]);
    for key in ["condition", "module_input"] {
        let kinds = labelled(&mut block, key);
        task.extend((!kinds.is_empty()).then(|| (key.to_owned(), kinds.into())));
    }
    nested(&mut block, &mut task, "buffer_period", |from, to| {
        copy::<bool>(from, to, &["enabled"]);
        copy::<String>(from, to, &["min", "max"]);
    });
    safety(&mut block, &mut task);

    let assignments = variables_from_files(&mut block, host).into_iter();
    let file_values = assignments.map(|(name, value)| (name.value, value)).collect();
    Some(TaskFile { task: with_rest(task, block), name: name?.0, file_values })
}

fn labelled(task: &mut Block, key: &'static str) -> Values {
    let mut kinds = Values::new();
    for label in task.labelled(key) {
        let mut block = Block::new(&format!("`{key}`"), [&label.node], task.report);
        refuse_old(&mut block, "source_includes_var", "write `use_as_module_input`");
        let mut object = Values::new();
        let texts = ["regexp", "path", "cron", "datacenter", "namespace", "filter"];
        copy::<String>(&mut block, &mut object, &texts);
        copy::<bool>(&mut block, &mut object, &["recurse", "use_as_module_input"]);
        copy::<Vec<String>>(&mut block, &mut object, &["names", "ignore_changes"]);
        let maps = ["node_meta", "cts_user_defined_meta"];
        copy::<BTreeMap<String, String>>(&mut block, &mut object, &maps);
        if kinds.insert(label.key.replace('-', "_"), with_rest(object, block).into()).is_some() {
            let error = label.key_span.error(format!("a second `{key}` of this type"));
            task.report.add(error.help("keep one"));
        }
    }
    kinds
}

fn safety(block: &mut Block, task: &mut Values) {
    nested(block, task, "retry", |from, to| copy::<String>(from, to, &["min", "max"]));
    nested(block, task, "drift", |from, to| {
        copy::<String>(from, to, &["interval"]);
        copy::<bool>(from, to, &["repair"]);
    });
    nested(block, task, "guard", |from, to| {
        copy::<usize>(from, to, &["min_instances", "max_shrink_percent", "max_destroy"]);
        copy::<String>(from, to, &["approval"]);
    });
    let mut hooks = BTreeMap::<&str, Vec<Values>>::new();
    for label in block.labelled("hook") {
        let (mut from, mut to) = (Block::new("`hook`", [&label.node], block.report), Values::new());
        copy::<Vec<String>>(&mut from, &mut to, &["command"]);
        copy::<String>(&mut from, &mut to, &["url", "timeout"]);
        hooks.entry(&label.key).or_default().push(with_rest(to, from));
    }
    task.extend((!hooks.is_empty()).then(|| ("hook".to_owned(), serde_json::json!(hooks))));
}

/// Copies the block `key` if it is written, with `typed` for the keys that are known.
fn nested(
    from: &mut Block,
    to: &mut Values,
    key: &'static str,
    typed: fn(&mut Block, &mut Values),
) {
    let (mut block, mut object) = (from.block(key), Values::new());
    if block.is_written() {
        typed(&mut block, &mut object);
        to.insert(key.to_owned(), with_rest(object, block).into());
    }
}

/// Copies those of `keys` that are set, each as a `T`.
fn copy<T: FromNode + serde::Serialize>(from: &mut Block, to: &mut Values, keys: &[&'static str]) {
    for &key in keys {
        to.extend(from.get::<T>(key).map(|value| (key.to_owned(), serde_json::json!(value))));
    }
}

fn with_rest(mut object: Values, mut block: Block) -> Values {
    let rest = Entry::to_json(block.rest()).into_iter().filter(|(_, value)| *value != Value::Null);
    object.extend(rest.map(|(key, value)| (key.to_ascii_lowercase(), value)));
    object
}

fn refuse_old(block: &mut Block, key: &'static str, advice: &str) {
    for entry in block.all(key) {
        let message = format!("the '{key}' field in the task block is no longer supported");
        block.report.add(entry.key_span.error(message).help(advice));
    }
}
