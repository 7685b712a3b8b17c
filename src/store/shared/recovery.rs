//! Notices that Consul has lost the cluster's store, and writes back what this member knows of it.
//!
//! An empty list of created tasks looks the same whether they were deleted or lost. So every list
//! is followed by a read of the header, and fails unless that is the header which this member knows.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::layout::{self, HEADER, StoreHeader};
use super::open::{create, read_header};
use super::storage::ConsulStore;
use super::text_kv::{self, KvWrite};
use crate::consul::kv::Op;
use crate::store::error::StoreError;
use crate::store::fact::{Fact, json};
use crate::store::key::{KeyKind, Shelf, StoreKey};
use crate::task::{Digest, TaskName};

/// A member that comes back later than this writes nothing back, since the cluster has moved on.
const WRITE_BACK_WITHIN: Duration = Duration::from_secs(600);
const WRITES_AT_ONCE: usize = 8;

/// The facts that no run could work out again, as this member last read or wrote them.
#[derive(Default)]
pub struct KnownFacts(Mutex<KnownFactsInner>);

#[derive(Default)]
struct KnownFactsInner {
    /// The header's `lost`, when this member last accepted the header.
    lost: Option<Timestamp>,
    facts: HashMap<(StoreKey, Fact), String>,
    freezes: BTreeMap<String, String>,
}

/// What a member has, besides the facts that it has seen.
pub struct MemberKnowledge<'a> {
    pub tasks: Vec<TaskName>,
    pub sets: Vec<TaskName>,
    /// Whether another member last owned this task, or with `None` the machines. What this member
    /// saw of those is out of date.
    pub is_anothers: &'a (dyn Fn(Option<&TaskName>) -> bool + Sync),
}

impl KnownFacts {
    pub fn of(header: &StoreHeader) -> Self {
        Self(Mutex::new(KnownFactsInner { lost: header.lost, ..KnownFactsInner::default() }))
    }

    /// `current` is not kept, so that every task is compared with its state again after a loss.
    fn keeps(kind: KeyKind, fact: Fact) -> bool {
        match fact {
            Fact::Revisions => kind == KeyKind::Task,
            Fact::Definition | Fact::Machine | Fact::Scale | Fact::Surveyed => true,
            _ => fact.is_edit(),
        }
    }

    pub fn set(&self, key: &StoreKey, fact: Fact, text: Option<&str>) {
        match text.filter(|_| Self::keeps(key.kind, fact)) {
            Some(text) => self.lock().facts.insert((key.clone(), fact), text.to_owned()),
            None => self.lock().facts.remove(&(key.clone(), fact)),
        };
    }

    pub fn set_all<'a>(
        &self,
        kind: KeyKind,
        fact: Fact,
        all: impl Iterator<Item = (&'a String, &'a String)>,
    ) {
        if Self::keeps(kind, fact) {
            let facts = &mut self.lock().facts;
            facts.retain(|(key, it), _| (key.kind, *it) != (kind, fact));
            let named = all.filter_map(|(name, text)| Some((name.parse().ok()?, text.clone())));
            facts.extend(named.map(|(name, text)| ((kind.key(&name), fact), text)));
        }
    }

    pub fn has_freezes(&self, all: &BTreeMap<String, String>) -> bool {
        self.lock().freezes == *all
    }

    pub fn set_freezes(&self, all: BTreeMap<String, String>) {
        self.lock().freezes = all;
    }

    fn lock(&self) -> MutexGuard<'_, KnownFactsInner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ConsulStore {
    pub fn lost_at(&self) -> Option<Timestamp> {
        self.known.lock().lost
    }

    /// Whether the store is no longer the one that this member has been using.
    pub async fn is_lost(&self) -> Result<bool, StoreError> {
        if self.is_visited {
            return Ok(false);
        }
        let is_known = |header: StoreHeader| {
            header.key == self.secret.expose() && header.lost == self.lost_at()
        };
        Ok(!read_header(&self.kv).await?.is_some_and(|(header, _)| is_known(header)))
    }

    pub(super) async fn must_not_be_lost(&self) -> Result<(), StoreError> {
        match self.is_lost().await? {
            true => Err(StoreError::Unavailable(
                "Consul has lost it, and it is being written back".to_owned(),
            )),
            false => Ok(()),
        }
    }

    /// Gives the store its header again, and each fact that it lacks. It overwrites nothing.
    pub async fn write_back(&self, member: &MemberKnowledge<'_>) -> Result<(), StoreError> {
        create(&self.kv, &self.secret, Some(Timestamp::now())).await?;
        let lost = self.header().await?.lost.unwrap_or_else(Timestamp::now);
        if Timestamp::now().duration_since(lost).unsigned_abs() > WRITE_BACK_WITHIN {
            self.known.lock().facts.clear();
            self.known.set_freezes(BTreeMap::new());
        }
        let freezes = self.known.lock().freezes.clone();
        for (id, text) in freezes {
            self.set_if_absent(layout::shelf_path(Shelf::Freezes, &id), text).await?;
        }
        let mut facts = Vec::from_iter(self.known.lock().facts.clone());
        let has_definition =
            |key: &StoreKey| self.known.lock().facts.contains_key(&(key.clone(), Fact::Definition));
        facts.retain(|((key, fact), _)| match (key.kind, fact) {
            (KeyKind::Task, Fact::Revisions) => {
                has_definition(key) && !(member.is_anothers)(Some(&key.name))
            }
            (KeyKind::Task, _) => true,
            (KeyKind::Machine | KeyKind::Set, _) => !(member.is_anothers)(None),
        });
        let keys = member.tasks.iter().map(|name| KeyKind::Task.key(name));
        let keys = keys.chain(member.sets.iter().map(|name| KeyKind::Set.key(name)));
        facts.extend(keys.map(|key| ((key, Fact::Lost), json(&lost))));
        let writes = stream::iter(facts)
            .map(|((key, fact), text)| self.set_if_absent(layout::fact_path(&key, fact), text));
        writes.buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;
        self.known.lock().facts.clear();
        Ok(())
    }

    /// Goes on with the store as the members have written it back.
    pub async fn accept_recovery(&self) -> Result<(), StoreError> {
        let header = self.header().await?;
        if header.key != self.secret.expose() {
            return Err(StoreError::Cluster(
                "it was lost, and a new member has begun another; restart this member".to_owned(),
            ));
        }
        self.known.lock().lost = header.lost;
        Ok(())
    }

    async fn header(&self) -> Result<StoreHeader, StoreError> {
        let header = read_header(&self.kv).await?.map(|(header, _)| header);
        header.ok_or_else(|| StoreError::Unavailable(format!("its key `{HEADER}` is gone again")))
    }

    async fn set_if_absent(&self, path: String, text: String) -> Result<(), StoreError> {
        let (mut write, slot) = (KvWrite::default(), Digest::of(&text).to_string());
        let value = write.stage(&path, &slot, text_kv::pack(text));
        write.ops.push(Op::Swap(path, value, 0));
        for ops in write.transactions() {
            self.kv.txn(ops).await?;
        }
        Ok(())
    }
}
