//! The functions of templates that read nothing: Go's built-in ones, and a few of consul-template's.

use std::cmp::Ordering;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde_json::Value;

use super::{Evaluated, TemplateError};
use crate::config::template::PureFunction;

const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The parser has checked the number of arguments.
pub fn call(function: PureFunction, arguments: &[Value]) -> Evaluated<Value> {
    use PureFunction as F;
    let (first, rest) = arguments.split_first().ok_or("a function has no argument")?;
    let (text, order) = (scalar(first), || compare(first, rest.first().unwrap_or(first)));
    Ok(match function {
        F::Index => rest.iter().try_fold(first, field)?.clone(),
        F::Slice => {
            slice(first, rest).ok_or("`slice` needs a text or a list, and places within it")?
        }
        F::Len => length(first).ok_or("`len` needs a text, a list or a map")?.into(),
        F::Not => is_empty(first).into(),
        F::Eq => is_among(first, rest)?.into(),
        F::Ne => (!is_among(first, rest)?).into(),
        F::Lt => order()?.is_lt().into(),
        F::Le => order()?.is_le().into(),
        F::Gt => order()?.is_gt().into(),
        F::Ge => order()?.is_ge().into(),
        F::Print => print(arguments)?.into(),
        F::Printf => printf(&text?, rest)?.into(),
        F::Println => {
            (arguments.iter().map(scalar).collect::<Evaluated<Vec<_>>>()?.join(" ") + "\n").into()
        }
        F::Html => String::from_iter(print(arguments)?.chars().map(for_html)).into(),
        F::Js => String::from_iter(print(arguments)?.chars().map(for_js)).into(),
        F::UrlQuery => {
            utf8_percent_encode(&print(arguments)?, QUERY).to_string().replace("%20", "+").into()
        }
        F::TrimSpace => text?.trim().into(),
        F::ToLower => text?.to_lowercase().into(),
        F::ToUpper => text?.to_uppercase().into(),
        F::ToJson => first.to_string().into(),
        F::ParseJson => {
            serde_json::from_str(&text?).map_err(|_| "`parseJSON` was not given JSON")?
        }
        F::Base64Decode => {
            decode(&text?).ok_or("`base64Decode` was not given UTF-8 text in Base64")?.into()
        }
        F::Base64Encode => BASE64_STANDARD.encode(text?).into(),
    })
}

/// Whether the result holds the arguments whole, so that a provider may print any one of them.
pub fn embeds_arguments(function: PureFunction) -> bool {
    use PureFunction::{Html, Js, Print, Printf, Println, ToJson, UrlQuery};
    matches!(function, Print | Printf | Println | Html | Js | UrlQuery | ToJson)
}

pub fn scalar(value: &Value) -> Evaluated<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Null => Err("there is no value to use".into()),
        _ => Err("a map or list is not text; name one of its fields, or add `| toJSON`".into()),
    }
}

/// Whether Go takes the value for false.
pub fn is_empty(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(false))
        || value.as_f64() == Some(0.0)
        || length(value) == Some(0)
}

pub fn decode(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()?).ok()
}

fn field<'a>(value: &'a Value, name: &Value) -> Evaluated<&'a Value> {
    let name = scalar(name)?;
    let found = match value {
        Value::Array(items) => name.parse().ok().and_then(|at: usize| items.get(at)),
        _ => value.get(&name),
    };
    found.filter(|found| !found.is_null()).ok_or_else(|| match value["data"].get(&name) {
        Some(_) => {
            format!("there is no field {name:?}; in KV version 2 it is under `.Data.data`").into()
        }
        None => TemplateError::NoField(name),
    })
}

fn length(value: &Value) -> Option<usize> {
    value
        .as_str()
        .map(str::len)
        .or(value.as_array().map(Vec::len))
        .or(value.as_object().map(|it| it.len()))
}

fn slice(value: &Value, bounds: &[Value]) -> Option<Value> {
    let bound = |at: usize, default| {
        bounds.get(at).map_or(Some(default), |it| it.as_u64()?.try_into().ok())
    };
    let range = bound(0, 0)?..bound(1, length(value)?)?;
    match value {
        Value::Array(items) => Some(items.get(range)?.into()),
        _ => Some(value.as_str()?.get(range)?.into()),
    }
}

fn is_among(value: &Value, others: &[Value]) -> Evaluated<bool> {
    let equals = |other: &Value| match value.is_null() || other.is_null() {
        true => Ok(value == other),
        false => compare(value, other).map(Ordering::is_eq),
    };
    others.iter().try_fold(false, |found, other| Ok(found || equals(other)?))
}

fn compare(one: &Value, other: &Value) -> Evaluated<Ordering> {
    let order = match (one, other) {
        (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
        (Value::Bool(one), Value::Bool(other)) => Some(one.cmp(other)),
        _ => one.as_f64().zip(other.as_f64()).map(|(one, other)| one.total_cmp(&other)),
    };
    Ok(order.ok_or("only two texts, two numbers or two booleans can be compared")?)
}

/// As Go's `fmt.Sprint`, with a space between two values unless one is text.
fn print(values: &[Value]) -> Evaluated<String> {
    let mut out = String::new();
    for (at, value) in values.iter().enumerate() {
        out.extend((at > 0 && !values[at - 1].is_string() && !value.is_string()).then_some(' '));
        out += &scalar(value)?;
    }
    Ok(out)
}

/// Where Go would write `%!s(MISSING)` or the like into a credential, this fails.
fn printf(format: &str, values: &[Value]) -> Evaluated<String> {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)[^%]+|%([-0]?)([0-9]{0,3})(?:\.([0-9]{1,3}))?(.?)")
            .expect("the pattern is valid")
    });
    let (mut out, mut values) = (String::new(), values.iter());
    for piece in PIECE.captures_iter(format) {
        let Some(verb) = piece.get(4).map(|it| it.as_str()).filter(|it| *it != "%") else {
            out += if piece[0].starts_with('%') { "%" } else { &piece[0] };
            continue;
        };
        let value = values.next().ok_or("`printf` has fewer values than its format needs")?;
        let text = formatted(verb, piece.get(3).and_then(|it| it.as_str().parse().ok()), value)?;
        let width: usize = piece[2].parse().unwrap_or(0);
        out += &match (&piece[1], value.as_i64().filter(|_| verb == "d")) {
            ("0", Some(number)) => format!("{number:0width$}"),
            ("0", None) => format!("{text:0>width$}"),
            ("-", _) => format!("{text:<width$}"),
            _ => format!("{text:>width$}"),
        };
    }
    values.next().map_or(Ok(out), |_| Err("`printf` has more values than its format needs".into()))
}

fn formatted(verb: &str, precision: Option<usize>, value: &Value) -> Evaluated<String> {
    let text = scalar(value)?;
    if precision.is_some() && !(verb == "f" || matches!(verb, "s" | "v") && value.is_string()) {
        return Err("`printf` takes a precision only for %f, and for %s or %v of a text".into());
    }
    Ok(match verb {
        "s" | "v" => text.chars().take(precision.unwrap_or(usize::MAX)).collect(),
        "q" if !text.contains(|it: char| it.is_control() && !"\n\r\t".contains(it)) => {
            Value::from(text).to_string()
        }
        "t" if value.is_boolean() => text,
        "d" if value.is_i64() => text,
        "f" if let Some(number) = value.as_f64() => format!("{number:.*}", precision.unwrap_or(6)),
        "x" if value.is_string() || value.is_u64() => {
            value.as_u64().map_or_else(|| hex::encode(text), |it| format!("{it:x}"))
        }
        "X" => formatted("x", precision, value)?.to_uppercase(),
        _ => {
            return Err(
                "`printf` takes %s, %v, %q, %x and %X; %d and %f for numbers; and %t for booleans"
                    .into(),
            );
        }
    })
}

fn for_html(character: char) -> String {
    match character {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        '"' | '\'' => format!("&#{};", u32::from(character)),
        '\0' => char::REPLACEMENT_CHARACTER.into(),
        _ => character.into(),
    }
}

fn for_js(character: char) -> String {
    match character {
        '\\' | '\'' | '"' => format!("\\{character}"),
        '<' | '>' | '&' | '=' | '\0'..' ' | '\u{80}'..='\u{a0}' | '\u{2028}' | '\u{2029}' => {
            format!("\\u{:04X}", u32::from(character))
        }
        _ => character.into(),
    }
}
