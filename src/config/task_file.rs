//! Reads the file of `task create` into the API's task object. Unknown keys are passed on as they
//! are written, since the daemon may know more keys than this program.

use std::path::Path;

use super::decode::Block;
use super::spec::{self, no_longer_supported};
use super::syntax::{self, Diagnostic, Format, SyntaxNode};
use super::task::VariableFiles;
use super::{ConfigError, Host, Report, files};
use crate::task::spec::{SpecBlock, TASK_KEYS};
use crate::task::{TaskName, TaskSpec, Values, Variables};

pub struct TaskFile {
    pub name: TaskName,
    /// The task's keys, without `variable_files`.
    pub task: Values,
    /// What the variable files assign. Any of it may be a secret.
    pub from_files: Variables,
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

fn decode(tree: &SyntaxNode, host: &Host, report: &Report) -> Option<TaskFile> {
    let mut block = Block::new("`task`", [tree], report);
    let advice = "write `condition \"services\" { names = […] }`, or beside another condition \
                  `module_input \"services\"`";
    no_longer_supported(&mut block, "services", advice);
    for entry in block.all("working_dir") {
        let error = entry.key_span.error("a task that is created at run time has no `working_dir`");
        report.add(error.help("remove it; the task gets a directory in the daemon's own"));
    }
    let (mut task, positions) = spec::read_request(&mut block, &TASK_KEYS);
    let TaskSpec { name, variable_files, .. } = TaskSpec::from_values(&task);
    task.shift_remove("variable_files");

    let (at, mut variables) = (positions.root(report), Variables::default());
    for file in VariableFiles::default().read(&variable_files, &at.at("variable_files"), host) {
        variables.overlay(&file.variables);
    }
    task.contains_key("name").then(|| TaskFile { name, task, from_files: variables })
}
