//! Converts one value, as loosely as CTS does: `"9000"` is a number, `"web"` a list of one,
//! and `["web"]` a string.

use std::collections::BTreeMap;

use super::{entries, items, single, unknown, warn_of_repeats};
use crate::config::Report;
use crate::config::syntax::{Diagnostic, Span, SyntaxNode, Value};

pub trait FromNode: Sized {
    /// An error never quotes the value, which may be a secret. Warnings go to `report`.
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic>;
}

/// A value with its position, for checks that come later.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

/// A type that is written as one of a few words, in any letter case.
pub trait Keyword: Copy + 'static {
    const WHAT: &str;
    const WORDS: &[(&str, Self)];
}

pub fn mismatch(node: &SyntaxNode, wanted: &str) -> Diagnostic {
    node.span.error(format!("expected {wanted}, found {}", node.kind()))
}

/// The spellings of Go's `ParseBool`.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

impl FromNode for String {
    fn from_node(node: &SyntaxNode, _: &Report) -> Result<Self, Diagnostic> {
        match &single(node).value {
            Value::String(text) => Ok(text.clone()),
            // Go writes `1.0` as `1`, and so does `f64`.
            Value::Number(number) => Ok(match number.as_f64() {
                Some(float) if number.is_f64() => float.to_string(),
                _ => number.to_string(),
            }),
            Value::Bool(value) => Ok(u8::from(*value).to_string()),
            _ => Err(mismatch(node, "a string")),
        }
    }
}

impl FromNode for bool {
    fn from_node(node: &SyntaxNode, _: &Report) -> Result<Self, Diagnostic> {
        let value = match &single(node).value {
            Value::Bool(value) => Some(*value),
            Value::Number(number) => Some(number.as_f64() != Some(0.0)),
            Value::String(text) => parse_bool(text),
            _ => None,
        };
        value.ok_or_else(|| mismatch(node, "`true` or `false`"))
    }
}

macro_rules! whole_numbers {
    ($($type:ty: $range:literal),*) => {$(
        impl FromNode for $type {
            fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
                let number = String::from_node(node, report).ok().and_then(|text| text.parse().ok());
                number.ok_or_else(|| node.span.error(concat!("expected a whole number ", $range)))
            }
        }
    )*};
}

whole_numbers!(u16: "from 0 to 65535", usize: "of 0 or more", std::num::NonZeroUsize: "of 1 or more");

impl<T: Keyword> FromNode for T {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        let words = Vec::from_iter(T::WORDS.iter().map(|&(word, _)| word));
        Ok(T::WORDS[word(node, T::WHAT, &words, report)?].1)
    }
}

/// The index of the one of `words` that `node` is, in any letter case.
pub fn word(
    node: &SyntaxNode,
    what: &str,
    words: &[&str],
    report: &Report,
) -> Result<usize, Diagnostic> {
    let text = String::from_node(node, report)?;
    let found = words.iter().position(|word| word.eq_ignore_ascii_case(&text));
    found.ok_or_else(|| unknown(&node.span, format!("unknown {what}"), &text, words))
}

impl<T: FromNode> FromNode for Spanned<T> {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        Ok(Self { value: T::from_node(node, report)?, span: node.span.clone() })
    }
}

impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        items(node).iter().map(|item| T::from_node(item, report)).collect()
    }
}

impl<T: FromNode> FromNode for BTreeMap<String, T> {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        let entries = entries(node)?;
        warn_of_repeats(entries, report);
        entries
            .iter()
            .map(|entry| Ok((entry.key.clone(), T::from_node(&entry.node, report)?)))
            .collect()
    }
}
