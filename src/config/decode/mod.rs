//! Reads typed values out of syntax trees.
//!
//! To add a key outside a task, ask its [`Block`] for it: `block.get("port").unwrap_or(8558)`. That
//! one call makes the key known, merges it across files, converts it and reports its faults.

mod block;
mod duration;
mod value;

pub use block::Block;
pub use duration::PositiveDuration;
pub use value::{FromNode, Keyword, Spanned, parse_bool, word};

use super::Report;
use super::syntax::{Diagnostic, Entry, Form, Span, SyntaxNode, Value};
use crate::task::Values;
use crate::words;

/// The entries of an object.
pub fn entries(node: &SyntaxNode) -> Result<&[Entry], Diagnostic> {
    match &single(node).value {
        Value::Object(entries) => Ok(entries),
        _ => Err(value::mismatch(node, "a block")),
    }
}

/// The items of a list. A lone value stands for a list of one.
pub fn items(node: &SyntaxNode) -> &[SyntaxNode] {
    match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}

/// A list of one stands for its item.
fn single(node: &SyntaxNode) -> &SyntaxNode {
    if let [only] = items(node) { only } else { node }
}

/// Arguments for Terraform: their names are identifiers, and their values stay as written.
pub fn arguments(entries: &[&Entry], report: &Report) -> Values {
    for entry in entries {
        report.ok(identifier(&entry.key, &entry.key_span));
    }
    warn_of_repeats(entries.iter().copied(), report);
    Entry::to_json(entries.iter().copied())
}

pub fn identifier(name: &str, span: &Span) -> Result<(), Diagnostic> {
    crate::hcl2::is_identifier(name).then_some(()).ok_or_else(|| {
        span.error("this is not a name that Terraform accepts")
            .help("start with a letter or `_`, and go on with letters, digits, `_` and `-`")
    })
}

/// Warns of each key, at any depth, that replaces an earlier one.
pub fn warn_of_repeats<'a>(entries: impl IntoIterator<Item = &'a Entry>, report: &Report) {
    let mut seen = std::collections::HashSet::new();
    for entry in entries {
        if !seen.insert(&entry.key) && entry.form == Form::Attribute {
            report.add(repeated(entry));
        }
        for inner in items(&entry.node).iter().filter_map(|item| self::entries(item).ok()) {
            warn_of_repeats(inner, report);
        }
    }
}

fn repeated(entry: &Entry) -> Diagnostic {
    let message = format!("`{}` is set more than once, and the last value wins", entry.key);
    entry.key_span.warning(message).help("remove all but one")
}

/// An error for a `word` that is none of `known`, with the nearest of them.
pub fn unknown(span: &Span, message: String, word: &str, known: &[&str]) -> Diagnostic {
    let help = match words::nearest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    };
    span.error(message).help(help)
}
