//! A task as it is written.
//!
//! `keys` declares each key once: its type, default, description and rules. The configuration's
//! decoder, `task create`, the API's requests, replies and schema, and a cluster's digests all walk
//! that declaration. `block` is the macro that it is written in, `key` what the macro says of one
//! key, and `value` the types that a key can have.

mod block;
pub mod duration;
mod key;
mod keys;
mod value;

pub use self::key::{Redaction, SpecKey, ValueType};
pub use self::keys::*;
pub use self::value::{SpecBlock, SpecValue};
