//! Reads the syntax of HCL 2, Terraform's language, and evaluates nothing.
//!
//! It finds where each attribute and block is, what an expression refers to, and which parts of a
//! value are written out. The text of an expression goes to Terraform as it is.

mod expression;
mod quote;
mod scanner;
mod template;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value};

pub use self::quote::{from_json, quoted, write_string};
use self::scanner::Scanner;

/// Starts the outline of a value that only Terraform can compute.
const COMPUTED: &str = "\0\n";

#[derive(Debug, Default)]
pub struct HclBody {
    pub attributes: Vec<HclAttribute>,
    pub blocks: Vec<HclBlock>,
}

#[derive(Debug)]
pub struct HclAttribute {
    pub name: String,
    pub name_range: Range<usize>,
    pub expression: Expression,
}

#[derive(Debug)]
pub struct HclBlock {
    pub kind: String,
    pub labels: Vec<String>,
    pub body: HclBody,
    pub range: Range<usize>,
}

#[derive(Debug)]
pub struct Expression {
    pub range: Range<usize>,
    /// The value, as far as it is written out. A part that has to be computed is a string with its
    /// source and then its string literals, a line for each. So the outline has every secret that
    /// the text has, and two expressions with one outline have one value.
    pub outline: Value,
    /// Each name that it uses and does not bind itself, such as the `var` of `var.size`.
    pub names: Vec<Range<usize>>,
    has_call: bool,
    /// The text between the interpolations of each of its strings.
    pub strings: Vec<String>,
}

/// It never quotes the text, which may hold secrets.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct HclError {
    pub offset: usize,
    pub message: String,
}

pub fn body(text: &str) -> Result<HclBody, HclError> {
    let mut scanner = Scanner::new(text.strip_prefix('\u{feff}').map_or(0, |_| 3), text);
    let body = scanner.body()?;
    scanner.end("a name").map(|()| body)
}

/// Reads a text that is one expression, on any number of lines.
pub fn expression(text: &str) -> Result<Expression, HclError> {
    let mut scanner = Scanner::new(0, text);
    scanner.ignores_newlines = true;
    let expression = scanner.whole_expression()?;
    scanner.end("the end of the expression").map(|()| expression)
}

pub fn is_identifier(text: &str) -> bool {
    !text.is_empty() && scanner::identifier(text) == text
}

/// The source of an outline that has to be computed, if that takes one line; or a plain string.
pub fn first_line(outline: &Value) -> Option<&str> {
    let text = outline.as_str()?;
    text.strip_prefix(COMPUTED).unwrap_or(text).lines().next()
}

impl Expression {
    /// Whether it has no reference and no function, as a variable's value must.
    pub fn is_constant(&self) -> bool {
        self.names.is_empty() && !self.has_call
    }
}

impl HclBody {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.attributes.iter().find(|it| it.name == name).map(|it| &it.expression.outline)
    }

    /// The source of each expression at any depth, a line for each. `text` is what was read.
    pub fn expressions(&self, text: &str) -> String {
        let own =
            self.attributes.iter().map(|it| format!("{}\n", &text[it.expression.range.clone()]));
        own.chain(self.blocks.iter().map(|block| block.body.expressions(text))).collect()
    }

    /// The outline in the shape of Terraform's JSON syntax, with a list for each kind of block.
    pub fn to_json(&self) -> Map<String, Value> {
        let outlines = self.attributes.iter().map(|it| (&it.name, &it.expression.outline));
        let mut map = Map::from_iter(outlines.map(|(name, value)| (name.clone(), value.clone())));
        for HclBlock { kind, labels, body, .. } in &self.blocks {
            let under = |inner: Value, label: &String| Value::from_iter([(label.clone(), inner)]);
            let block = labels.iter().rev().fold(body.to_json().into(), under);
            if let Value::Array(blocks) = map.entry(kind).or_insert(Value::Array(Vec::new())) {
                blocks.push(block);
            }
        }
        map
    }
}

impl Scanner<'_> {
    /// Stops at a `}` or at the end.
    fn body(&mut self) -> Result<HclBody, HclError> {
        let (mut body, mut seen) = (HclBody::default(), HashSet::new());
        loop {
            self.skip_lines();
            let Some(name_range) = self.identifier() else { return Ok(body) };
            let name = self.text[name_range.clone()].to_owned();
            if self.eat("=") {
                if !seen.insert(name.clone()) {
                    let message = format!("`{name}` is set twice, which Terraform refuses");
                    return Err(HclError { offset: name_range.start, message });
                }
                let expression = self.whole_expression()?;
                body.attributes.push(HclAttribute { name, name_range, expression });
            } else {
                let labels = self.labels()?;
                self.expect("{", "`=`")?;
                let inner = self.nested(false, Self::body)?;
                self.expect("}", "a name or `}`")?;
                let range = name_range.start..self.at;
                body.blocks.push(HclBlock { kind: name, labels, body: inner, range });
            }
            if !matches!(self.peek(), None | Some('\n' | '}')) {
                return Err(self.expected("the end of the line"));
            }
        }
    }

    fn labels(&mut self) -> Result<Vec<String>, HclError> {
        let mut labels = Vec::new();
        loop {
            if self.eat("\"") {
                labels.push(self.string()?.unwrap_or_default());
            } else if let Some(range) = self.identifier() {
                labels.push(self.text[range].to_owned());
            } else {
                self.strings.clear();
                return Ok(labels);
            }
            if labels.len() > scanner::MAX_DEPTH {
                return Err(self.too_deep());
            }
        }
    }

    fn whole_expression(&mut self) -> Result<Expression, HclError> {
        let start = self.next_offset();
        let outline = self.outline()?;
        let (names, strings) = (std::mem::take(&mut self.names), std::mem::take(&mut self.strings));
        let has_call = std::mem::take(&mut self.has_call);
        Ok(Expression { range: start..self.at, outline, names, has_call, strings })
    }
}
