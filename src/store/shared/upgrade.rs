//! Reads a cluster's store of format 1, and upgrades it.
//!
//! The upgrade is refused while an older member lives. It first shuts older members out, then
//! writes the keys of format 2 beside the old ones, and then deletes the old ones. The header says
//! which step has been reached, so whichever member starts next goes on from there. Several may do
//! so at once: they write the same values, and each transaction holds only while the header is as
//! that member read it.

use std::collections::HashMap;

use serde_json::json;

use super::layout::{self, BEGUN, FORMAT, HEADER, RECENT, RUNS, StoreHeader, UpgradeStep};
use super::text_kv::{KvWrite, TextKv, pack};
use crate::consul::kv::Op;
use crate::store::error::StoreError;
use crate::store::fact::{Fact, json};
use crate::store::format_1::{self, Format1Facts};
use crate::store::key::{KeyKind, StoreKey};
use crate::task::TaskName;

/// The facts of a store of format 1, as format 2 has them.
pub type ConvertedFacts = HashMap<(StoreKey, Fact), String>;

/// The folders of format 1 that format 2 does not have.
const DROPPED: [&str; 6] = ["digest", "applied", "inputs", "entries", "machine", "scale"];

pub async fn read_format_1(kv: &TextKv) -> Result<ConvertedFacts, StoreError> {
    let mut old = Format1Facts::new();
    let of_roster = ["created", "switch", "baseline", "deleted"].map(|fact| ("roster", fact));
    let of_tasks = ["digest", "applied", "inputs", "hold", "machine", "scale"];
    for (tree, fact) in of_roster.into_iter().chain(of_tasks.map(|fact| ("tasks", fact))) {
        for (name, text) in kv.list(&format!("{tree}/{fact}/")).await? {
            old.entry(name).or_default().insert(fact.to_owned(), text);
        }
    }
    let facts = format_1::convert(old).map_err(|error| {
        StoreError::Cluster(format!("{error}; restore its key in Consul, or delete it"))
    })?;
    Ok(facts.into_iter().map(|(key, fact, text)| ((key, fact), text)).collect())
}

/// Takes the upgrade one step further, unless another member does so first. `index` is the
/// header's `modify_index`.
pub async fn advance(kv: &TextKv, header: StoreHeader, index: u64) -> Result<(), StoreError> {
    let unchanged = || Op::CheckIndex(HEADER.into(), index);
    // Also after the first step, for a member that joined just before it was shut out.
    let members = kv.lock_holders().await?;
    if !members.is_empty() {
        // If the header has changed, they are members that have finished the upgrade.
        return match kv.txn(vec![unchanged()]).await? {
            true => Err(StoreError::OlderMembers(members)),
            false => Ok(()),
        };
    }
    let is_last = header.upgrade == Some(UpgradeStep::Deleting);
    if kv.commit(next_step(kv, header).await?, unchanged).await? && is_last {
        tracing::info!("upgraded the cluster's store to format {FORMAT}");
    }
    Ok(())
}

/// The writes of the step that `header` has reached. The last of them changes the header.
pub async fn next_step(kv: &TextKv, header: StoreHeader) -> Result<KvWrite, StoreError> {
    let (mut write, upgrade) = match header.upgrade {
        None => (shut_out_older_members(), Some(UpgradeStep::Copying)),
        Some(UpgradeStep::Copying) => (copy(kv).await?, Some(UpgradeStep::Deleting)),
        Some(UpgradeStep::Deleting) => (delete(kv).await?, None),
    };
    let next = StoreHeader { lost: None, format: FORMAT, key: header.key, upgrade };
    write.ops.push(Op::Set(HEADER.into(), json(&next).into()));
    Ok(write)
}

/// A member reads the header only when it starts. One that is running but has lost its session
/// reads this key before it joins again, and stays out if the key's format is newer.
fn shut_out_older_members() -> KvWrite {
    let no_configuration = json!({ "format": 2, "tasks": {}, "past": [] });
    let ops = vec![Op::Set("live/newest".into(), json(&no_configuration).into())];
    KvWrite { ahead: Vec::new(), ops }
}

async fn copy(kv: &TextKv) -> Result<KvWrite, StoreError> {
    let (mut write, mut machines) = (KvWrite::default(), Vec::new());
    for ((key, fact), text) in read_format_1(kv).await? {
        let is_in_place = key.kind == KeyKind::Task && (fact.is_edit() || fact == Fact::Hold);
        if !is_in_place {
            write.set_ahead(layout::fact_path(&key, fact), SLOT, text);
        }
        if fact == Fact::Machine {
            machines.push(key);
        }
    }
    for machine in machines {
        let old = KeyKind::Task.key(&machine.name);
        for folder in [RUNS, RECENT, BEGUN] {
            if let Some(text) = kv.get(&layout::path(&old, folder)).await? {
                write.set_ahead(layout::path(&machine, folder), SLOT, text);
            }
        }
        for (run, text) in kv.list(&layout::output_folder(&old)).await? {
            let path = format!("{}{run}", layout::output_folder(&machine));
            write.ahead.push(Op::Set(path, pack(text)));
        }
    }
    Ok(write)
}

/// Where the parts of a long value go.
const SLOT: &str = "upgrade";

async fn delete(kv: &TextKv) -> Result<KvWrite, StoreError> {
    let mut write = KvWrite::default();
    for folder in DROPPED {
        write.remove_tree(layout::folder(KeyKind::Task, folder));
    }
    let machines = kv.list(&layout::fact_folder(KeyKind::Machine, Fact::Machine)).await?;
    for id in machines.keys().filter_map(|id| id.parse::<TaskName>().ok()) {
        let old = KeyKind::Task.key(&id);
        for folder in ["hold", RUNS, RECENT, BEGUN] {
            write.remove(layout::path(&old, folder));
        }
        write.remove_tree(layout::output_folder(&old));
    }
    // They are too many for one transaction, and need not happen together.
    Ok(KvWrite { ahead: write.ops, ops: Vec::new() })
}
