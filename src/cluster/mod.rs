//! Shares tasks among the members of a cluster.

mod view;

pub use self::view::{Member, View};
