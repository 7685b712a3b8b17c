//! The part of Go's template language that provider settings may use. What parses here can be
//! evaluated, so a function or keyword that tfsync lacks is found when the configuration loads.

use std::iter::Peekable;
use std::sync::LazyLock;

use regex::Regex;

/// Evaluation recurses, and this bounds its depth.
const MAX_ACTION_TOKENS: usize = 64;
const MAX_DEPTH: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Part {
    Text(String),
    Print(Expr),
    With { variable: Option<String>, value: Expr, body: Vec<Part> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Text(String),
    /// `.`, or a `$variable`.
    Name(String),
    Call(Function, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Env,
    EnvOrDefault,
    Key,
    KeyOrDefault,
    Secret,
    /// Also what `.a.b` means.
    Index,
    TrimSpace,
    ToLower,
    ToUpper,
    ToJson,
    ParseJson,
    Base64Decode,
    Base64Encode,
}

/// With the least number of arguments, which only `index` may exceed.
const FUNCTIONS: &[(&str, Function, usize)] = &[
    ("env", Function::Env, 1),
    ("envOrDefault", Function::EnvOrDefault, 2),
    ("key", Function::Key, 1),
    ("keyOrDefault", Function::KeyOrDefault, 2),
    ("secret", Function::Secret, 1),
    ("index", Function::Index, 2),
    ("trimSpace", Function::TrimSpace, 1),
    ("toLower", Function::ToLower, 1),
    ("toUpper", Function::ToUpper, 1),
    ("toJSON", Function::ToJson, 1),
    ("parseJSON", Function::ParseJson, 1),
    ("base64Decode", Function::Base64Decode, 1),
    ("base64Encode", Function::Base64Encode, 1),
];

#[derive(Debug, PartialEq)]
pub struct Template {
    pub parts: Vec<Part>,
    pub reads_vault: bool,
}

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

impl Template {
    /// Whether `text` calls for a variable, key or secret. Other text is literal, braces and all.
    pub fn is_in(text: &str) -> bool {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"\{\{(?:[^{}"`]*[\s(=])?(?:(?:env|key)(?:OrDefault)?|secret)\s+["`(]"#)
        });
        text.contains("{{") && CALL.is_match(text)
    }

    /// Whether `text` holds one of the three forms that CTS refuses outside a provider.
    pub fn is_plainly_in(text: &str) -> bool {
        static CALL: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"\{\{\s*(?:env|key|with\s+secret)\s+"[^"]+"\s*\}\}"#));
        text.contains("{{") && CALL.is_match(text)
    }

    /// An error quotes none of the text around the actions, which may be secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text, names: Vec::new(), reads_vault: false };
        Ok(Self { parts: parser.parts(0)?, reads_vault: parser.reads_vault })
    }
}

#[derive(PartialEq)]
enum TemplateToken<'a> {
    Text(String),
    Word(&'a str),
    Open,
    /// A closing parenthesis, with the fields that follow it.
    Close(&'a str),
    Pipe,
    Assign,
}

type Tokens<'a> = Peekable<std::vec::IntoIter<TemplateToken<'a>>>;

struct Parser<'a> {
    rest: &'a str,
    /// What the enclosing `with` actions define.
    names: Vec<&'a str>,
    reads_vault: bool,
}

impl<'a> Parser<'a> {
    fn parts(&mut self, depth: usize) -> Result<Vec<Part>, String> {
        let mut parts = Vec::new();
        while let Some((text, action)) = self.rest.split_once("{{") {
            let trimmed = action.strip_prefix('-').filter(|rest| rest.starts_with(is_space));
            let text = if trimmed.is_some() { text.trim_end_matches(is_space) } else { text };
            parts.push(Part::Text(text.to_owned()));
            self.rest = trimmed.unwrap_or(action);
            let tokens = self.action()?;
            match tokens[..] {
                [] => {}
                [TemplateToken::Word("end")] if depth > 0 => return Ok(parts),
                [TemplateToken::Word("end")] => return Err("`end` has no `with`".into()),
                [TemplateToken::Word("with"), ..] => parts.push(self.with(tokens, depth)?),
                _ => parts.push(Part::Print(self.whole(tokens)?)),
            }
        }
        if depth > 0 {
            return Err("`with` has no `{{ end }}`".into());
        }
        parts.push(Part::Text(self.rest.to_owned()));
        Ok(parts)
    }

    fn with(&mut self, mut tokens: Vec<TemplateToken<'a>>, depth: usize) -> Result<Part, String> {
        if depth == MAX_DEPTH {
            return Err(format!("`with` is nested more than {MAX_DEPTH} deep"));
        }
        let (variable, used) = match tokens[1..] {
            [TemplateToken::Word(name), TemplateToken::Assign, ..] if name.starts_with('$') => {
                (Some(name), 3)
            }
            _ => (None, 1),
        };
        let value = self.whole(tokens.split_off(used))?;
        let outer = self.names.len();
        self.names.extend(variable.into_iter().chain(["."]));
        let body = self.parts(depth + 1)?;
        self.names.truncate(outer);
        Ok(Part::With { variable: variable.map(str::to_owned), value, body })
    }

    /// Reads up to and including `}}`.
    fn action(&mut self) -> Result<Vec<TemplateToken<'a>>, String> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"(?s)^(?:-\}\}[ \t\r\n]*|\}\}|/\*.*?\*/|"(?:[^"\\]|\\.)*"|`[^`]*`|:=|[(|]|\)[\w.]*|[\w.$]+)"#,
            )
        });
        let mut tokens = Vec::new();
        while tokens.len() <= MAX_ACTION_TOKENS {
            let rest = self.rest.trim_start();
            let found = TOKEN.find(rest).ok_or(
                "an action is not closed by `}}`, or holds a stray character; \
                 for a field such as a-b, write `index .Data \"a-b\"`",
            )?;
            let token = found.as_str();
            self.rest = &rest[token.len()..];
            tokens.push(match token.as_bytes()[0] {
                b'-' | b'}' => return Ok(tokens),
                b'/' => continue,
                b'"' => TemplateToken::Text(serde_json::from_str(token).map_err(
                    |_| "a quoted string has a line break or an unknown escape; use back quotes",
                )?),
                b'`' => TemplateToken::Text(token.trim_matches('`').to_owned()),
                b':' => TemplateToken::Assign,
                b'(' => TemplateToken::Open,
                b')' => TemplateToken::Close(&token[1..]),
                b'|' => TemplateToken::Pipe,
                _ => TemplateToken::Word(token),
            });
        }
        Err(format!("an action has more than {MAX_ACTION_TOKENS} words"))
    }

    fn whole(&mut self, tokens: Vec<TemplateToken<'a>>) -> Result<Expr, String> {
        let mut tokens = tokens.into_iter().peekable();
        let value = self.pipeline(&mut tokens)?;
        tokens.next().map_or(Ok(value), |_| Err("expected `|` or `}}` after a value".into()))
    }

    fn pipeline(&mut self, tokens: &mut Tokens<'a>) -> Result<Expr, String> {
        let mut value = self.command(tokens, None)?;
        while tokens.next_if_eq(&TemplateToken::Pipe).is_some() {
            value = self.command(tokens, Some(value))?;
        }
        Ok(value)
    }

    fn command(&mut self, tokens: &mut Tokens<'a>, piped: Option<Expr>) -> Result<Expr, String> {
        let is_name = |t: &TemplateToken| matches!(t, TemplateToken::Word(w) if w.starts_with(char::is_alphabetic));
        let Some(TemplateToken::Word(name)) = tokens.next_if(is_name) else {
            return match piped {
                Some(_) => Err("expected a function after `|`".into()),
                None => self.operand(tokens),
            };
        };
        let Some(&(_, function, wanted)) = FUNCTIONS.iter().find(|known| known.0 == name) else {
            let known = Vec::from_iter(FUNCTIONS.iter().map(|known| known.0)).join(", ");
            return Err(format!("`{name}` is not supported; there are: with, {known}"));
        };
        let mut arguments = Vec::new();
        while !matches!(tokens.peek(), None | Some(TemplateToken::Pipe | TemplateToken::Close(_))) {
            arguments.push(self.operand(tokens)?);
        }
        arguments.extend(piped);
        let given = arguments.len();
        if given < wanted || (given > wanted && function != Function::Index) {
            let plural = if wanted == 1 { "" } else { "s" };
            return Err(format!("`{name}` takes {wanted} argument{plural}, not {given}"));
        }
        self.reads_vault |= function == Function::Secret;
        Ok(Expr::Call(function, arguments))
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Result<Expr, String> {
        match tokens.next() {
            Some(TemplateToken::Text(text)) => Ok(Expr::Text(text)),
            Some(TemplateToken::Word(word)) if word.parse::<u64>().is_ok() => {
                Ok(Expr::Text(word.into()))
            }
            Some(TemplateToken::Word(word)) if word.starts_with(['.', '$']) => {
                let (name, path) = word.split_once('.').unwrap_or((word, ""));
                let name = if name.is_empty() { "." } else { name };
                match self.names.contains(&name) {
                    true => Ok(fields(Expr::Name(name.to_owned()), path)),
                    false => Err(format!("`{word}` is outside any `with` that defines it")),
                }
            }
            Some(TemplateToken::Open) => match (self.pipeline(tokens)?, tokens.next()) {
                (value, Some(TemplateToken::Close(path))) => Ok(fields(value, path)),
                _ => Err("`(` has no `)`".into()),
            },
            _ => Err("expected a quoted string, a field or `(`".into()),
        }
    }
}

fn fields(value: Expr, path: &str) -> Expr {
    let names = path.split('.').filter(|name| !name.is_empty()).map(|name| Expr::Text(name.into()));
    Expr::Call(Function::Index, [value].into_iter().chain(names).collect())
}

/// What `{{-` and `-}}` trim.
fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_for_a_value_makes_a_template() {
        for text in [r#"{{env "A"}}"#, "{{- key `a` -}}", r#"{{ with $s := secret "a" }}"#] {
            assert!(Template::is_in(text), "{text}");
        }
        for text in ["{{ .Name }}", r#"{{ monkey "a" }}"#, r#"{{ a }} env "A""#] {
            assert!(!Template::is_in(text), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_evaluated_does_not_parse() {
        for (text, error) in [
            (r#"{{ env "A" "#, "not closed"),
            (r#"{{ with secret "a" }}"#, "has no `{{ end }}`"),
            (r#"{{ env "A" | sha256Hex }}"#, "`sha256Hex` is not supported"),
            (r#"{{ secret "a" "b=c" }}"#, "takes 1 argument, not 2"),
            ("{{ .Data.a }}", "outside any `with`"),
            (&format!("{{{{ {}", "(".repeat(100_000)), "more than 64"),
            (&r#"{{ with "a" }}"#.repeat(100_000), "more than 8"),
        ] {
            assert!(Template::parse(text).unwrap_err().contains(error), "{error}");
        }
    }
}
