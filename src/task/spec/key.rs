//! What is declared about one key.

use serde_json::Value;

use super::value::SpecValue;

/// A rule for a value that already has the right type. Its message never quotes the value.
type ValueCheck = fn(&Value) -> Result<(), &'static str>;

#[derive(Clone)]
pub struct SpecKey {
    /// As a configuration spells it.
    pub name: &'static str,
    pub description: &'static str,
    pub value_type: ValueType,
    pub default: Value,
    pub redaction: Redaction,
    pub check: Option<ValueCheck>,
    pub former_name: Option<&'static str>,
    /// Set if only one labelled block is allowed: the advice for a second.
    pub single: Option<&'static str>,
    pub is_required: bool,
    pub is_deprecated: bool,
    pub is_labelled: bool,
    pub is_few: bool,
    pub may_be_empty: bool,
    pub is_for_sets: bool,
    pub is_file_only: bool,
    pub is_write_only: bool,
    pub is_always_shown: bool,
    pub is_one_or_more: bool,
    scopes: &'static [&'static str],
}

#[derive(Clone)]
pub enum ValueType {
    Bool,
    /// A whole number of 0 or more.
    Count,
    /// A string that the function accepts.
    Text(fn(&str) -> Result<(), String>),
    /// One of `words`, which messages call a `what`.
    Word {
        what: &'static str,
        words: &'static [&'static str],
    },
    Duration {
        is_positive: bool,
    },
    List(Box<ValueType>),
    Map(Box<ValueType>),
    /// A block whose keys are names for Terraform, kept in the order written.
    Arguments(Box<ValueType>),
    Block(Vec<SpecKey>),
    /// Any JSON value.
    Any,
}

/// What of a key's value the API's replies hide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redaction {
    Nothing,
    /// The credentials in a URL.
    Urls,
    /// Each part that looks secret by its name or form.
    Recognised,
    /// Each variable that is declared or looks secret, or comes from a file.
    Variables,
    /// Each expression in which a secret is written out.
    Expressions,
    /// Each item of a list after the first.
    AllButFirst,
    Everything,
}

impl SpecKey {
    pub(super) fn new<T: SpecValue>(
        name: &'static str,
        description: &'static str,
        default: &T,
    ) -> Self {
        Self {
            name,
            description: description.trim(),
            value_type: T::value_type(),
            default: default.to_json(),
            redaction: T::REDACTION,
            check: None,
            former_name: None,
            single: None,
            is_required: false,
            is_deprecated: false,
            is_labelled: false,
            is_few: false,
            may_be_empty: false,
            is_for_sets: false,
            is_file_only: false,
            is_write_only: false,
            is_always_shown: false,
            is_one_or_more: false,
            scopes: &[],
        }
    }

    /// The API writes `_` where a configuration's label has `-`.
    pub fn api_name(&self) -> String {
        self.name.replace('-', "_")
    }

    /// Spells the key differently from its field.
    pub(super) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Reads the key as another type than its field's.
    pub(super) fn typed(self, value_type: ValueType) -> Self {
        Self { value_type, ..self }
    }

    /// Refuses a duration below 1ms, which is mostly a number that was meant as seconds.
    pub(super) fn positive(self) -> Self {
        self.typed(ValueType::Duration { is_positive: true })
    }

    /// Refuses what `check` refuses. For labelled blocks, it is given each block.
    pub(super) fn check(self, check: ValueCheck) -> Self {
        Self { check: Some(check), ..self }
    }

    pub(super) fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Keeps `""`, which otherwise leaves an optional key unset.
    pub(super) fn may_be_empty(self) -> Self {
        Self { may_be_empty: true, ..self }
    }

    /// Limits the length of a list of which each item costs a file or a search.
    pub(super) fn few(self) -> Self {
        Self { is_few: true, ..self }
    }

    /// The key is written as `key "label" { … }`, where each label is a key of its type.
    pub(super) fn labelled(self) -> Self {
        Self { is_labelled: true, ..self }
    }

    /// Refuses a second labelled block, with `advice`.
    pub(super) fn single(self, advice: &'static str) -> Self {
        Self { single: Some(advice), ..self }
    }

    /// The key exists only inside a block or label with one of these names.
    pub(super) fn only(self, scopes: &'static [&'static str]) -> Self {
        Self { scopes, ..self }
    }

    /// A `machine_set` block has this key too.
    pub(super) fn for_sets(self) -> Self {
        Self { is_for_sets: true, ..self }
    }

    /// A configuration may use this older name, with a warning.
    pub(super) fn formerly(self, name: &'static str) -> Self {
        Self { former_name: Some(name), ..self }
    }

    /// No message suggests the key. The code that uses it warns of it.
    pub(super) fn deprecated(self) -> Self {
        Self { is_deprecated: true, ..self }
    }

    /// The API neither takes nor shows the key.
    pub(super) fn file_only(self) -> Self {
        Self { is_file_only: true, ..self }
    }

    /// The API takes the key, and does not show it.
    pub(super) fn write_only(self) -> Self {
        Self { is_write_only: true, ..self }
    }

    /// Replies show the key even at its default.
    pub(super) fn always_shown(self) -> Self {
        Self { is_always_shown: true, ..self }
    }

    /// In the API, a list of one item is written as that item.
    pub(super) fn one_or_more(self) -> Self {
        Self { is_one_or_more: true, ..self }
    }

    pub(super) fn redact(self, redaction: Redaction) -> Self {
        Self { redaction, ..self }
    }
}

/// Those of `keys`, at every depth, that exist inside the blocks named in `scopes`.
pub fn scoped(keys: &[SpecKey], scopes: &[&str]) -> Vec<SpecKey> {
    let exists = |key: &&SpecKey| {
        key.scopes.is_empty() || key.scopes.iter().any(|scope| scopes.contains(scope))
    };
    let narrowed = |key: &SpecKey| {
        let mut key = key.clone();
        key.value_type.narrow(&[scopes, &[key.name]].concat());
        key
    };
    keys.iter().filter(exists).map(narrowed).collect()
}

impl ValueType {
    fn narrow(&mut self, scopes: &[&str]) {
        match self {
            Self::Block(keys) => *keys = scoped(keys, scopes),
            Self::List(item) | Self::Map(item) => item.narrow(scopes),
            _ => {}
        }
    }
}
