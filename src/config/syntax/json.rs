//! Strict JSON. The structure is read here, for its positions; `serde_json` reads the scalars.

use super::cursor::{Cursor, ParseResult};
use super::{Entry, Form, SyntaxNode, Value, would_be_rounded};

pub fn file(cursor: &mut Cursor) -> ParseResult<SyntaxNode> {
    let root = value(cursor)?;
    skip_blanks(cursor);
    match cursor.peek() {
        None => Ok(root),
        Some(_) => Err(cursor.expected("the end of the text")),
    }
}

fn skip_blanks(cursor: &mut Cursor) {
    cursor.take_while(char::is_whitespace);
}

fn value(cursor: &mut Cursor) -> ParseResult<SyntaxNode> {
    skip_blanks(cursor);
    let start = cursor.at;
    let value = match cursor.peek() {
        Some(bracket @ ('{' | '[')) => {
            cursor.bump();
            let span = cursor.span(start);
            let value = cursor.nested(start, |cursor| match bracket {
                '{' => sequence(cursor, "}", entry).map(Value::Object),
                _ => sequence(cursor, "]", value).map(Value::List),
            })?;
            return Ok(SyntaxNode { value, span });
        }
        Some('"') => Value::String(string(cursor)?),
        _ => match cursor.take_while(|next| next.is_alphanumeric() || "+-.".contains(next)) {
            "" => return Err(cursor.expected("a value")),
            "null" => Value::Null,
            "true" => Value::Bool(true),
            "false" => Value::Bool(false),
            word if would_be_rounded(word) => Value::String(word.to_owned()),
            word => Value::Number(word.parse().map_err(|_| {
                cursor.error(start, "expected a value").help("put text in double quotes")
            })?),
        },
    };
    Ok(SyntaxNode { value, span: cursor.span(start) })
}

fn sequence<T>(
    cursor: &mut Cursor,
    close: &str,
    item: fn(&mut Cursor) -> ParseResult<T>,
) -> ParseResult<Vec<T>> {
    let mut items = Vec::new();
    loop {
        skip_blanks(cursor);
        if cursor.eat(close) {
            // Spare room would triple the memory of a file of small objects.
            items.shrink_to_fit();
            return Ok(items);
        }
        if !items.is_empty() {
            let comma = cursor.at;
            if !cursor.eat(",") {
                return Err(cursor.expected(&format!("`,` or `{close}`")));
            }
            if cursor.rest().trim_start().starts_with(close) {
                return Err(cursor.error(comma, format!("JSON allows no `,` before `{close}`")));
            }
        }
        items.push(item(cursor)?);
    }
}

fn entry(cursor: &mut Cursor) -> ParseResult<Entry> {
    skip_blanks(cursor);
    let start = cursor.at;
    if cursor.peek() != Some('"') {
        return Err(cursor.expected("a key in double quotes"));
    }
    let key = string(cursor)?;
    let key_span = cursor.span(start);
    skip_blanks(cursor);
    if !cursor.eat(":") {
        return Err(cursor.expected("`:`"));
    }
    let node = cursor.under(&key, value)?;
    Ok(Entry { key, key_span, form: Form::Attribute, node })
}

fn string(cursor: &mut Cursor) -> ParseResult<String> {
    let start = cursor.at;
    cursor.bump();
    loop {
        match cursor.bump() {
            None | Some('\n') => return Err(cursor.error(start, "this string has no closing `\"`")),
            Some('"') => break,
            Some('\\') => drop(cursor.bump()),
            Some(_) => {}
        }
    }
    serde_json::from_str(cursor.since(start)).map_err(|_| {
        let error = cursor.error(start, "this string has an unknown escape or a control character");
        error.help(r"write `\\` for a backslash and `\t` for a tab")
    })
}
