//! Quoted strings and heredocs. Each gives its text, unless it has an interpolation or a directive.

use super::HclError;
use super::scanner::{MAX_DEPTH, Scanner, identifier};

#[derive(Default)]
struct TemplateText {
    /// The text since the last interpolation or directive.
    piece: String,
    is_computed: bool,
    /// For each `if` or `for` that has not ended, its closing word and how many names were bound.
    open: Vec<(&'static str, usize)>,
}

impl Scanner<'_> {
    /// Starts after the opening quote.
    pub(super) fn string(&mut self) -> Result<Option<String>, HclError> {
        let (start, mut text) = (self.at - 1, TemplateText::default());
        loop {
            match self.text.as_bytes().get(self.at) {
                None | Some(b'\n') => {
                    return Err(unclosed(start, "this string has no closing `\"`"));
                }
                Some(b'"') => {
                    self.at += 1;
                    return self.finish(start, text);
                }
                Some(b'\\') => text.piece.push(self.escape()?),
                Some(_) => self.part(&mut text)?,
            }
        }
    }

    /// Starts after the `<<`, and stops before the line break that follows the closing word.
    pub(super) fn heredoc(&mut self) -> Result<Option<String>, HclError> {
        let (start, mut text) = (self.at - 2, TemplateText::default());
        let opening = self.text[self.at..].split_inclusive('\n').next().unwrap_or_default();
        let word = opening.strip_prefix('-').unwrap_or(opening).trim_end_matches(['\r', '\n']);
        if word.is_empty() || identifier(word) != word {
            return Err(unclosed(start, "expected one word after `<<`, and then a new line"));
        }
        self.at += opening.len();
        loop {
            let Some(line) = self.text[self.at..].split_inclusive('\n').next() else {
                return Err(unclosed(start, "this heredoc has no closing line"));
            };
            if line.trim() == word {
                self.at += line.trim_end().len();
                if opening.starts_with('-') {
                    text.piece = unindented(&text.piece);
                }
                return self.finish(start, text);
            }
            while self.at < self.text.len() {
                self.part(&mut text)?;
                if self.text.as_bytes()[self.at - 1] == b'\n' {
                    break;
                }
            }
        }
    }

    /// One character, interpolation or directive.
    fn part(&mut self, text: &mut TemplateText) -> Result<(), HclError> {
        let rest = &self.text[self.at..];
        match rest.as_bytes() {
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => {
                text.piece.push_str(&rest[1..3]);
                self.at += 3;
            }
            [sign @ (b'$' | b'%'), b'{', ..] => {
                self.strings.push(std::mem::take(&mut text.piece));
                text.is_computed = true;
                self.at += 2;
                self.nested(true, |it| {
                    it.eat("~");
                    if *sign == b'$' { it.expression().map(drop) } else { it.directive(text) }?;
                    it.eat("~");
                    it.expect("}", "`}`")
                })?;
            }
            _ => rest.chars().take(1).for_each(|next| {
                text.piece.push(next);
                self.at += next.len_utf8();
            }),
        }
        Ok(())
    }

    fn directive(&mut self, TemplateText { open, .. }: &mut TemplateText) -> Result<(), HclError> {
        if open.len() == MAX_DEPTH {
            return Err(self.too_deep());
        } else if self.eat_word("if") {
            open.push(("endif", self.bound.len()));
            self.expression()?;
        } else if self.eat_word("for") {
            open.push(("endfor", self.for_clause()?));
        } else if let Some((_, outer)) = open.pop_if(|(closing, _)| self.eat_word(closing)) {
            self.bound.truncate(outer);
        } else if open.is_empty() || !self.eat_word("else") {
            return Err(self.expected("`if`, `for`, or the end of one"));
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<char, HclError> {
        let rest = &self.text[self.at..];
        let code = |end: usize| {
            let digits = rest.get(2..end).filter(|it| it.bytes().all(|b| b.is_ascii_hexdigit()))?;
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, end))
        };
        let escaped = match rest.as_bytes().get(1) {
            Some(b'n') => Some(('\n', 2)),
            Some(b'r') => Some(('\r', 2)),
            Some(b't') => Some(('\t', 2)),
            Some(&itself @ (b'"' | b'\\')) => Some((itself.into(), 2)),
            Some(b'u') => code(6),
            Some(b'U') => code(10),
            _ => None,
        };
        let unknown = || unclosed(self.at, r"this escape is unknown; write `\\` for a backslash");
        let (character, length) = escaped.ok_or_else(unknown)?;
        self.at += length;
        Ok(character)
    }

    fn finish(&mut self, start: usize, text: TemplateText) -> Result<Option<String>, HclError> {
        if let Some((closing, _)) = text.open.last() {
            return Err(unclosed(start, &format!("this string lacks an `{closing}`")));
        }
        self.strings.push(text.piece.clone());
        Ok((!text.is_computed).then_some(text.piece))
    }
}

fn unclosed(offset: usize, message: &str) -> HclError {
    HclError { offset, message: message.to_owned() }
}

/// Takes from each line that is not blank as much indentation as all of those have.
fn unindented(text: &str) -> String {
    let indentation = |line: &str| line.chars().position(|it| !it.is_whitespace());
    let common = text.lines().filter_map(indentation).min().unwrap_or(0);
    let skipped = |line: &str| indentation(line).map_or(0, |_| common);
    text.split_inclusive('\n').flat_map(|line| line.chars().skip(skipped(line))).collect()
}
