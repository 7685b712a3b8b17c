//! The one way by which a value becomes HCL, in either of its syntaxes.
//!
//! Whatever text goes in, Terraform reads back the same text, apart from its own Unicode
//! normalisation (NFC). Keys are always quoted, since some bare words (`for`) are keywords.

use std::collections::HashMap;
use std::fmt::Write;

use serde::Serialize;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::RenderError;
use crate::hcl2::{self, write_string};
use crate::task::Values;

/// A valid HCL identifier.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Identifier(String);

/// A constant HCL expression.
#[derive(Debug, Serialize)]
pub struct Constant(String);

/// `name = value`, ready for a template.
#[derive(Debug, Serialize)]
pub struct Attribute {
    name: Identifier,
    value: Constant,
}

impl Identifier {
    pub fn new(text: &str) -> Result<Self, RenderError> {
        match hcl2::is_identifier(text) {
            true => Ok(Self(text.to_owned())),
            false => Err(RenderError::NotAName(text.to_owned())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Attribute {
    /// `depth` is that of the blocks around it, for indentation.
    pub fn new(name: &str, value: &Value, depth: usize) -> Result<Self, RenderError> {
        let text = expression(name, value, depth)?;
        Ok(Self { name: Identifier::new(name)?, value: Constant(text) })
    }

    /// `source` is an expression that `hcl2` has read.
    pub fn as_written(name: &str, source: &str) -> Result<Self, RenderError> {
        Ok(Self { name: Identifier::new(name)?, value: Constant(source.to_owned()) })
    }

    pub fn all(values: &Values, depth: usize) -> Result<Vec<Self>, RenderError> {
        values.iter().map(|(name, value)| Self::new(name, value, depth)).collect()
    }
}

/// The text of `value`, which errors call `name`.
pub fn expression(name: &str, value: &Value, depth: usize) -> Result<String, RenderError> {
    let mut text = String::new();
    write_value(&mut text, value, depth).map_err(|error| error.within(name))?;
    Ok(text)
}

fn write_value(out: &mut String, value: &Value, depth: usize) -> Result<(), RenderError> {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => out.push_str(&value.to_string()),
        Value::String(text) => write_string(out, text),
        Value::Array(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                if position > 0 {
                    out.push_str(", ");
                }
                write_value(out, item, depth)?;
            }
            out.push(']');
        }
        Value::Object(entries) if entries.is_empty() => out.push_str("{}"),
        Value::Object(entries) => {
            refuse_twin_keys(entries.keys().map(String::as_str))?;
            out.push('{');
            for (key, value) in entries {
                new_line(out, depth + 1);
                write_string(out, key);
                out.push_str(" = ");
                write_value(out, value, depth + 1).map_err(|error| error.within(key))?;
            }
            new_line(out, depth);
            out.push('}');
        }
    }
    Ok(())
}

fn new_line(out: &mut String, depth: usize) {
    out.push('\n');
    out.extend(std::iter::repeat_n("  ", depth));
}

/// Appends `value` in Terraform's JSON syntax, for a place where that has no templates, such as a
/// variable's default. It is all ASCII: Terraform scans by graphemes, and some characters join a
/// closing quote.
pub fn write_json(out: &mut String, value: &Value) {
    let text = value.to_string();
    if text.is_ascii() {
        return out.push_str(&text);
    }
    for c in text.chars() {
        match c {
            _ if c.is_ascii() => out.push(c),
            _ => {
                c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}"))
            }
        }
    }
}

/// Refuses keys that Terraform would take as equal, at any depth.
pub fn refuse_colliding_keys(entries: &Values) -> Result<(), RenderError> {
    refuse_twin_keys(entries.keys().map(String::as_str))?;
    let mut maps = entries.iter().filter_map(|(key, value)| Some((key, value.as_object()?)));
    maps.try_for_each(|(key, map)| refuse_colliding_keys(map).map_err(|error| error.within(key)))
}

/// Terraform would keep one of two such keys and drop the other without a word.
pub fn refuse_twin_keys<'a>(keys: impl Iterator<Item = &'a str>) -> Result<(), RenderError> {
    let keys = Vec::from_iter(keys);
    if keys.iter().all(|key| key.is_ascii()) {
        return Ok(());
    }
    let mut seen: HashMap<String, &str> = HashMap::new();
    for key in keys {
        if let Some(other) = seen.insert(key.nfc().collect(), key) {
            let (first, second) = (other.to_owned(), key.to_owned());
            return Err(RenderError::KeysCollide { path: Vec::new(), first, second });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn literal(value: Value) -> Result<String, String> {
        Attribute::new("v", &value, 0).map(|one| one.value.0).map_err(|error| error.to_string())
    }

    #[test]
    fn templates_and_quotes_lose_their_meaning() {
        assert_eq!(
            literal(json!("\"${a}\" %{b} $${c}\n5% $5")).unwrap(),
            r#""\"\u0024{a}\" \u0025{b} \u0024\u0024{c}\n5% $5""#
        );
    }

    #[test]
    fn keys_are_quoted() {
        assert_eq!(
            literal(json!({"for": [1, null, {}]})).unwrap(),
            "{\n  \"for\" = [1, null, {}]\n}"
        );
    }

    #[test]
    fn keys_that_terraform_would_merge_are_named() {
        let error = literal(json!({"web": {"meta": {"\u{e9}": 1, "e\u{301}": 2}}})).unwrap_err();
        assert!(error.starts_with(r#"v["web"]["meta"] has the keys "é" and "e"#), "{error}");
        assert!(error.contains(r"\u{e9} and e\u{301}"), "{error}");
    }
}
