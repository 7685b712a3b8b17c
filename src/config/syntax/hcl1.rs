//! HCL 1, the language of CTS's and Consul's files. It has no expressions, line breaks mean
//! nothing outside strings, and `${…}` is text in which quotes and backslashes stand for themselves.

use serde_json::Number;

use super::cursor::{Cursor, ParseResult};
use super::{Entry, Form, SyntaxNode, Value};

pub fn file(cursor: &mut Cursor) -> ParseResult<SyntaxNode> {
    let span = cursor.span(0);
    let entries = entries(cursor)?;
    match cursor.peek() {
        None => Ok(SyntaxNode { value: Value::Object(entries), span }),
        Some(_) => Err(cursor.expected("a key; this `}` closes nothing")),
    }
}

fn skip_blanks(cursor: &mut Cursor) -> ParseResult<()> {
    loop {
        cursor.take_while(char::is_whitespace);
        let start = cursor.at;
        if cursor.eat("#") || cursor.eat("//") {
            cursor.take_while(|next| next != '\n');
        } else if cursor.eat("/*") {
            let length = cursor.rest().find("*/");
            cursor.at += length.ok_or_else(|| cursor.error(start, "this comment has no `*/`"))? + 2;
        } else {
            return Ok(());
        }
    }
}

/// Reads up to a `}` or the end of the text.
fn entries(cursor: &mut Cursor) -> ParseResult<Vec<Entry>> {
    let mut entries = Vec::new();
    loop {
        skip_blanks(cursor)?;
        if matches!(cursor.peek(), None | Some('}')) {
            // Spare room would triple the memory of a file of small blocks.
            entries.shrink_to_fit();
            return Ok(entries);
        }
        entries.push(entry(cursor, None)?);
        skip_blanks(cursor)?;
        cursor.eat(",");
    }
}

/// With `block`, the position of the block's first key, this entry is one of its labels.
fn entry(cursor: &mut Cursor, block: Option<(usize, usize)>) -> ParseResult<Entry> {
    let start = cursor.at;
    let key = match cursor.peek() {
        Some('"') => string(cursor)?,
        Some(first) if starts_word(first) => word(cursor).to_owned(),
        _ => return Err(cursor.expected("a key")),
    };
    let key_span = cursor.span(start);
    let first_key = block.unwrap_or((start, cursor.at));
    skip_blanks(cursor)?;
    let (form, node) = cursor.under(&key, |cursor| match cursor.peek() {
        Some('=') if block.is_none() => {
            cursor.bump();
            Ok((Form::Attribute, value(cursor)?))
        }
        Some('{') => Ok((Form::Block, value(cursor)?)),
        Some(first) if first == '"' || starts_word(first) => {
            let label = cursor.nested(start, |cursor| entry(cursor, Some(first_key)))?;
            Ok((
                Form::Block,
                SyntaxNode { span: label.key_span.clone(), value: Value::Object(vec![label]) },
            ))
        }
        _ => {
            let span = key_span.at(first_key.0..first_key.1).secret().last_understood();
            Err(span.error("expected `= value` or `{` after this key"))
        }
    })?;
    Ok(Entry { key, key_span, form, node })
}

fn value(cursor: &mut Cursor) -> ParseResult<SyntaxNode> {
    skip_blanks(cursor)?;
    let start = cursor.at;
    let value = match cursor.peek() {
        Some(bracket @ ('{' | '[')) => {
            cursor.bump();
            let span = cursor.span(start);
            let (value, close) = cursor.nested(start, |cursor| match bracket {
                '{' => Ok((Value::Object(entries(cursor)?), "}")),
                _ => Ok((Value::List(items(cursor)?), "]")),
            })?;
            if !cursor.eat(close) {
                return Err(span.error(format!("this `{bracket}` has no `{close}`")));
            }
            return Ok(SyntaxNode { value, span });
        }
        Some('"') => Value::String(string(cursor)?),
        Some('<') => Value::String(heredoc(cursor)?),
        Some('0'..='9' | '-' | '.') => Value::Number(number(cursor)?),
        Some(first) if starts_word(first) => match word(cursor) {
            "true" => Value::Bool(true),
            "false" => Value::Bool(false),
            _ => {
                let help = "put text in double quotes; there are no variables, functions or `null`";
                return Err(cursor.error(start, "expected a value").help(help));
            }
        },
        Some('\'') => return Err(cursor.expected("a value").help("put text in double quotes")),
        _ => return Err(cursor.expected("a value")),
    };
    Ok(SyntaxNode { value, span: cursor.span(start) })
}

/// Reads up to a `]` or the end of the text.
fn items(cursor: &mut Cursor) -> ParseResult<Vec<SyntaxNode>> {
    let mut items = Vec::new();
    let mut separated = true;
    loop {
        skip_blanks(cursor)?;
        if cursor.eat(",") {
            separated = true;
        } else if matches!(cursor.peek(), None | Some(']')) {
            items.shrink_to_fit();
            return Ok(items);
        } else if separated {
            items.push(value(cursor)?);
            separated = false;
        } else {
            return Err(cursor.expected("`,` or `]`"));
        }
    }
}

fn starts_word(first: char) -> bool {
    first.is_alphabetic() || first == '_'
}

fn word<'a>(cursor: &mut Cursor<'a>) -> &'a str {
    cursor.take_while(|next| next.is_alphanumeric() || matches!(next, '_' | '-' | '.'))
}

fn number(cursor: &mut Cursor) -> ParseResult<Number> {
    let start = cursor.at;
    let text = cursor.take_while(|next| next.is_alphanumeric() || matches!(next, '.' | '-' | '+'));
    let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
    let integer = |digits: &str, radix| {
        let plain = digits.chars().all(|digit| digit.is_digit(radix));
        i64::from_str_radix(&format!("{sign}{digits}"), radix).ok().filter(|_| plain)
    };
    let number = if let Some(hex) = digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        integer(hex, 16).map(Number::from)
    } else if digits.contains(['.', 'e', 'E']) {
        text.parse().ok().and_then(Number::from_f64)
    } else {
        integer(digits, if digits.starts_with('0') { 8 } else { 10 }).map(Number::from)
    };
    number.ok_or_else(|| {
        let help = "put text, such as a duration, an address or a version, in double quotes";
        cursor.error(start, "this is not a number").help(help)
    })
}

fn string(cursor: &mut Cursor) -> ParseResult<String> {
    let start = cursor.at;
    cursor.bump();
    // Bytes, because `\xC3\xA9` is one character.
    let mut bytes = Vec::new();
    loop {
        let from = cursor.at;
        match cursor.bump() {
            None | Some('\n') => return Err(cursor.error(start, "this string has no closing `\"`")),
            Some('"') => break,
            Some('\\') => {
                escape(cursor, &mut bytes).ok_or_else(|| {
                    cursor.error(start, "unknown escape").help(r"write `\\` for a backslash")
                })?;
                continue;
            }
            Some('$') if cursor.eat("{") => {
                let mut open = 1_usize;
                while open > 0 {
                    match cursor.bump() {
                        Some('{') => open += 1,
                        Some('}') => open -= 1,
                        Some(_) => {}
                        None => return Err(cursor.error(start, "a `${` in this string has no `}`")),
                    }
                }
            }
            Some(_) => {}
        }
        bytes.extend(cursor.since(from).bytes());
    }
    String::from_utf8(bytes)
        .map_err(|_| cursor.error(start, "these escapes do not make UTF-8 text"))
}

fn escape(cursor: &mut Cursor, bytes: &mut Vec<u8>) -> Option<()> {
    fn digits(cursor: &mut Cursor, count: usize, radix: u32) -> Option<u32> {
        (0..count).try_fold(0, |sum, _| Some(sum * radix + cursor.bump()?.to_digit(radix)?))
    }
    let byte = match cursor.bump()? {
        'a' => 0x07,
        'b' => 0x08,
        'f' => 0x0C,
        'n' => 0x0A,
        'r' => 0x0D,
        't' => 0x09,
        'v' => 0x0B,
        same @ ('\\' | '"') => same.into(),
        'x' => digits(cursor, 2, 16)?,
        first @ '0'..='7' => first.to_digit(8)? * 64 + digits(cursor, 2, 8)?,
        letter @ ('u' | 'U') => {
            let code = digits(cursor, if letter == 'u' { 4 } else { 8 }, 16)?;
            bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
            return Some(());
        }
        _ => return None,
    };
    bytes.push(byte.try_into().ok()?);
    Some(())
}

/// `<<-` removes the indentation of the closing line, but only if every line has it.
fn heredoc(cursor: &mut Cursor) -> ParseResult<String> {
    let start = cursor.at;
    let opened = cursor.eat("<<");
    let unindent = cursor.eat("-");
    let anchor = cursor.take_while(|next| next.is_alphanumeric() || next == '_');
    let opening = cursor.span(start).last_understood();
    cursor.take_while(|next| matches!(next, ' ' | '\t' | '\r'));
    if !opened || anchor.is_empty() || !cursor.eat("\n") {
        return Err(opening.error("a heredoc starts with `<<`, a word and a line break"));
    }
    let mut lines: Vec<&str> = Vec::new();
    loop {
        let line = cursor.take_while(|next| next != '\n').trim_end_matches('\r');
        if line.trim() == anchor {
            let indent = &line[..line.len() - line.trim_start().len()];
            let strip = unindent && lines.iter().all(|line| line.starts_with(indent));
            let skip = if strip { indent.len() } else { 0 };
            return Ok(lines.iter().flat_map(|line| [&line[skip..], "\n"]).collect());
        }
        if !cursor.eat("\n") {
            return Err(opening.error("this heredoc has no closing line"));
        }
        lines.push(line);
    }
}
