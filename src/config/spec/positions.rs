//! Where each key of a spec was written, for the checks that need more than the key itself.

use std::collections::HashMap;

use crate::config::Report;
use crate::config::syntax::Span;

/// By path, such as `/condition/services/names/web`. A string in a list goes by its text.
#[derive(Default)]
pub struct Positions(HashMap<String, KeyPosition>);

struct KeyPosition {
    key: Span,
    value: Span,
    /// What messages call it, if it is a block.
    name: String,
    is_faulty: bool,
}

/// One path in a spec. If nothing was written there, its spans are those of the block around it.
pub struct Location<'a> {
    pub report: &'a Report,
    positions: &'a Positions,
    path: String,
}

impl Positions {
    pub fn root<'a>(&'a self, report: &'a Report) -> Location<'a> {
        Location { report, positions: self, path: String::new() }
    }

    /// Gives the span of the key that had this path before, if one did.
    pub(super) fn add(&mut self, path: &str, key: &Span, value: &Span) -> Option<Span> {
        let position = KeyPosition {
            key: key.clone(),
            value: value.clone(),
            name: String::new(),
            is_faulty: false,
        };
        self.0.insert(path.to_owned(), position).map(|earlier| earlier.key)
    }

    pub(super) fn mark_faulty(&mut self, path: &str) {
        if let Some(position) = self.0.get_mut(path) {
            position.is_faulty = true;
        }
    }

    pub(super) fn name(&mut self, path: &str, name: &str) {
        if let Some(position) = self.0.get_mut(path) {
            name.clone_into(&mut position.name);
        }
    }
}

impl Location<'_> {
    /// A key of this block, or a string of this list.
    pub fn at(&self, key: &str) -> Self {
        Self { path: format!("{}/{key}", self.path), ..*self }
    }

    /// It is true even if the value was wrong, and so is not in the spec.
    pub fn is_written(&self) -> bool {
        self.positions.0.contains_key(&self.path)
    }

    /// Whether the value has the wrong type, which has been reported.
    pub fn is_faulty(&self) -> bool {
        self.positions.0.get(&self.path).is_some_and(|position| position.is_faulty)
    }

    pub fn span(&self) -> Span {
        self.nearest().map_or_else(|| Span::whole("", ""), |it| it.value.clone())
    }

    pub fn key_span(&self) -> Span {
        self.nearest().map_or_else(|| Span::whole("", ""), |it| it.key.clone())
    }

    /// Reports that this block needs `what`.
    pub fn lacks(&self, what: &str) {
        if let Some(KeyPosition { value, name, .. }) = self.nearest() {
            self.report.add(value.error(format!("{name} needs {what}")));
        }
    }

    /// Warns of the deprecated `key` of this block, if it is written.
    pub fn warn_deprecated(&self, key: &str, advice: &str) {
        let at = self.at(key);
        if at.is_written() {
            self.report.add(at.key_span().warning(format!("`{key}` is deprecated")).help(advice));
        }
    }

    fn nearest(&self) -> Option<&KeyPosition> {
        let mut paths = std::iter::successors(Some(&*self.path), |it| Some(it.rsplit_once('/')?.0));
        paths.find_map(|path| self.positions.0.get(path))
    }
}
