//! What the two parsers share: a position in the text, the depth, and whether it holds secrets.

use super::{Diagnostic, MAX_DEPTH, Span};

pub type ParseResult<T> = Result<T, Diagnostic>;

/// Blocks whose values are free-form, so that any of them may be a secret.
pub const SECRET_BLOCKS: &[&str] = &[
    "arguments",
    "auth",
    "backend",
    "kv",
    "notify",
    "provider",
    "task_env",
    "terraform_provider",
    "variables",
];
const SECRET_WORDS: &[&str] = &["passw", "secret", "token"];

pub struct Cursor<'a> {
    source: &'a Span,
    pub at: usize,
    depth: usize,
    secret: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Span) -> Self {
        Self { source, at: 0, depth: 0, secret: source.is_secret() }
    }

    pub fn rest(&self) -> &'a str {
        &self.source.file_text()[self.at..]
    }

    pub fn since(&self, start: usize) -> &'a str {
        &self.source.file_text()[start..self.at]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn bump(&mut self) -> Option<char> {
        self.peek().inspect(|next| self.at += next.len_utf8())
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        if found {
            self.at += prefix.len();
        }
        found
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.at;
        self.at += self.rest().find(|next| !wanted(next)).unwrap_or(self.rest().len());
        self.since(start)
    }

    /// From `start` to here.
    pub fn span(&self, start: usize) -> Span {
        let span = self.source.at(start..self.at);
        if self.secret { span.secret() } else { span }
    }

    pub fn error(&self, start: usize, message: impl Into<String>) -> Diagnostic {
        self.span(start).last_understood().error(message)
    }

    /// An error at the next character. That may be the tail of a badly quoted secret.
    pub fn expected(&mut self, what: &str) -> Diagnostic {
        let start = self.at;
        let end = if self.bump().is_none() { ", but the text ends" } else { "" };
        self.span(start).secret().last_understood().error(format!("expected {what}{end}"))
    }

    /// Parses the contents of the bracket or label that began at `start`.
    pub fn nested<T>(
        &mut self,
        start: usize,
        parse: impl FnOnce(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(start, format!("nested more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses the value of `key`.
    pub fn under<T>(&mut self, key: &str, parse: impl FnOnce(&mut Self) -> T) -> T {
        let (outer, key) = (self.secret, key.to_ascii_lowercase());
        self.secret |= SECRET_BLOCKS.contains(&key.as_str())
            || SECRET_WORDS.iter().any(|word| key.contains(word));
        let parsed = parse(self);
        self.secret = outer;
        parsed
    }
}
