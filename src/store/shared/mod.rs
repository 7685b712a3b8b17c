//! The store of a cluster, in Consul's KV.

pub mod clip;
mod import;
mod layout;
mod open;
mod recovery;
pub mod secrets;
mod storage;
mod text_kv;
mod upgrade;

pub use self::open::open;
#[cfg(test)]
pub use self::open::upgrade_transactions;
pub use self::recovery::MemberKnowledge;
pub use self::storage::ConsulStore;
