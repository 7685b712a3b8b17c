//! Where each thing is in Consul's KV. Tasks, machines and sets each have a tree of their own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::fact::Fact;
use crate::store::key::{KeyKind, Shelf, StoreKey};

pub const FORMAT: u64 = 2;
/// Every format has its header here, so that an older tfsync finds the number and refuses.
pub const HEADER: &str = "tasks/store";

/// Consul gives a prefix without keys the index of all KV, which would wake those that watch it.
/// A write to this key also has the members read the tasks again.
pub const ANCHOR: &str = "roster/anchor";

/// The folder of each key's runs without their output, newest first.
pub const RUNS: &str = "runs";
/// The first few of those runs again, so that a start need not read every whole history.
pub const RECENT: &str = "recent";
/// Marks the keys that have a history here, even if all that a run did was to clear a fact.
pub const BEGUN: &str = "begun";
/// Marks the keys that have been moved in from a machine's own store.
pub const IMPORTED: &str = "imported";
const OBJECTS: &str = "objects";
const OUTPUT: &str = "output";

#[derive(Serialize, Deserialize)]
pub struct StoreHeader {
    pub format: u64,
    pub key: String,
    /// The step that the upgrade from format 1 has reached, until it is finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStep>,
    /// When members found the store gone, if this one is what they wrote back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeStep {
    /// The keys of format 1 are whole, and those of format 2 are being written.
    Copying,
    /// The keys of format 2 are whole, and those of format 1 are being deleted.
    Deleting,
}

pub fn folder(kind: KeyKind, folder: &str) -> String {
    format!("{}s/{folder}/", kind.as_str())
}

pub fn path(key: &StoreKey, name_of_folder: &str) -> String {
    format!("{}{}", folder(key.kind, name_of_folder), key.name)
}

/// Members watch `roster/`, so what a run writes stays out of it.
pub fn fact_folder(kind: KeyKind, fact: Fact) -> String {
    match kind {
        KeyKind::Task if fact.is_edit() => format!("roster/{fact}/"),
        _ => folder(kind, &fact.to_string()),
    }
}

pub fn fact_path(key: &StoreKey, fact: Fact) -> String {
    match fact {
        Fact::Object(address) => format!("{}{address}", objects_folder(key)),
        Fact::Changes(run) => format!("{}.changes", output_path(key, run)),
        _ => format!("{}{}", fact_folder(key.kind, fact), key.name),
    }
}

pub fn shelf_path(shelf: Shelf, id: &str) -> String {
    format!("{}/{id}", shelf.as_str())
}

pub fn objects_folder(key: &StoreKey) -> String {
    format!("{}/", path(key, OBJECTS))
}

pub fn output_folder(key: &StoreKey) -> String {
    format!("{}/", path(key, OUTPUT))
}

pub fn output_path(key: &StoreKey, run: Uuid) -> String {
    format!("{}{run}", output_folder(key))
}
