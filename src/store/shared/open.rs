//! Opens the cluster's store: creates it or upgrades it if need be, and refuses a newer format.

use jiff::Timestamp;
use serde_json::Value;

use super::import;
use super::layout::{ANCHOR, FORMAT, HEADER, StoreHeader, UpgradeStep};
use super::recovery::KnownFacts;
use super::storage::ConsulStore;
use super::text_kv::{self, TextKv};
use super::upgrade::{self, ConvertedFacts};
use crate::consul::kv::{Kv, Op};
use crate::store::error::StoreError;
use crate::store::fact::json;
use crate::store::sqlite::Sqlite;
use crate::store::storage::Storage;
use crate::task::Secret;

/// An upgrade changes the header three times, and each change takes one more read. The rest is a
/// margin for changes that other members make meanwhile.
const HEADER_READS: usize = 8;

/// Writes nothing if `local` is only visited.
pub async fn open(kv: Kv, local: &Sqlite) -> Result<ConsulStore, StoreError> {
    let (kv, is_visited) = (TextKv::new(kv), !local.is_owned());
    let keys = if is_visited { Vec::new() } else { import::movable(local).await? };
    let (header, converted) = prepare(&kv, local).await?;
    let (session, withheld, known) =
        (Default::default(), Default::default(), KnownFacts::of(&header));
    let secret = Secret::new(header.key);
    let store = ConsulStore { kv, secret, is_visited, converted, session, withheld, known };
    if !keys.is_empty() {
        import::move_in(&store, local, &keys).await?;
    }
    if !is_visited {
        import::move_shelves(&store, local).await?;
        local.mark_moved(&store.secret).await?;
    }
    Ok(store)
}

/// Gives the store's header; and to a visitor of format 1, the facts.
async fn prepare(
    kv: &TextKv,
    local: &Sqlite,
) -> Result<(StoreHeader, Option<ConvertedFacts>), StoreError> {
    for _ in 0..HEADER_READS {
        let Some((header, index)) = read_header(kv).await? else {
            if !local.is_owned() {
                return Ok((new_header(local.secret(), None), None));
            }
            // A machine that has been a member before knows that there was a store.
            create(kv, local.secret(), local.is_moved().await?.then(Timestamp::now)).await?;
            continue;
        };
        let has_new_keys = header.format == FORMAT && header.upgrade != Some(UpgradeStep::Copying);
        if has_new_keys && (header.upgrade.is_none() || !local.is_owned()) {
            return Ok((header, None));
        }
        if local.is_owned() {
            upgrade::advance(kv, header, index).await?;
            continue;
        }
        let facts = upgrade::read_format_1(kv).await?;
        // Otherwise an upgrade may have deleted some of them meanwhile.
        if read_header(kv).await?.is_some_and(|(_, now)| now == index) {
            return Ok((header, Some(facts)));
        }
    }
    Err(StoreError::Cluster(format!("its key `{HEADER}` can be neither read nor created")))
}

/// Gives the header with its `modify_index`.
pub(super) async fn read_header(kv: &TextKv) -> Result<Option<(StoreHeader, u64)>, StoreError> {
    let Some(entry) = kv.entry(HEADER).await? else { return Ok(None) };
    let text = String::from_utf8_lossy(&entry.value);
    let format = text_kv::parse::<Value>(HEADER, &text)?["format"].as_u64();
    if let Some(found) = format.filter(|found| *found > FORMAT) {
        return Err(StoreError::Cluster(format!(
            "it has format {found}, and this tfsync knows only formats up to {FORMAT}; \
             run the newer tfsync that wrote it"
        )));
    }
    Ok(Some((text_kv::parse(HEADER, &text)?, entry.modify_index)))
}

/// Does nothing if the store has a header. The first member gives the cluster its own key, so that
/// its digests still hold.
pub(super) async fn create(
    kv: &TextKv,
    secret: &Secret,
    lost: Option<Timestamp>,
) -> Result<(), StoreError> {
    let header = Op::Swap(HEADER.into(), json(&new_header(secret, lost)).into(), 0);
    kv.txn(vec![header, Op::Set(ANCHOR.into(), Vec::new())]).await.map(drop)
}

fn new_header(secret: &Secret, lost: Option<Timestamp>) -> StoreHeader {
    StoreHeader { format: FORMAT, key: secret.expose().to_owned(), upgrade: None, lost }
}

/// The transactions of the upgrade's next step, or `None` if it is finished.
#[cfg(test)]
pub async fn upgrade_transactions(kv: &Kv) -> Option<Vec<Vec<Op>>> {
    let kv = TextKv::new(kv.clone());
    let is_due = |header: &StoreHeader| header.format < FORMAT || header.upgrade.is_some();
    let header = read_header(&kv).await.unwrap().map(|(header, _)| header).filter(is_due)?;
    Some(upgrade::next_step(&kv, header).await.unwrap().transactions())
}
