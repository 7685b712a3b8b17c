//! A position in HCL 2 text, and the tokens that start there.

use std::ops::Range;

use unicode_ident::{is_xid_continue, is_xid_start};

use super::HclError;

pub const MAX_DEPTH: usize = 64;

pub struct Scanner<'a> {
    pub text: &'a str,
    /// The end of the last token.
    pub at: usize,
    depth: usize,
    /// Inside brackets a line break is a blank. In a body or an object it ends an item.
    pub ignores_newlines: bool,
    /// The names that the enclosing `for`s bind.
    pub bound: Vec<&'a str>,
    /// What the current expression has so far; see `Expression`.
    pub names: Vec<Range<usize>>,
    pub has_call: bool,
    pub strings: Vec<String>,
}

/// The identifier that `text` starts with; empty if there is none.
pub fn identifier(text: &str) -> &str {
    if !text.starts_with(|first| is_xid_start(first) || first == '_') {
        return "";
    }
    &text[..text.find(|next| !is_xid_continue(next) && next != '-').unwrap_or(text.len())]
}

impl<'a> Scanner<'a> {
    pub fn new(at: usize, text: &'a str) -> Self {
        let (bound, names, has_call, strings) = Default::default();
        Self { text, at, depth: 0, ignores_newlines: false, bound, names, has_call, strings }
    }

    /// The text from the next token on.
    pub fn ahead(&self) -> &'a str {
        self.past_blanks(self.ignores_newlines)
    }

    fn past_blanks(&self, past_newlines: bool) -> &'a str {
        let mut rest = &self.text[self.at..];
        loop {
            rest = match rest.as_bytes() {
                [b' ' | b'\t' | b'\r', ..] => &rest[1..],
                [b'\n', ..] if past_newlines => &rest[1..],
                [b'#', ..] | [b'/', b'/', ..] => &rest[rest.find('\n').unwrap_or(rest.len())..],
                [b'/', b'*', ..] => match rest[2..].split_once("*/") {
                    Some((_, after)) => after,
                    None => return rest,
                },
                _ => return rest,
            };
        }
    }

    pub fn next_offset(&self) -> usize {
        self.text.len() - self.ahead().len()
    }

    pub fn peek(&self) -> Option<char> {
        self.ahead().chars().next()
    }

    pub fn skip_lines(&mut self) {
        self.at = self.text.len() - self.past_blanks(true).len();
    }

    /// Takes the first `length` bytes of `ahead` as a token.
    pub fn take(&mut self, length: usize) -> Range<usize> {
        let start = self.next_offset();
        self.at = start + length;
        start..self.at
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.ahead().starts_with(token).then(|| self.take(token.len())).is_some()
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        identifier(self.ahead()) == word && self.eat(word)
    }

    pub fn identifier(&mut self) -> Option<Range<usize>> {
        let length = identifier(self.ahead()).len();
        (length > 0).then(|| self.take(length))
    }

    pub fn expect(&mut self, token: &str, what: &str) -> Result<(), HclError> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(what)) }
    }

    pub fn end(&self, what: &str) -> Result<(), HclError> {
        if self.ahead().is_empty() { Ok(()) } else { Err(self.expected(what)) }
    }

    pub fn expected(&self, what: &str) -> HclError {
        HclError { offset: self.next_offset(), message: format!("expected {what}") }
    }

    pub fn too_deep(&self) -> HclError {
        HclError { offset: self.at, message: format!("this nests over {MAX_DEPTH} levels deep") }
    }

    /// Reads what is inside a pair of brackets, with the closing one if `read` takes it.
    pub fn nested<T>(
        &mut self,
        ignores_newlines: bool,
        read: impl FnOnce(&mut Self) -> Result<T, HclError>,
    ) -> Result<T, HclError> {
        if self.depth == MAX_DEPTH {
            return Err(self.too_deep());
        }
        let outer = std::mem::replace(&mut self.ignores_newlines, ignores_newlines);
        self.depth += 1;
        let inner = read(self);
        self.depth -= 1;
        self.ignores_newlines = outer;
        inner
    }
}
