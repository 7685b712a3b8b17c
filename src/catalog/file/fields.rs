//! Typed access to a parsed file, as lenient as Consul is: keys in any letter case, a number for a
//! string, one block for a list of them. An unknown key is an error. No error shows a value.

use crate::config::syntax::{Diagnostic, Entry, Span, SyntaxNode, Value};
use crate::task::StringMap;

pub type Checked<T> = Result<T, Diagnostic>;

/// An object whose keys are all known.
pub struct KnownFields<'a> {
    span: &'a Span,
    entries: Vec<(&'static str, &'a Entry)>,
}

impl<'a> KnownFields<'a> {
    pub fn of(node: &'a SyntaxNode, known: &[&'static str]) -> Checked<Self> {
        Self::among(node, known, |_| false)
    }

    /// As `of`, but it passes over the unknown entries that are `foreign`.
    pub fn among(
        node: &'a SyntaxNode,
        known: &[&'static str],
        foreign: impl Fn(&Entry) -> bool,
    ) -> Checked<Self> {
        let identify = |entry: &'a Entry| match known.iter().find(|key| is_key(entry, key)) {
            Some(key) => Some(Ok((*key, entry))),
            None => (!foreign(entry)).then(|| Err(unknown(entry, known))),
        };
        let entries = entries(node)?.iter().filter_map(identify).collect::<Checked<_>>()?;
        Ok(Self { span: &node.span, entries })
    }

    /// Every value of `key`, less those that are null.
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &'a SyntaxNode> {
        let nodes = self.entries.iter().filter(move |(name, _)| *name == key);
        nodes.map(|(_, entry)| &entry.node).filter(|node| !matches!(node.value, Value::Null))
    }

    /// The values of a key that may be repeated, hold a list, or both.
    pub fn items(&self, key: &'static str) -> impl Iterator<Item = &'a SyntaxNode> {
        self.all(key).flat_map(|node| match &node.value {
            Value::List(items) => items.as_slice(),
            _ => std::slice::from_ref(node),
        })
    }

    pub fn one(&self, key: &'static str) -> Checked<Option<&'a SyntaxNode>> {
        let mut nodes = self.all(key);
        match (nodes.next(), nodes.next()) {
            (Some(first), Some(second)) => {
                Err(twice(&format!("`{key}`"), &first.span, &second.span))
            }
            (first, _) => Ok(first),
        }
    }

    /// An empty string counts as absent, as it does in Consul.
    pub fn text(&self, key: &'static str) -> Checked<Option<String>> {
        Ok(self.one(key)?.map(text).transpose()?.filter(|text| !text.is_empty()))
    }

    /// A stray blank would make it another name, and so remove what the file means to define.
    pub fn name(&self, of: &str) -> Checked<String> {
        let name = self.text("name")?.map(|name| name.trim().to_owned());
        let lacking = || self.span.error(format!("this {of} has no `name`"));
        name.filter(|name| !name.is_empty()).ok_or_else(lacking)
    }

    pub fn map(&self, key: &'static str) -> Checked<StringMap> {
        let mut map = StringMap::new();
        for block in self.items(key) {
            for entry in entries(block)? {
                if map.insert(entry.key.clone(), text(&entry.node)?).is_some() {
                    return Err(entry.key_span.error(format!("`{key}` has this key twice")));
                }
            }
        }
        Ok(map)
    }
}

pub fn entries(node: &SyntaxNode) -> Checked<&[Entry]> {
    match &node.value {
        Value::Object(entries) => Ok(entries),
        _ => Err(node.span.error(format!("expected keys in braces, not {}", node.kind()))),
    }
}

pub fn text(node: &SyntaxNode) -> Checked<String> {
    match &node.value {
        Value::String(text) => Ok(text.clone()),
        Value::Null => Ok(String::new()),
        Value::Bool(value) => Ok(value.to_string()),
        // A fraction would not survive: the version 1.10 is the number 1.1.
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => {
            let error = node.span.error(format!("expected a string, not {}", node.kind()));
            Err(error.help("put text in double quotes"))
        }
    }
}

pub fn twice(what: &str, first: &Span, second: &Span) -> Diagnostic {
    second.error(format!("{what} is also defined at {first}"))
}

pub fn is_key(entry: &Entry, key: &str) -> bool {
    letters(key).eq(letters(&entry.key))
}

/// What `tagged_addresses` and `TaggedAddresses` have in common.
fn letters(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|letter| *letter != '_').map(|letter| letter.to_ascii_lowercase())
}

fn unknown(entry: &Entry, known: &[&str]) -> Diagnostic {
    let key: String = entry.key.chars().take(64).collect();
    let help = match crate::words::nearest(&key, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        _ => format!("the keys here are {}", known.join(", ")),
    };
    entry.key_span.error(format!("unknown key `{key}`")).help(help)
}
