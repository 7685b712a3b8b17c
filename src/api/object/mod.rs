//! A task in the API's spelling, which is CTS's.
//!
//! `posted`, `shown` and `schema` walk the keys that `task::spec` declares. They name only those
//! that CTS spells differently, so a new key needs nothing here.

mod posted;
mod schema;
mod shown;
#[cfg(test)]
mod tests;
mod types;

pub use self::types::{TaskObject, TaskRequest};
