//! Converts one value, as loosely as CTS does: `"9000"` is a number, and `"web"` a list of one.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::{entries, items, unknown, warn_of_repeats};
use crate::config::Report;
use crate::config::syntax::{Diagnostic, Node, Span, Value};

pub trait FromNode: Sized {
    /// An error never quotes the value, which may be a secret. Warnings go to `report`.
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic>;
}

/// A value with its position, for checks that come later.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

/// A string that `T` parses.
pub struct Parsed<T>(pub T);

/// A type that is written as one of a few words, in any letter case.
pub trait Keyword: Copy + 'static {
    const WHAT: &str;
    const WORDS: &[(&str, Self)];
}

pub fn mismatch(node: &Node, wanted: &str) -> Diagnostic {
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
    fn from_node(node: &Node, _: &Report) -> Result<Self, Diagnostic> {
        match &node.value {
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
    fn from_node(node: &Node, _: &Report) -> Result<Self, Diagnostic> {
        let value = match &node.value {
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
            fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
                let number = String::from_node(node, report).ok().and_then(|text| text.parse().ok());
                number.ok_or_else(|| node.span.error(concat!("expected a whole number ", $range)))
            }
        }
    )*};
}

whole_numbers!(u16: "from 0 to 65535", usize: "of 0 or more", std::num::NonZeroUsize: "of 1 or more");

impl<T: Keyword> FromNode for T {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        let text = String::from_node(node, report)?;
        let found = T::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = T::WORDS.iter().map(|&(word, _)| word).collect();
            unknown(&node.span, format!("unknown {}", T::WHAT), &text, &words)
        })
    }
}

impl<T: FromStr<Err: Display>> FromNode for Parsed<T> {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        let parsed = String::from_node(node, report)?.parse();
        parsed.map(Self).map_err(|error| node.span.error(error.to_string()))
    }
}

impl<T: FromNode> FromNode for Spanned<T> {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        Ok(Self { value: T::from_node(node, report)?, span: node.span.clone() })
    }
}

impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        items(node).iter().map(|item| T::from_node(item, report)).collect()
    }
}

impl<T: FromNode> FromNode for BTreeMap<String, T> {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        let entries = entries(node)?;
        warn_of_repeats(entries, report);
        entries
            .iter()
            .map(|entry| Ok((entry.key.clone(), T::from_node(&entry.node, report)?)))
            .collect()
    }
}
