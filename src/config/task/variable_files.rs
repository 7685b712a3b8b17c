//! Reads variable files, which are HCL 2 with constant expressions, or JSON. Any value may be a
//! secret, so no error quotes one, nor passes on an evaluation error that might.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hcl::edit::{Span as _, parser};
use serde_json::Value;

use super::constant;
use crate::config::decode::{self, Spanned};
use crate::config::spec::Location;
use crate::config::syntax::{self, Diagnostic, Format, Span};
use crate::config::{Host, Report, files};
use crate::task::{Values, Variables};

/// The files that one load has read, so that each is parsed once and its values are shared.
#[derive(Default)]
pub struct VariableFiles(RefCell<HashMap<PathBuf, Rc<VariableFile>>>);

pub struct VariableFile {
    pub variables: Variables,
    /// Where each variable's name is.
    pub spans: HashMap<String, Span>,
}

/// A name, with its position, and a value.
type Assignment = (Spanned<String>, Value);

impl VariableFiles {
    /// The files of a `variable_files` list, in order. A fault inside a file is reported only once.
    pub fn read(&self, paths: &[String], at: &Location, host: &Host) -> Vec<Rc<VariableFile>> {
        let one = |path: &String| {
            let mut known = self.0.borrow_mut();
            if let Some(file) = known.get(&host.path(path)) {
                return Some(file.clone());
            }
            let text = files::text(host, Path::new(path));
            let text = at.report.ok(text.map_err(|error| at.at(path).span().error(error)))?;
            let file = Rc::new(VariableFile::parse(path, &text, at.report));
            known.insert(host.path(path), file.clone());
            Some(file)
        };
        paths.iter().filter_map(one).collect()
    }
}

impl VariableFile {
    fn parse(path: &str, text: &str, report: &Report) -> Self {
        let (mut values, mut spans) = (Values::new(), HashMap::new());
        for (name, value) in report.ok(assignments(path, text, report)).unwrap_or_default() {
            report.ok(decode::identifier(&name.value, &name.span));
            values.insert(name.value.clone(), value);
            spans.insert(name.value, name.span);
        }
        Self { variables: values.into(), spans }
    }
}

fn assignments(path: &str, text: &str, report: &Report) -> Result<Vec<Assignment>, Diagnostic> {
    let source = Span::whole(path, text).secret();
    // No HCL 2 file starts with a brace, so the content tells the format, whatever the extension.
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
    constant::check_width(text).map_err(|(offset, limit)| stop(offset, &limit))?;
    let body = parser::parse_body(text)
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
