//! The tree that both parsers build.

use super::Span;

#[derive(Clone, Debug)]
pub struct SyntaxNode {
    pub value: Value,
    /// All of a scalar; the opening bracket of a list or an object.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Only JSON has it.
    Null,
    Bool(bool),
    Number(serde_json::Number),
    String(String),
    List(Vec<SyntaxNode>),
    /// In the order written. A key may repeat.
    Object(Vec<Entry>),
}

/// A key and its value. A label is a key too: `a "b" {}` is `a { b {} }`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub form: Form,
    pub node: SyntaxNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `key = value`, and every key of JSON.
    Attribute,
    /// `key { … }`.
    Block,
}

impl SyntaxNode {
    /// The plain value. A repeated block becomes a list; of other repeated keys the last wins.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Number(number) => number.clone().into(),
            Value::String(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Object(entries) => Entry::to_json(entries).into(),
        }
    }

    /// What kind of value this is, for a message.
    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a bool",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::List(_) => "a list",
            Value::Object(_) => "a block",
        }
    }
}

impl Entry {
    /// The plain object that `entries` make, as in [`SyntaxNode::to_json`].
    pub fn to_json<'a>(
        entries: impl IntoIterator<Item = &'a Self>,
    ) -> serde_json::Map<String, serde_json::Value> {
        let mut map = serde_json::Map::new();
        for entry in entries {
            let value = entry.node.to_json();
            match (entry.form, map.get_mut(&entry.key)) {
                (Form::Block, Some(serde_json::Value::Array(blocks))) => blocks.push(value),
                (Form::Block, Some(first)) if first.is_object() => {
                    *first = vec![first.take(), value].into();
                }
                _ => drop(map.insert(entry.key.clone(), value)),
            }
        }
        map
    }
}
