//! Leads from a line that tfsync has written back to the line that a person wrote.

use std::ops::Range;

use super::{ROOT_INPUTS, ROOT_VALUES, RootModule, TASK_VALUES};
use crate::hcl2::{self, HclAttribute};
use crate::task::{SourceLine, Task};

pub struct LineOrigin {
    /// Such as `tfsync.hcl:12, in the input "targets"`.
    pub place: String,
    /// The lines of the rendered file that are the person's own text.
    pub lines: Range<usize>,
}

impl RootModule {
    /// `None` unless that line of that file is part of an input or of a variable's value.
    pub fn origin(&self, task: &Task, file: &str, line: usize) -> Option<LineOrigin> {
        let input = |name: &str, lines| {
            describe("input", name, task.expression_lines.get(name), line, lines)
        };
        if file == ROOT_INPUTS {
            return Some(input(self.input_names.iter().nth(line.checked_sub(1)?)?, line..line));
        }
        let values = if task.root.is_some() { ROOT_VALUES } else { TASK_VALUES };
        let is_traced = file == self.main.name || file == values;
        let text = &self.files.iter().find(|it| is_traced && it.name == file)?.text;
        let breaks = Vec::from_iter(text.match_indices('\n').map(|(at, _)| at));
        let line_at = |offset: usize| breaks.partition_point(|at| *at < offset) + 1;
        let lines =
            |it: &HclAttribute| line_at(it.name_range.start)..line_at(it.expression.range.end) + 1;
        let body = hcl2::body(text).ok()?;
        let blocks = body.blocks.iter().filter(|it| ["module", "locals"].contains(&&*it.kind));
        let mut all = body.attributes.iter().chain(blocks.flat_map(|it| &it.body.attributes));
        let found = all.find(|it| lines(it).contains(&line))?;
        let (name, lines) = (&found.name, lines(found));
        match file {
            // An input's first and last lines only bind its names.
            _ if file == self.main.name => {
                self.input_names.contains(name).then(|| input(name, lines.start + 1..lines.end - 1))
            }
            _ => Some(describe(
                "variable",
                name,
                task.variables.source(name)?.line.as_ref(),
                line,
                lines,
            )),
        }
    }
}

fn describe(
    what: &str,
    name: &str,
    start: Option<&SourceLine>,
    line: usize,
    lines: Range<usize>,
) -> LineOrigin {
    let offset = if lines.contains(&line) { line - lines.start } else { 0 };
    let position = start.map(|it| format!("{}:{}, in ", it.file, it.line + offset));
    LineOrigin { place: format!("{}the {what} {name:?}", position.unwrap_or_default()), lines }
}
