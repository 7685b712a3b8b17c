//! Splits a template into its text and the words of its actions.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// Evaluation recurses, and this bounds its depth.
const MAX_ACTION_TOKENS: usize = 64;

#[derive(PartialEq)]
pub enum TemplateToken<'a> {
    Text(String),
    Word(&'a str),
    Open,
    /// A closing parenthesis, with the fields that follow it.
    Close(&'a str),
    Pipe,
    Comma,
    Declare,
    Assign,
}

/// Takes the text before the next action from `rest`, and that action if there is one.
pub fn next<'a>(rest: &mut &'a str) -> Result<(&'a str, Option<Vec<TemplateToken<'a>>>), String> {
    let Some((text, inside)) = rest.split_once("{{") else {
        return Ok((std::mem::take(rest), None));
    };
    let trimmed = inside.strip_prefix('-').filter(|it| it.starts_with(is_space));
    *rest = trimmed.unwrap_or(inside);
    Ok((
        if trimmed.is_some() { text.trim_end_matches(is_space) } else { text },
        Some(action(rest)?),
    ))
}

/// Reads up to and including `}}`.
fn action<'a>(rest: &mut &'a str) -> Result<Vec<TemplateToken<'a>>, String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?s)^(?:-\}\}[ \t\r\n]*|\}\}|/\*.*?\*/|"(?:[^"\\]|\\.)*"|`[^`]*`|:?=|[(|,]|\)[\w.]*|-[0-9.]+|[\w.$]+)"#,
        )
    });
    let mut tokens = Vec::new();
    while tokens.len() <= MAX_ACTION_TOKENS {
        let found = TOKEN.find(rest.trim_start()).ok_or(
            "an action is not closed by `}}`, or holds a stray character; \
             for a field such as a-b, write `index .Data \"a-b\"`",
        )?;
        let token = found.as_str();
        *rest = &rest.trim_start()[token.len()..];
        tokens.push(match token.as_bytes() {
            [b'-', b'}', ..] | [b'}', ..] => return Ok(tokens),
            [b'/', ..] => continue,
            [b'"', ..] => TemplateToken::Text(serde_json::from_str(token).map_err(
                |_| "a quoted string has a line break or an unknown escape; use back quotes",
            )?),
            [b'`', ..] => TemplateToken::Text(token.trim_matches('`').to_owned()),
            [b')', ..] => TemplateToken::Close(&token[1..]),
            b":=" => TemplateToken::Declare,
            b"=" => TemplateToken::Assign,
            b"(" => TemplateToken::Open,
            b"|" => TemplateToken::Pipe,
            b"," => TemplateToken::Comma,
            _ => TemplateToken::Word(token),
        });
    }
    Err(format!("an action has more than {MAX_ACTION_TOKENS} words"))
}

/// What `{{-` and `-}}` trim.
fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}
