//! Resolves a task's `variables` and `variable_files`, and checks them against its `arguments`.
//! Any value may be a secret, so no error quotes one.

use super::VariableFiles;
use crate::config::Host;
use crate::config::spec::Location;
use crate::config::syntax::{Diagnostic, Span};
use crate::hcl2::{self, Expression};
use crate::task::{Assignment, Input, TaskSpec, Variable, VariableSource, Variables};

/// The arguments of a `module` block that are Terraform's own.
const RESERVED: &[&str] =
    &["count", "depends_on", "for_each", "lifecycle", "locals", "providers", "source", "version"];

pub fn resolve(
    spec: &TaskSpec,
    at: &Location,
    inputs: &[Input],
    host: &Host,
    files: &VariableFiles,
) -> Variables {
    let (report, inline_at, arguments_at) = (at.report, at.at("variables"), at.at("arguments"));
    let inline = spec.variables.iter().filter_map(|(name, text)| {
        report.ok(assignment(name, text.as_str()?, &inline_at.at(name).span()))
    });
    let mut variables = Variables::from_iter(inline);
    let files = files.read(&spec.variable_files, &at.at("variable_files"), host);
    files.iter().for_each(|file| variables.overlay(&file.variables));

    let expressions_at = at.at("inputs");
    for (name, owner) in taken_names(spec, inputs) {
        let blocks = [(&spec.variables, &inline_at), (&spec.arguments, &arguments_at)];
        let blocks =
            blocks.into_iter().chain(spec.expressions.iter().map(|it| (it, &expressions_at)));
        let blocks = blocks.filter(|(values, _)| values.contains_key(name));
        let in_files = files.iter().filter_map(|file| file.spans.get(name).cloned());
        for span in blocks.map(|(_, at)| at.at(name).key_span()).chain(in_files) {
            let error = span.error(format!("`{name}` cannot be set for the module: {owner}"));
            report.add(error.help("use another name"));
        }
    }
    for (key, names) in [
        ("hidden_variables", &spec.hidden_variables),
        ("sensitive_variables", &spec.sensitive_variables),
    ] {
        // A misspelt name would leave the secret on show.
        for name in names.iter().filter(|name| !variables.contains_key(name)) {
            report.add(at.at(key).at(name).span().error("the task has no variable of this name"));
        }
    }
    for name in spec.arguments.keys().filter(|name| variables.contains_key(name)) {
        let message = format!("`{name}` is also in `variables` or a variable file");
        report.add(arguments_at.at(name).key_span().error(message).help("set it in one place"));
    }
    variables
}

fn assignment(name: &str, text: &str, span: &Span) -> Result<Assignment, Diagnostic> {
    let expression = hcl2::expression(text).ok().filter(Expression::is_constant);
    let Expression { range, outline, .. } = expression.ok_or_else(|| {
        let help = r#"text needs its own quotes, as in "\"a\""; `arguments` takes plain values"#;
        span.error("expected a constant HCL expression in a string").help(help)
    })?;
    let text = &text[range];
    // Outside brackets, a line break would end it.
    let text = if text.contains('\n') { format!("({text}\n)") } else { text.to_owned() };
    let source = Some(VariableSource { text, line: span.line_of_text() });
    Ok(Assignment { name: name.to_owned(), outline, source })
}

/// The names that no variable or argument can have, each with the reason.
fn taken_names(
    spec: &TaskSpec,
    inputs: &[Input],
) -> impl Iterator<Item = (&'static str, &'static str)> {
    let fed = inputs.iter().filter(|input| input.role.reaches_module()).map(|it| it.variable);
    let fed = fed.filter(|variable| *variable != Variable::Services).chain([Variable::Services]);
    let fed = fed.filter(|_| spec.expressions.is_none());
    let fed = fed.map(|variable| (variable.name(), "it carries the catalog's data"));
    RESERVED.iter().map(|name| (*name, "Terraform reserves it")).chain(fed)
}
