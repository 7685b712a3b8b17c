//! Makes a template's parts of its actions.

use std::iter::Peekable;

use serde_json::Value;

use super::tokens::TemplateToken::{Assign, Close, Comma, Declare, Open, Pipe, Text, Word};
use super::tokens::{self, TemplateToken};
use super::{Control, ControlBlock, Expr, FUNCTIONS, Function, Part, PureFunction, Template};
use crate::words::count;

const MAX_DEPTH: usize = 16;
const MAX_VARIABLES: usize = 256;

type ActionTokens<'a> = Vec<TemplateToken<'a>>;
type Tokens<'a> = Peekable<std::vec::IntoIter<TemplateToken<'a>>>;

/// What ends a list of parts.
enum PartsEnd<'a> {
    Text,
    End,
    /// With what follows `else` in its action.
    Else(ActionTokens<'a>),
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    /// The variables that are in scope, and `.` if it is.
    names: Vec<&'a str>,
    depth: usize,
    is_in_range: bool,
    reads_vault: bool,
}

impl Template {
    /// An error quotes none of the text around the actions, which may be secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser { rest: text, ..Parser::default() };
        match parser.parts()? {
            (parts, PartsEnd::Text) => Ok(Self { parts, reads_vault: parser.reads_vault }),
            _ => Err("`end` or `else` is outside any `if`, `with` or `range`".into()),
        }
    }
}

impl<'a> Parser<'a> {
    fn parts(&mut self) -> Result<(Vec<Part>, PartsEnd<'a>), String> {
        let (mut parts, outer) = (Vec::new(), self.names.len());
        let end = loop {
            let (text, action) = tokens::next(&mut self.rest)?;
            parts.push(Part::Text(text.to_owned()));
            let Some(mut tokens) = action else { break PartsEnd::Text };
            match tokens[..] {
                [] => {}
                [Word("end")] => break PartsEnd::End,
                [Word("else"), ..] => break PartsEnd::Else(tokens.split_off(1)),
                _ => parts.push(self.part(tokens)?),
            }
        };
        self.names.truncate(outer);
        Ok((parts, end))
    }

    fn part(&mut self, mut tokens: ActionTokens<'a>) -> Result<Part, String> {
        match tokens[..] {
            [Word("if"), ..] => self.block(Control::If, tokens),
            [Word("with"), ..] => self.block(Control::With, tokens),
            [Word("range"), ..] => self.block(Control::Range, tokens),
            [Word("break")] if self.is_in_range => Ok(Part::Break),
            [Word("continue")] if self.is_in_range => Ok(Part::Continue),
            [Word(word @ ("break" | "continue"))] => {
                Err(format!("`{word}` is outside any `range`"))
            }
            [Word(name), Declare | Assign, ..] if name.starts_with('$') => {
                let (is_new, value) = (tokens[1] == Declare, self.whole(tokens.split_off(2))?);
                if is_new { self.declare(&[name]) } else { self.require(name) }?;
                Ok(Part::Assign { name: name.to_owned(), value, is_new })
            }
            _ => self.whole(tokens).map(Part::Print),
        }
    }

    fn block(&mut self, control: Control, mut tokens: ActionTokens<'a>) -> Result<Part, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("blocks are nested more than {MAX_DEPTH} deep"));
        }
        let variables = match tokens[1..] {
            [Word(one), Comma, Word(two), Declare, ..] if control == Control::Range => {
                vec![one, two]
            }
            [Word(one), Declare, ..] => vec![one],
            _ => Vec::new(),
        };
        let value = self.whole(tokens.split_off(1 + 2 * variables.len()))?;
        let (outer, was_in_range) = (self.names.len(), self.is_in_range);
        self.declare(&variables)?;
        self.names.extend((control != Control::If).then_some("."));
        (self.depth, self.is_in_range) =
            (self.depth + 1, was_in_range || control == Control::Range);
        let (body, end) = self.parts()?;
        self.names.truncate(outer + variables.len());
        self.is_in_range = was_in_range;
        let (otherwise, end) = match end {
            PartsEnd::Else(tokens) => match tokens[..] {
                [] => self.parts().map(|(parts, end)| (Some(parts), end))?,
                // `else if` shares the `end` of the first.
                [Word("if" | "with"), ..] => (Some(vec![self.part(tokens)?]), PartsEnd::End),
                _ => return Err("only `if` or `with` can follow `else`".into()),
            },
            end => (None, end),
        };
        if !matches!(end, PartsEnd::End) {
            return Err("an `if`, `with` or `range` has no `{{ end }}`".into());
        }
        self.depth -= 1;
        self.names.truncate(outer);
        let variables = variables.into_iter().map(str::to_owned).collect();
        Ok(Part::Block(ControlBlock { control, variables, value, body, otherwise }))
    }

    fn declare(&mut self, names: &[&'a str]) -> Result<(), String> {
        if !names.iter().all(|name| name.starts_with('$') && !name.contains('.')) {
            return Err("a variable is written as `$name`".into());
        }
        self.names.extend(names);
        match self.names.len() > MAX_VARIABLES {
            true => Err(format!("there are more than {MAX_VARIABLES} variables")),
            false => Ok(()),
        }
    }

    fn require(&self, name: &str) -> Result<(), String> {
        self.names
            .contains(&name)
            .then_some(())
            .ok_or_else(|| format!("`{name}` is not defined here"))
    }

    fn whole(&mut self, tokens: ActionTokens<'a>) -> Result<Expr, String> {
        let mut tokens = tokens.into_iter().peekable();
        let value = self.pipeline(&mut tokens)?;
        tokens.next().map_or(Ok(value), |_| Err("expected `|` or `}}` after a value".into()))
    }

    fn pipeline(&mut self, tokens: &mut Tokens<'a>) -> Result<Expr, String> {
        let mut value = self.command(tokens, None)?;
        while tokens.next_if_eq(&Pipe).is_some() {
            value = self.command(tokens, Some(value))?;
        }
        Ok(value)
    }

    fn command(&mut self, tokens: &mut Tokens<'a>, piped: Option<Expr>) -> Result<Expr, String> {
        let is_name = |token: &TemplateToken| matches!(token, Word(word) if word.starts_with(char::is_alphabetic) && literal(word).is_none());
        let Some(Word(name)) = tokens.next_if(is_name) else {
            return match piped {
                Some(_) => Err("expected a function after `|`".into()),
                None => self.operand(tokens),
            };
        };
        let Some((_, function, takes)) = FUNCTIONS.iter().find(|known| known.0 == name) else {
            let known = Vec::from_iter(FUNCTIONS.iter().map(|known| known.0)).join(", ");
            return Err(format!("`{name}` is not supported; there are: if, with, range, {known}"));
        };
        let mut arguments = Vec::new();
        while !matches!(tokens.peek(), None | Some(Pipe | Close(_))) {
            arguments.push(self.operand(tokens)?);
        }
        arguments.extend(piped);
        if !takes.contains(&arguments.len()) {
            return Err(format!("`{name}` cannot take {}", count(arguments.len(), "argument")));
        }
        self.reads_vault |= *function == Function::Secret;
        Ok(Expr::Call(*function, arguments))
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Result<Expr, String> {
        match tokens.next() {
            Some(Text(text)) => Ok(Expr::Literal(text.into())),
            Some(Word(word)) if let Some(value) = literal(word) => Ok(Expr::Literal(value)),
            Some(Word(word)) if word.starts_with(['.', '$']) => {
                let (name, path) = word.split_once('.').unwrap_or((word, ""));
                let name = if name.is_empty() { "." } else { name };
                self.require(name).map(|()| fields(Expr::Name(name.to_owned()), path))
            }
            Some(Open) => match (self.pipeline(tokens)?, tokens.next()) {
                (value, Some(Close(path))) => Ok(fields(value, path)),
                _ => Err("`(` has no `)`".into()),
            },
            _ => Err("expected a quoted string, a number, a field or `(`".into()),
        }
    }
}

/// A number, `true`, `false` or `nil`.
fn literal(word: &str) -> Option<Value> {
    match word {
        "nil" => Some(Value::Null),
        "null" => None,
        _ => serde_json::from_str(word).ok(),
    }
}

fn fields(value: Expr, path: &str) -> Expr {
    let names =
        path.split('.').filter(|name| !name.is_empty()).map(|name| Expr::Literal(name.into()));
    Expr::Call(Function::Pure(PureFunction::Index), [value].into_iter().chain(names).collect())
}
