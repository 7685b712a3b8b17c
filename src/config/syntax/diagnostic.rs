//! Positions in a file, and the errors and warnings that point at them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::excerpt::Excerpt;

struct Source {
    name: String,
    text: String,
}

/// A range of bytes in a named text.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<usize>,
    /// A value here is not to be shown.
    secret: bool,
    /// What follows was not parsed, so nothing tells its keys from its secrets.
    last_understood: bool,
}

impl Span {
    pub fn whole(name: &str, text: &str) -> Self {
        let source = Arc::new(Source { name: name.to_owned(), text: text.to_owned() });
        Self { source, range: 0..text.len(), secret: false, last_understood: false }
    }

    /// Other bytes of the same text.
    pub fn at(&self, range: Range<usize>) -> Self {
        let boundary = |offset| self.source.text.floor_char_boundary(offset);
        Self { range: boundary(range.start)..boundary(range.end), ..self.clone() }
    }

    pub fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    pub fn last_understood(self) -> Self {
        Self { last_understood: true, ..self }
    }

    pub fn same_file(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source)
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span: Some(self.clone()), ..Diagnostic::error(message) }
    }

    pub fn warning(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span: Some(self.clone()), ..Diagnostic::warning(message) }
    }

    pub(super) fn is_secret(&self) -> bool {
        self.secret
    }

    pub(super) fn file_text(&self) -> &str {
        &self.source.text
    }

    /// The line and the column, counted from 1.
    fn position(&self) -> (usize, usize) {
        let before = &self.source.text[..self.range.start];
        let column = before.chars().rev().take_while(|&letter| letter != '\n').count();
        (before.matches('\n').count() + 1, column + 1)
    }
}

/// `file:line`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.position().0)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning. `{}` shows it with the text that it is about, and `{:#}` on one line.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    message: String,
    help: Option<String>,
    span: Option<Span>,
}

impl Diagnostic {
    /// An error about no place in a file.
    pub fn error(message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), help: None, span: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    /// Says what to do about it.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// The file and the offset in it, to sort by.
    pub fn place(&self) -> Option<(&str, usize)> {
        self.span.as_ref().map(|span| (span.source.name.as_str(), span.range.start))
    }

    /// One line, with no position.
    pub fn brief(&self) -> String {
        let help = self.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        format!("{}{help}", self.message).replace(char::is_control, " ")
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            let place = self.span.as_ref().map(|span| format!("{span}: ")).unwrap_or_default();
            return write!(f, "{}{}", place.replace(char::is_control, " "), self.brief());
        }
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(&self.message));
        if let Some(span) = &self.span {
            let (line, column) = span.position();
            let Span { source, range, secret, last_understood } = span;
            let excerpt = Excerpt::new(&source.text, range.clone(), *secret, *last_understood);
            // The excerpt's columns are not the file's, so the position is given apart from it.
            let snippet = Snippet::source(excerpt.text).line_start(line);
            group = group
                .element(Origin::path(&source.name).line(line).char_column(column))
                .element(snippet.annotation(AnnotationKind::Primary.span(excerpt.focus)));
        }
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let text = Renderer::plain().render(&[group.elements(help)]);
        // A snippet with no path of its own gets an empty heading.
        f.write_str(
            &text.lines().filter(|line| line.trim() != ":::").collect::<Vec<_>>().join("\n"),
        )
    }
}

impl std::error::Error for Diagnostic {}
