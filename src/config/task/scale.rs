//! Checks the keys that make several tasks or states of one task: `for_each` and `slice_size`.

use serde_json::json;

use super::TaskContext;
use crate::builtin;
use crate::config::spec::Location;
use crate::task::{Generated, Input, Task, Variable};

/// They leave room for the name of a child, and for the number of a slice.
const MAX_PARENT_BYTES: usize = 80;
const MAX_SLICED_BYTES: usize = 180;

pub fn check(task: &Task, at: &Location, context: &TaskContext) {
    let refuse = |key: &str, why: &str, help: &str| {
        at.report.add(at.at(key).key_span().error(why.to_owned()).help(help.to_owned()));
    };
    let longest = task.name.as_str().len().max(task.state_name().as_str().len());
    let services = task.inputs.iter().find(|input| input.variable == Variable::Services);
    let has_services = |is_fit: fn(&Input) -> bool| services.is_some_and(is_fit);
    let arguments = json!(task.arguments).to_string();
    for (key, is_set, limit) in [
        ("for_each", task.for_each.is_some(), MAX_PARENT_BYTES),
        ("slice_size", task.slice_size.is_some(), MAX_SLICED_BYTES),
    ] {
        if is_set && task.root.is_some() {
            refuse(
                key,
                &format!("a `root` has one state, so it cannot have `{key}`"),
                "use a `module`",
            );
        }
        if is_set && longest > limit {
            refuse(
                key,
                &format!("with `{key}`, a task's name has at most {limit} bytes"),
                "shorten it",
            );
        }
    }
    if task.for_each.is_some() {
        if !has_services(|input| input.role.triggers()) {
            refuse(
                "for_each",
                "`for_each` needs a condition on services",
                "add `condition \"services\"`",
            );
        }
        if arguments.contains("${each.key}") {
            refuse(
                "arguments",
                "`each.key` can be any text, so only `inputs` can have it",
                "write `${each.name}` here",
            );
        } else if builtin::find(&task.module).is_some()
            && !arguments.contains(Generated::PLACEHOLDER)
        {
            refuse(
                "for_each",
                "every child of this task would write the same file",
                "put `${each.name}` into its path",
            );
        }
    } else if task.spec.removal.destroy_after.is_some() {
        let warning = at
            .at("removal")
            .at("destroy_after")
            .key_span()
            .warning("only a task with `for_each` uses this");
        at.report.add(warning.help("remove it"));
    }
    if task.slice_size.is_some() {
        if !has_services(|input| input.role.reaches_module()) {
            refuse(
                "slice_size",
                "this task gives its module no instances to split",
                "remove the key",
            );
        }
        if context.is_cloud {
            let why =
                "the `terraform-cloud` driver cannot record in a state which instances it has";
            refuse("slice_size", why, "use `driver \"terraform\"`, or `for_each`");
        }
    }
}
