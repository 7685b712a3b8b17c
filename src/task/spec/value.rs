//! The types that a key can have, and the one JSON form of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

use super::duration;
use super::key::{Redaction, SpecKey, ValueType};
use crate::task::{ForEach, Schedule, Secret, TaskName, Values};

pub trait SpecValue: Sized {
    const REDACTION: Redaction = Redaction::Nothing;

    fn value_type() -> ValueType;
    fn to_json(&self) -> Value;
    /// The reverse of `to_json`. What people write goes through the configuration's decoder first.
    fn from_json(value: &Value) -> Option<Self>;
}

/// A struct that `block!` has declared.
pub trait SpecBlock {
    fn keys() -> &'static [SpecKey];
    /// The keys that are not at their default.
    fn to_values(&self) -> Values;
    /// A key that `set` lacks gets its default.
    fn from_values(set: &Values) -> Self;
}

/// A large block that is seldom set is boxed, since every task has room for all of its keys.
impl<T: SpecBlock> SpecBlock for Box<T> {
    fn keys() -> &'static [SpecKey] {
        T::keys()
    }

    fn to_values(&self) -> Values {
        T::to_values(self)
    }

    fn from_values(set: &Values) -> Self {
        Self::new(T::from_values(set))
    }
}

impl<T: SpecBlock> SpecValue for T {
    fn value_type() -> ValueType {
        ValueType::Block(T::keys().to_vec())
    }

    fn to_json(&self) -> Value {
        self.to_values().into()
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_object().map(T::from_values)
    }
}

/// A type that is a string which it parses.
macro_rules! parsed_text {
    ($($type:ty),*) => {$(
        impl SpecValue for $type {
            fn value_type() -> ValueType {
                ValueType::Text(parses::<Self>)
            }

            fn to_json(&self) -> Value {
                self.as_str().into()
            }

            fn from_json(value: &Value) -> Option<Self> {
                value.as_str()?.parse().ok()
            }
        }
    )*};
}

parsed_text!(String, TaskName, Schedule, ForEach);

fn parses<T: FromStr<Err: Display>>(text: &str) -> Result<(), String> {
    text.parse::<T>().map(drop).map_err(|error| error.to_string())
}

impl SpecValue for Secret {
    const REDACTION: Redaction = Redaction::Everything;

    fn value_type() -> ValueType {
        String::value_type()
    }

    fn to_json(&self) -> Value {
        self.expose().into()
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_str().map(Self::new)
    }
}

impl SpecValue for bool {
    fn value_type() -> ValueType {
        ValueType::Bool
    }

    fn to_json(&self) -> Value {
        (*self).into()
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_bool()
    }
}

impl SpecValue for usize {
    fn value_type() -> ValueType {
        ValueType::Count
    }

    fn to_json(&self) -> Value {
        (*self).into()
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_u64()?.try_into().ok()
    }
}

impl SpecValue for Duration {
    fn value_type() -> ValueType {
        ValueType::Duration { is_positive: false }
    }

    fn to_json(&self) -> Value {
        duration::format(*self).into()
    }

    fn from_json(value: &Value) -> Option<Self> {
        duration::parse(value.as_str()?)
    }
}

impl SpecValue for Values {
    fn value_type() -> ValueType {
        ValueType::Arguments(Box::new(ValueType::Any))
    }

    fn to_json(&self) -> Value {
        self.clone().into()
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_object().cloned()
    }
}

impl<T: SpecValue> SpecValue for Option<T> {
    const REDACTION: Redaction = T::REDACTION;

    fn value_type() -> ValueType {
        T::value_type()
    }

    fn to_json(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_json)
    }

    fn from_json(value: &Value) -> Option<Self> {
        Some(T::from_json(value))
    }
}

impl<T: SpecValue> SpecValue for Vec<T> {
    const REDACTION: Redaction = T::REDACTION;

    fn value_type() -> ValueType {
        ValueType::List(Box::new(T::value_type()))
    }

    fn to_json(&self) -> Value {
        self.iter().map(T::to_json).collect()
    }

    fn from_json(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(T::from_json).collect()
    }
}

impl SpecValue for BTreeSet<String> {
    fn value_type() -> ValueType {
        Vec::<String>::value_type()
    }

    fn to_json(&self) -> Value {
        self.iter().map(String::to_json).collect()
    }

    fn from_json(value: &Value) -> Option<Self> {
        Vec::<String>::from_json(value).map(Self::from_iter)
    }
}

impl<T: SpecValue> SpecValue for BTreeMap<String, T> {
    const REDACTION: Redaction = T::REDACTION;

    fn value_type() -> ValueType {
        ValueType::Map(Box::new(T::value_type()))
    }

    fn to_json(&self) -> Value {
        self.iter().map(|(name, value)| (name.clone(), value.to_json())).collect()
    }

    fn from_json(value: &Value) -> Option<Self> {
        let entries = value.as_object()?.iter();
        entries.map(|(name, value)| Some((name.clone(), T::from_json(value)?))).collect()
    }
}
