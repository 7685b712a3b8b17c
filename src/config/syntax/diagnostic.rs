//! Positions in a file, and the errors and warnings that point at them.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::Format;
use super::excerpt::Excerpt;
use crate::sensitive::redact_urls;
use crate::task::SourceLine;

/// A message or a help may quote a key of any length.
const MAX_MESSAGE_BYTES: usize = 2000;

struct SourceFile {
    name: String,
    text: String,
    /// Where each line break is, once a position has been asked for.
    breaks: OnceLock<Vec<usize>>,
}

/// A range of bytes in a named text.
#[derive(Clone)]
pub struct Span {
    source: Arc<SourceFile>,
    range: Range<usize>,
    /// A value here is not to be shown.
    secret: bool,
    /// What follows was not parsed, so nothing tells its keys from its secrets.
    last_understood: bool,
}

impl Span {
    pub fn whole(name: &str, text: &str) -> Self {
        let source = SourceFile { name: name.into(), text: text.into(), breaks: OnceLock::new() };
        Self { source: source.into(), range: 0..text.len(), secret: false, last_understood: false }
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

    /// The offset of its first byte.
    pub fn start(&self) -> usize {
        self.range.start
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

    pub fn source_line(&self) -> SourceLine {
        SourceLine { file: self.source.name.clone(), line: self.line().0 }
    }

    /// Where the text of this string or heredoc begins; `None` unless it is in a configuration file.
    pub fn line_of_text(&self) -> Option<SourceLine> {
        let is_heredoc = self.source.text[self.range.clone()].starts_with("<<");
        let SourceLine { file, line } = self.source_line();
        Format::of(file.as_ref()).map(|_| SourceLine { file, line: line + usize::from(is_heredoc) })
    }

    pub(super) fn is_secret(&self) -> bool {
        self.secret
    }

    pub(super) fn file_text(&self) -> &str {
        &self.source.text
    }

    /// The line's number, counted from 1, and the offset at which it begins.
    fn line(&self) -> (usize, usize) {
        let SourceFile { text, breaks, .. } = &*self.source;
        let breaks = breaks.get_or_init(|| text.match_indices('\n').map(|(at, _)| at).collect());
        let before = &breaks[..breaks.partition_point(|&at| at < self.range.start)];
        (before.len() + 1, before.last().map_or(0, |at| at + 1))
    }
}

/// `file:line`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line().0)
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
        Self {
            severity: Severity::Error,
            message: presentable(&message.into()),
            help: None,
            span: None,
        }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    /// Says what to do about it.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(presentable(&help.into())), ..self }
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

fn presentable(text: &str) -> String {
    let text = redact_urls(text).into_owned();
    match text.floor_char_boundary(MAX_MESSAGE_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text,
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
            let (line, begin) = span.line();
            let Span { source, range, secret, last_understood } = span;
            let (text, focus) = (&source.text[begin..], range.start - begin..range.end - begin);
            let column = text[..focus.start].chars().count() + 1;
            // The excerpt's columns are not the file's, so the position is given apart from it.
            group = group.element(Origin::path(&source.name).line(line).char_column(column));
            if let Some(excerpt) = Excerpt::new(text, focus, *secret, *last_understood) {
                let focus = AnnotationKind::Primary.span(excerpt.focus);
                let snippet = Snippet::source(excerpt.text).line_start(line);
                group = group.element(snippet.annotation(focus));
            }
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
