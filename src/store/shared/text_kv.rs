//! JSON text of any length under a key, within Consul's limits on a value and on a transaction.
//!
//! Short text is stored as it is, and longer text as gzip. What is still long goes ahead in parts,
//! beside those in use, and the key then points to them: so a reader gets the old text or the new.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write as _};
use std::sync::Arc;
use std::time::Duration;

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::consul::Error;
use crate::consul::kv::{Kv, KvPair, Op};
use crate::store::error::StoreError;

const MAX_PLAIN: usize = 1 << 10;
/// Ten of these fit in a transaction, which has 512 KiB for values that base64 makes a third longer.
const MAX_INLINE: usize = 32 << 10;
const MAX_PART: usize = 256 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const POINTER: &str = "parts ";
/// How often a value is read that is replaced between the reading of its pointer and of its parts.
const READS: usize = 5;
/// Consul drops a client's connections beyond 200, and many tasks may use the store at once.
/// Requests for sessions and locks take no slot, so that no lease waits for the store.
const MAX_REQUESTS: usize = 16;
/// While Consul hangs, each request keeps its slot until it times out.
const SLOT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct TextKv {
    kv: Kv,
    slots: Arc<Semaphore>,
}

#[derive(Default)]
pub struct KvWrite {
    /// Sets keys that nothing refers to until `ops` are done.
    pub ahead: Vec<Op>,
    pub ops: Vec<Op>,
}

impl KvWrite {
    /// The value for `key`, with its parts sent ahead to `slot` if it needs any.
    pub fn stage(&mut self, key: &str, slot: &str, packed: Vec<u8>) -> Vec<u8> {
        if packed.len() <= MAX_INLINE {
            return packed;
        }
        for (number, part) in packed.chunks(MAX_PART).enumerate() {
            self.ahead.push(Op::Set(format!("{}{slot}/{number:06}", parts(key)), part.to_vec()));
        }
        format!("{POINTER}{slot} {}", checksum(&packed)).into()
    }

    /// Sets a key that nothing refers to until `ops` are done.
    pub fn set_ahead(&mut self, key: String, slot: &str, text: String) {
        let value = self.stage(&key, slot, pack(text));
        self.ahead.push(Op::Set(key, value));
    }

    pub fn remove(&mut self, key: String) {
        self.ops.extend([Op::DeleteTree(parts(&key)), Op::Delete(key)]);
    }

    /// `folder` ends in `/`.
    pub fn remove_tree(&mut self, folder: String) {
        let parts = parts(folder.trim_end_matches('/'));
        self.ops.extend([Op::DeleteTree(parts), Op::DeleteTree(folder)]);
    }

    /// The transactions, in order. Each has room for one more operation.
    pub fn transactions(self) -> Vec<Vec<Op>> {
        let (mut all, mut bytes) = (Vec::<Vec<Op>>::new(), 0);
        for op in self.ahead {
            let size = if let Op::Set(_, value) = &op { value.len() } else { 0 };
            bytes += size;
            match all.last_mut() {
                Some(ops) if bytes <= MAX_PART && ops.len() + 1 < Kv::MAX_OPS => ops.push(op),
                _ => {
                    all.push(vec![op]);
                    bytes = size;
                }
            }
        }
        all.push(self.ops);
        all
    }
}

impl TextKv {
    pub fn new(kv: Kv) -> Self {
        Self { kv, slots: Arc::new(Semaphore::new(MAX_REQUESTS)) }
    }

    pub async fn get(&self, key: &str) -> Result<Option<String>, StoreError> {
        for _ in 0..READS {
            let Some(entry) = self.entry(key).await? else { return Ok(None) };
            if let Some(text) = self.text(entry).await? {
                return Ok(Some(text));
            }
        }
        Err(unreadable(key))
    }

    /// The texts in the folder, by the rest of their keys.
    pub async fn list(&self, folder: &str) -> Result<BTreeMap<String, String>, StoreError> {
        let mut texts = BTreeMap::new();
        for entry in self.send(self.kv.list(folder)).await? {
            let key = entry.key.clone();
            // Consul's UI makes a key of a folder.
            let Some(name) = key.strip_prefix(folder).filter(|name| !name.is_empty()) else {
                continue;
            };
            let text = match self.text(entry).await? {
                None => self.get(&key).await?,
                text => text,
            };
            texts.extend(text.map(|text| (name.to_owned(), text)));
        }
        Ok(texts)
    }

    pub async fn has(&self, key: &str) -> Result<bool, StoreError> {
        Ok(self.entry(key).await?.is_some())
    }

    /// Adds to `write` what gives the key this text, or removes it.
    pub async fn replace(
        &self,
        write: &mut KvWrite,
        key: String,
        text: Option<String>,
    ) -> Result<(), StoreError> {
        match text.map(pack) {
            None => write.remove(key),
            Some(packed) if packed.len() <= MAX_INLINE => {
                write.ops.extend([Op::DeleteTree(parts(&key)), Op::Set(key, packed)]);
            }
            Some(packed) => {
                let before = self.entry(&key).await?;
                let used = before.as_ref().and_then(pointer).map(|(slot, _)| slot);
                let free = if used == Some("a") { "b" } else { "a" };
                let value = write.stage(&key, free, packed);
                write
                    .ops
                    .extend(used.map(|slot| Op::DeleteTree(format!("{}{slot}/", parts(&key)))));
                write.ops.push(Op::Set(key, value));
            }
        }
        Ok(())
    }

    pub async fn txn(&self, ops: Vec<Op>) -> Result<bool, StoreError> {
        self.send(self.kv.txn(ops)).await
    }

    /// Puts `condition` into each of the transactions. `false` if it did not hold for one.
    pub async fn commit(
        &self,
        write: KvWrite,
        condition: impl Fn() -> Op,
    ) -> Result<bool, StoreError> {
        for mut ops in write.transactions() {
            ops.insert(0, condition());
            if !self.txn(ops).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The ids of the members, and of any `tfsync run`, that hold a lock of the cluster.
    pub async fn lock_holders(&self) -> Result<BTreeSet<String>, StoreError> {
        let entries = self.send(self.kv.list("live/")).await?;
        let locks = entries.into_iter().filter(|entry| entry.session.is_some());
        // A member's record has its id, and any other lock's value is the id alone.
        let id = |value: &[u8]| {
            let record: serde_json::Value = serde_json::from_slice(value).unwrap_or_default();
            record["id"].as_str().map_or_else(|| String::from_utf8_lossy(value).into(), Into::into)
        };
        Ok(locks.map(|entry| id(&entry.value)).collect())
    }

    pub async fn entry(&self, key: &str) -> Result<Option<KvPair>, StoreError> {
        self.send(self.kv.get(key)).await
    }

    /// `None` if some of its parts are missing.
    async fn text(&self, entry: KvPair) -> Result<Option<String>, StoreError> {
        let Some((slot, sum)) = pointer(&entry) else { return Ok(unpack(entry.value)) };
        let found = self.send(self.kv.list(&format!("{}{slot}/", parts(&entry.key)))).await?;
        let mut packed = Vec::new();
        // A longer write that was cut short may have left more parts behind these.
        for part in found {
            packed.extend(part.value);
            if checksum(&packed) == sum {
                return Ok(unpack(packed));
            }
        }
        Ok(None)
    }

    async fn send<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, StoreError> {
        let _slot = timeout(SLOT_TIMEOUT, self.slots.acquire()).await.map_err(|_| {
            StoreError::Unavailable(format!(
                "Consul has not answered the earlier requests within {SLOT_TIMEOUT:?}"
            ))
        })?;
        request.await.map_err(|error| match error {
            Error::Unavailable(why) => {
                self.kv.reconnect();
                StoreError::Unavailable(why)
            }
            Error::Refused { status, .. } if status.is_server_error() => {
                StoreError::Unavailable(error.to_string())
            }
            _ => StoreError::Cluster(error.to_string()),
        })
    }
}

pub fn parse<T: DeserializeOwned>(key: &str, text: &str) -> Result<T, StoreError> {
    serde_json::from_str(text).map_err(|_| unreadable(key))
}

pub fn pack(text: String) -> Vec<u8> {
    if text.len() <= MAX_PLAIN {
        return text.into();
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(text.as_bytes()).and_then(|()| gzip.finish()).unwrap_or_else(|_| text.into())
}

fn unpack(packed: Vec<u8>) -> Option<String> {
    if !packed.starts_with(&GZIP) {
        return String::from_utf8(packed).ok();
    }
    let mut text = String::new();
    GzDecoder::new(&*packed).read_to_string(&mut text).ok().map(|_| text)
}

/// The length, and gzip's own trailer, which has a CRC of the text.
fn checksum(packed: &[u8]) -> String {
    format!("{}-{}", packed.len(), hex::encode(packed.last_chunk::<8>().unwrap_or(&[0; 8])))
}

/// The slot that has the parts, and their checksum.
fn pointer(entry: &KvPair) -> Option<(&str, &str)> {
    str::from_utf8(&entry.value).ok()?.strip_prefix(POINTER)?.split_once(' ')
}

fn parts(key: &str) -> String {
    let (tree, rest) = key.split_once('/').unwrap_or(("tasks", key));
    // Members watch `roster/`, and parts must not wake them.
    format!("{}/parts/{rest}/", if tree == "roster" { "tasks" } else { tree })
}

fn unreadable(key: &str) -> StoreError {
    StoreError::Cluster(format!("its key `{key}` is unreadable; restore it, or delete it"))
}
