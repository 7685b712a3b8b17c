//! Finds the variables in variable files, which are HCL 2 or JSON. Terraform reads their values.
//! Any value may be a secret, so no error quotes one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::value::RawValue;

use crate::config::decode::{self, Spanned};
use crate::config::spec::Location;
use crate::config::syntax::{self, Diagnostic, Entry, Format, Span};
use crate::config::{Host, Report, files};
use crate::hcl2::{self, HclAttribute, HclError};
use crate::task::{Assignment, VariableSource, Variables};

/// The key of a comment in Terraform's JSON.
const COMMENT: &str = "//";

/// The files that one load has read, so that each is parsed once and its values are shared.
#[derive(Default)]
pub struct VariableFiles(RefCell<HashMap<PathBuf, Rc<VariableFile>>>);

pub struct VariableFile {
    pub variables: Variables,
    /// Where each variable's name is.
    pub spans: HashMap<String, Span>,
}

impl VariableFiles {
    /// The files of a `variable_files` list, in order. A fault inside a file is reported only once.
    pub fn read(&self, paths: &[String], at: &Location, host: &Host) -> Vec<Rc<VariableFile>> {
        let one = |path: &String| {
            let mut known = self.0.borrow_mut();
            if let Some(file) = known.get(&host.path(path)) {
                return Some(file.clone());
            }
            let text = files::terraform_text(host, Path::new(path));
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
        let whole = Span::whole(path, text).secret();
        // No HCL 2 file starts with a brace, so the content tells the format, whatever the extension.
        let read = if text.trim_start().starts_with('{') { in_json } else { in_hcl };
        let assignments = report.ok(read(text, whole, report)).unwrap_or_default();
        Self {
            spans: assignments.iter().map(|it| (it.value.name.clone(), it.span.clone())).collect(),
            variables: assignments.into_iter().map(|it| it.value).collect(),
        }
    }
}

type Assignments = Result<Vec<Spanned<Assignment>>, Diagnostic>;

fn in_json(text: &str, whole: Span, report: &Report) -> Assignments {
    let tree = syntax::parse_from(Format::Json, whole.clone())?;
    let entries = decode::entries(&tree)?.iter().filter(|entry| entry.key != COMMENT);
    decode::warn_of_repeats(entries.clone(), report);
    let written: HashMap<String, &RawValue> = serde_json::from_str(text)
        .map_err(|_| whole.at(0..0).last_understood().error("this is not valid JSON"))?;
    let assignment = |Entry { key, key_span, node, .. }: &Entry| {
        report.ok(decode::identifier(key, key_span))?;
        let text = hcl2::from_json(written.get(key)?.get());
        let source = Some(VariableSource { text, line: Some(key_span.source_line()) });
        let value = Assignment { name: key.clone(), outline: node.to_json(), source };
        Some(Spanned { value, span: key_span.clone() })
    };
    Ok(entries.filter_map(assignment).collect())
}

fn in_hcl(text: &str, whole: Span, report: &Report) -> Assignments {
    let body = hcl2::body(text).map_err(|HclError { offset, message }| {
        whole.at(offset..offset).last_understood().error(message)
    })?;
    for block in body.blocks {
        let span = whole.at(block.range.start..block.range.start + block.kind.len());
        report.add(span.error("a variable file cannot hold a block").help("write `name = { … }`"));
    }
    let assignment = |HclAttribute { name, name_range, expression }| {
        let span = whole.at(name_range);
        if !expression.is_constant() {
            let error = span.error(format!("the value of `{name}` has a reference or a function"));
            report.add(error.help("Terraform allows neither here; put text in double quotes"));
        }
        let (text, line) = (text[expression.range].to_owned(), Some(span.source_line()));
        let source = Some(VariableSource { text, line });
        Spanned { value: Assignment { name, outline: expression.outline, source }, span }
    };
    Ok(body.attributes.into_iter().map(assignment).collect())
}
