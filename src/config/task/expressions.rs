//! Checks a task's `inputs` as far as that takes no Terraform: their syntax, and the names that
//! they use.

use std::collections::BTreeMap;

use crate::config::decode::unknown;
use crate::config::spec::Location;
use crate::hcl2;
use crate::task::{Outputs, SourceLine, Task, TaskSpec, Variable};

/// Where each expression's first line is.
pub fn lines(spec: &TaskSpec, at: &Location) -> BTreeMap<String, SourceLine> {
    let names = spec.expressions.iter().flat_map(|all| all.keys());
    names.filter_map(|name| Some((name.clone(), at.at(name).span().line_of_text()?))).collect()
}

pub fn check(task: &Task, at: &Location) {
    let Some(expressions) = &task.expressions else { return };
    let fed = task.inputs.iter().filter(|input| input.role.reaches_module());
    let mut known = Vec::from_iter(fed.map(|input| input.variable.name()));
    known.extend(task.takes_outputs.then_some(Outputs::VARIABLE));
    known.extend(task.for_each.as_ref().map(|_| "each"));
    known.push("var");
    for (name, source) in expressions {
        let (span, source) = (at.at(name).span(), source.as_str().unwrap_or_default());
        if task.arguments.contains_key(name) || task.spec.variables.contains_key(name) {
            let error = format!("`{name}` is also in `arguments` or `variables`");
            at.report.add(at.at(name).key_span().error(error).help("set it in one place"));
        }
        let expression = hcl2::expression(source).map_err(|error| {
            let column = source[..error.offset].chars().count() + 1;
            span.error(format!("{error}, at character {column} of this expression")).help(
                r#"write a Terraform expression with no `${ }` around it; text needs its own quotes, as in "\"a\"""#,
            )
        });
        let used = at.report.ok(expression).into_iter().flat_map(|it| it.names);
        let Some(used) = used.map(|range| &source[range]).find(|it| !known.contains(it)) else {
            continue;
        };
        let is_data = used == Outputs::VARIABLE || Variable::ALL.iter().any(|it| it.name() == used);
        at.report.add(match is_data {
            // It would be empty, and the module would remove all that it has made.
            true => span
                .error(format!("this task does not give `{used}` to its module"))
                .help("add a `condition` or a `module_input` that feeds it"),
            false => unknown(&span, format!("`{used}` means nothing here"), used, &known),
        });
    }
    if task.variables.contains_key(Outputs::VARIABLE) {
        let error = at.key_span().error("with `inputs`, no variable can be called `outputs`");
        at.report.add(error.help("set it in `arguments` or `inputs`"));
    }
}
