//! The one way by which text becomes HCL 2.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub fn quoted(text: &str) -> String {
    let mut out = String::new();
    write_string(&mut out, text);
    out
}

/// Terraform reads back the same text, apart from its own Unicode normalisation (NFC).
pub fn write_string(out: &mut String, text: &str) {
    out.push('"');
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        // HCL's own escapes for a template's opening (`$${`, `%%{`) misread after a further `$` or
        // `%`, as does an escape that follows one of the two. Code points read the same anywhere.
        let upsets_templates = matches!(c, '$' | '%')
            && chars.peek().is_some_and(|next| !next.is_ascii_alphanumeric() && *next != ' ');
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if upsets_templates || c.is_control() || matches!(c, '\u{feff}' | '\u{fffd}') => {
                let _ = write!(out, "\\u{:04x}", u32::from(c));
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// Valid JSON as an HCL expression with the same value. Numbers keep all their digits.
pub fn from_json(json: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|\s+"#).expect("the pattern is valid"));
    let respell = |token: &Captures| {
        serde_json::from_str(&token[0]).map(|text: String| quoted(&text)).unwrap_or_default()
    };
    TOKEN.replace_all(json, respell).into_owned()
}
