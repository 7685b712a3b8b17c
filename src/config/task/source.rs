//! Checks what a task runs: its `module`, or its `root`.

use super::TaskContext;
use crate::builtin;
use crate::config::Host;
use crate::config::decode::unknown;
use crate::config::spec::Location;
use crate::task::{Task, is_local_source};

pub fn check(task: &Task, at: &Location, context: &TaskContext) {
    match (at.at("module").is_written(), &task.root) {
        (true, None) => check_module(task, at, &context.host),
        (false, Some(_)) => check_root(task, at, context),
        (false, None) if at.at("root").is_faulty() => {}
        (false, None) => at.lacks("`module`"),
        (true, Some(_)) => {
            let error =
                at.at("root").key_span().error("a task has a `module` or a `root`, not both");
            at.report.add(error.help("remove one of them"));
        }
    }
}

fn check_module(task: &Task, at: &Location, host: &Host) {
    let (source, span, report) = (&task.module, at.at("module").span(), at.report);
    if let Some(name) = source.strip_prefix(builtin::PREFIX) {
        if builtin::find(source).is_none() {
            let known = builtin::ALL.each_ref().map(|module| module.name);
            let message = format!("there is no built-in module `{name}`");
            report.add(unknown(&span, message, name, &known));
        } else if task.version.is_some() {
            let error = span.error("a built-in module has the version of tfsync");
            report.add(error.help("remove the task's `version`"));
        }
    } else if is_local_source(source) {
        warn_if_missing(source, &at.at("module"), host);
    } else if host.path(source).is_dir() {
        let warning = span.warning("Terraform will not take this for the directory of that name");
        report.add(warning.help(format!("write \"./{source}\" if that is meant")));
    }
    let of_root = [
        ("workspace", task.workspace.is_some()),
        ("backend_config", !task.backend_config.is_empty()),
    ];
    for (key, _) in of_root.into_iter().filter(|(_, is_set)| *is_set) {
        let error = at.at(key).key_span().error(format!("only a task with a `root` has `{key}`"));
        report
            .add(error.help("a module's state is in the driver's backend, under the task's name"));
    }
}

fn check_root(task: &Task, at: &Location, context: &TaskContext) {
    let (written, span, report) = (task.source(), at.at("root").span(), at.report);
    if context.is_cloud {
        let error = span.error("the `terraform-cloud` driver cannot run a `root`");
        report.add(error.help("use `driver \"terraform\"`, or a `module` with `inputs`"));
    }
    if written.contains("::") || written.contains("://") {
        report.add(span.error("a root is a directory on this machine").help("check it out first"));
    } else {
        warn_if_missing(written, &at.at("root"), &context.host);
    }
    if task.run_dir() == task.working_dir {
        let error = span.error("this is also the task's directory, into which tfsync writes");
        report.add(error.help("give the task another `working_dir`"));
    }
    if task.version.is_some() {
        report.add(at.at("version").key_span().error("a root has no `version`").help("remove it"));
    }
    // The commit on a firewall is tfsync's own work, and needs the settings.
    for provider in task.providers.iter().filter(|it| !it.arguments.is_empty() && !it.auto_commit) {
        let error = at.at("providers").at(&provider.id).span().error(
            "a root has its own provider blocks, so it would not get this provider's settings",
        );
        report.add(error.help("list only providers that have nothing but `task_env`"));
    }
}

fn warn_if_missing(dir: &str, at: &Location, host: &Host) {
    if !host.path(dir).is_dir() {
        let warning =
            at.span().warning(format!("there is no directory {}", host.path(dir).display()));
        at.report.add(warning.help("a relative path starts at the current directory"));
    }
}
