//! Parses HCL 1 and JSON into one kind of tree, in which every key and value knows its position.
//!
//! The tree keeps what was written: the order of keys, repeated keys, and whether an object was a
//! block. No input makes a parser panic, and no tree is deeper than [`MAX_DEPTH`].

mod cursor;
mod diagnostic;
mod excerpt;
mod hcl1;
mod json;
#[cfg(test)]
mod tests;
mod tree;

use std::path::Path;

pub use diagnostic::{Diagnostic, Severity, Span};
pub use tree::{Entry, Form, SyntaxNode, Value};

/// How deep lists, objects and labels may nest.
const MAX_DEPTH: usize = 64;

/// Whether `number` is a whole number that would lose digits. It is then kept as text, which
/// Terraform converts exactly.
pub fn would_be_rounded(number: &str) -> bool {
    let digits = number.strip_prefix('-').unwrap_or(number);
    let fits = number.parse::<i64>().is_ok()
        || number.parse::<u64>().is_ok()
        || number.parse::<f64>().is_ok_and(|float| float.to_string() == number);
    !fits && !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Hcl,
    Json,
}

impl Format {
    /// The format that a file's extension names, in any letter case.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "hcl" => Some(Self::Hcl),
            "json" => Some(Self::Json),
            _ => None,
        }
    }
}

/// Parses `text`, which messages call `name`. The root of an HCL file is always an object.
pub fn parse(format: Format, name: &str, text: &str) -> Result<SyntaxNode, Diagnostic> {
    parse_from(format, Span::whole(name, text))
}

/// Parses the whole of the text that `source` is in. If it is secret, so is every value.
pub fn parse_from(format: Format, source: Span) -> Result<SyntaxNode, Diagnostic> {
    let mut cursor = cursor::Cursor::new(&source);
    match format {
        // HCL 1 takes JSON too.
        Format::Hcl if !source.file_text().trim_start().starts_with('{') => hcl1::file(&mut cursor),
        Format::Hcl | Format::Json => json::file(&mut cursor),
    }
}
