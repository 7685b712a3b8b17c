//! The macros that declare a block of keys, and a type that is written as one of a few words.

/// Declares a struct with a public field for each key, and its conversions from and to JSON.
///
/// A key is `name: Type = default => rule().rule();`. The default, if left out, is that of the
/// type, and each rule is a method of `SpecKey`. A last line `..field: Block` adds the keys of
/// another block to this one.
macro_rules! block {
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    ($(#[$attribute:meta])* $name:ident {
        $(
            $(#[doc = $description:literal])*
            $field:ident: $type:ty $(= $default:expr)? $(=> $($rule:ident($($argument:expr),*)).+)?;
        )*
        $(..$shared:ident: $shared_type:ty)?
    }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $description])* pub $field: $type,)*
            $(pub $shared: $shared_type,)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: block!(@default $($default)?),)*
                    $($shared: Default::default(),)?
                }
            }
        }

        #[allow(unused_mut, unused_variables, reason = "a block may have no key")]
        impl SpecBlock for $name {
            fn keys() -> &'static [SpecKey] {
                static KEYS: LazyLock<Vec<SpecKey>> = LazyLock::new(|| {
                    let default = $name::default();
                    let mut keys = vec![$(
                        SpecKey::new(stringify!($field), concat!($($description),*), &default.$field)
                            $($(.$rule($($argument),*))+)?
                    ),*];
                    $(keys.extend_from_slice(<$shared_type>::keys());)?
                    keys
                });
                &KEYS
            }

            fn to_values(&self) -> Values {
                let values: Vec<Value> = vec![$(self.$field.to_json()),*];
                let set = Self::keys().iter().zip(values).filter(|(key, value)| *value != key.default);
                let mut set = Values::from_iter(set.map(|(key, value)| (key.name.to_owned(), value)));
                $(set.extend(self.$shared.to_values());)?
                set
            }

            fn from_values(set: &Values) -> Self {
                let mut block = Self::default();
                let mut values = Self::keys().iter().map(|key| set.get(key.name));
                $(if let Some(value) = values.next().flatten().and_then(SpecValue::from_json) {
                    block.$field = value;
                })*
                $(block.$shared = SpecBlock::from_values(set);)?
                block
            }
        }
    };
}

/// Lets an enum be the type of a key. A variant with several words is shown as the first.
macro_rules! words {
    ($type:ident, $what:literal: $($word:literal => $variant:ident),+) => {
        impl SpecValue for $type {
            fn value_type() -> ValueType {
                ValueType::Word { what: $what, words: &[$($word),+] }
            }

            fn to_json(&self) -> Value {
                let found = [$(($word, Self::$variant)),+].into_iter().find(|(_, it)| it == self);
                found.map(|(word, _)| word).into()
            }

            fn from_json(value: &Value) -> Option<Self> {
                let found = [$(($word, Self::$variant)),+].into_iter().find(|(word, _)| value == word);
                found.map(|(_, variant)| variant)
            }
        }
    };
}

pub(super) use {block, words};
