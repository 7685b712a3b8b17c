//! A module's own arguments, from `variables`, `variable_files` and `arguments`.
//!
//! The first two are HCL 2, with constant expressions. Any value may be a secret, so no error
//! quotes one, nor passes on an evaluation error that might.

use std::collections::BTreeSet;
use std::path::Path;

use hcl::edit::{Span as _, parser};
use serde_json::Value;

use super::constant;
use crate::config::decode::{self, Block, FromNode, Spanned};
use crate::config::syntax::{self, Diagnostic, Format, Span};
use crate::config::{Host, Report, files};
use crate::task::{Input, StringMap, Values, Variable};

/// What a `module` block keeps for itself.
const RESERVED: &[&str] =
    &["count", "depends_on", "for_each", "lifecycle", "locals", "providers", "source", "version"];

/// A name, with its position, and a value.
type Assignment = (Spanned<String>, Value);

pub struct Decoded {
    pub variables: Values,
    /// The names in `sensitive_variables`.
    pub sensitive: BTreeSet<String>,
    /// The text of each variable that neither comes from a file nor is listed as hidden or sensitive.
    pub shown: StringMap,
    pub arguments: Values,
}

pub fn decode(task: &mut Block, inputs: &[Input], host: &Host) -> Decoded {
    let report = task.report;
    let (mut assignments, mut shown) = (Vec::new(), StringMap::new());
    for entry in task.block("variables").rest() {
        let name = Spanned { value: entry.key.clone(), span: entry.key_span.clone() };
        let value = String::from_node(&entry.node, report).and_then(|text| {
            shown.insert(entry.key.clone(), text.clone());
            let span = &entry.node.span;
            let not_constant = || {
                let help =
                    r#"text needs its own quotes, as in "\"a\""; `arguments` takes plain values"#;
                span.error("expected a constant HCL expression in a string").help(help)
            };
            constant::check_width(&text).map_err(|(_, limit)| span.error(limit))?;
            let expression = parser::parse_expr(text.trim()).map_err(|_| not_constant())?;
            let value = constant::evaluate(expression).map_err(|limit| span.error(limit))?;
            value.ok_or_else(not_constant)
        });
        assignments.extend(report.ok(value).map(|value| (name, value)));
    }
    for (name, value) in from_files(task, host) {
        shown.remove(&name.value);
        assignments.push((name, value));
    }
    let mut variables = Values::new();
    for (Spanned { value: name, span }, value) in assignments {
        report.ok(decode::identifier(&name, &span).and_then(|()| is_free(&name, &span, inputs)));
        variables.insert(name, value);
    }
    let mut hide = |key: &'static str| -> BTreeSet<String> {
        let names = task.get::<Vec<Spanned<String>>>(key).unwrap_or_default();
        for name in &names {
            shown.remove(&name.value);
            // A misspelt name would leave the secret on show.
            if !variables.contains_key(&name.value) {
                report.add(name.span.error("the task has no variable of this name"));
            }
        }
        names.into_iter().map(|name| name.value).collect()
    };
    hide("hidden_variables");
    let sensitive = hide("sensitive_variables");

    let entries = task.block("arguments").rest();
    for entry in &entries {
        report.ok(is_free(&entry.key, &entry.key_span, inputs));
        if variables.contains_key(&entry.key) {
            let message = format!("`{}` is also in `variables` or a variable file", entry.key);
            report.add(entry.key_span.error(message).help("set it in one place"));
        }
    }
    Decoded { variables, sensitive, shown, arguments: decode::arguments(&entries, report) }
}

fn is_free(name: &str, span: &Span, inputs: &[Input]) -> Result<(), Diagnostic> {
    let feeds = |input: &Input| input.role.reaches_module() && input.variable.name() == name;
    let owner = if RESERVED.contains(&name) {
        "Terraform reserves it"
    } else if name == Variable::Services.name() || inputs.iter().any(feeds) {
        "it carries the catalog's data"
    } else {
        return Ok(());
    };
    let error = span.error(format!("`{name}` cannot be set for the module: {owner}"));
    Err(error.help("use another name"))
}

/// What the task's `variable_files` assign, in order.
pub fn from_files(task: &mut Block, host: &Host) -> Vec<Assignment> {
    let (paths, report) = (task.few("variable_files"), task.report);
    paths.iter().filter_map(|path| report.ok(file(path, host, report))).flatten().collect()
}

fn file(
    path: &Spanned<String>,
    host: &Host,
    report: &Report,
) -> Result<Vec<Assignment>, Diagnostic> {
    let text = files::text(host, Path::new(&path.value)).map_err(|error| path.span.error(error))?;
    let source = Span::whole(&path.value, &text).secret();
    // No HCL 2 file starts with a brace, so the extension need not be asked.
    if text.trim_start().starts_with('{') {
        let tree = syntax::parse_from(Format::Json, source)?;
        let entries = decode::entries(&tree)?;
        decode::warn_of_repeats(entries, report);
        let assignments = entries.iter().map(|entry| {
            (
                Spanned { value: entry.key.clone(), span: entry.key_span.clone() },
                entry.node.to_json(),
            )
        });
        return Ok(assignments.collect());
    }

    let stop = |offset: usize, why: &str| source.at(offset..offset).last_understood().error(why);
    constant::check_width(&text).map_err(|(offset, limit)| stop(offset, &limit))?;
    let body = parser::parse_body(&text)
        .map_err(|error| stop(error.location().offset(), error.message()))?;
    for block in body.blocks() {
        let span = source.at(block.ident.span().unwrap_or_default());
        report.add(span.error("a variable file cannot hold a block").help("write `name = { … }`"));
    }
    let assignments = body.into_attributes().filter_map(|attribute| {
        let span = source.at(attribute.key.span().unwrap_or_default());
        let name = attribute.key.as_str().to_owned();
        let value = constant::evaluate(attribute.value).map_err(|limit| span.error(limit));
        let value = report.ok(value)?.ok_or_else(|| {
            span.error(format!("the value of `{name}` cannot be worked out")).help(
                "put text in double quotes, and use no function, reference or division by zero",
            )
        });
        Some((Spanned { value: name, span }, report.ok(value)?))
    });
    Ok(assignments.collect())
}
