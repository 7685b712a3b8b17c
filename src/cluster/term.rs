//! A member's life under one session: it keeps the tasks that it runs in line with those that it
//! should own.
//!
//! A task is taken only once every lock of its group is held, and a lock is let go only once no task
//! that was taken under it can still run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::groups::Group;
use super::live::{LiveKeys, member_key};
use super::machines::{ALL_SETS, MachineDuty};
use super::membership::STORE_LOST;
use super::session::ConsulSession;
use super::{Membership, newest, placement};
use crate::consul::Error;
use crate::consul::kv::{Kv, Op};
use crate::engine::daemon::{Handle, Ownership, Stopped, TaskOwnership};
use crate::task::{Task, TaskName};

/// The least time between two passes, however busy the daemon is.
const THROTTLE: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_millis(500);

pub struct Term<'a> {
    member: &'a mut Membership,
    session: &'a ConsulSession,
    live: LiveKeys,
    /// For each task that has been taken and may still run, the locks that it was taken under.
    taken: BTreeMap<TaskName, Arc<[String]>>,
    /// The takeovers in progress. Each returns the names of the tasks that it was taking.
    takings: JoinSet<Vec<TaskName>>,
    taking: BTreeSet<TaskName>,
}

impl<'a> Term<'a> {
    pub fn new(member: &'a mut Membership, session: &'a ConsulSession, live: LiveKeys) -> Self {
        let (taken, takings, taking) = Default::default();
        Self { member, session, live, taken, takings, taking }
    }

    /// Goes on until the daemon has stopped.
    pub async fn serve(mut self) -> Stopped {
        let (news, mut changes) = mpsc::channel(1);
        let _watcher = AbortOnDropHandle::new(tokio::spawn(follow(self.member.kv.clone(), news)));
        let mut activity = self.member.daemon.activity();
        loop {
            activity.mark_unchanged();
            let Ok((config, ownerships)) = self.member.daemon.ownerships().await else {
                return Stopped;
            };
            let groups = self.member.describe(config, &ownerships, &self.live).await;
            let index = self.live.index;
            if let Err(error) = self.pass(&ownerships, &groups).await {
                self.member.report(error.to_string());
                sleep(RETRY).await;
                continue;
            }
            // `groups` was worked out from older keys, so the pass starts again.
            if self.live.index != index {
                continue;
            }
            sleep(THROTTLE).await;
            tokio::select! {
                Some(live) = changes.recv() => self.see(live),
                Some(ended) = self.takings.join_next() => {
                    ended.iter().flatten().for_each(|name| _ = self.taking.remove(name));
                }
                Some(()) = OptionFuture::from(self.member.keeping.as_mut().map(MachineDuty::ended)) => {
                    self.member.keeping = None;
                }
                _ = activity.changed() => {}
            }
            if let Ok(live) = changes.try_recv() {
                self.see(live);
            }
        }
    }

    fn see(&mut self, live: LiveKeys) {
        // The index goes back when Consul loses its data, and this member's record goes with it.
        let is_missing =
            |live: &LiveKeys| live.members.iter().all(|(id, _)| *id != self.session.id);
        if live.index >= self.live.index || is_missing(&live) && !is_missing(&self.live) {
            self.live = live;
        }
    }

    /// Reads the keys again, so that this member sees its own writes.
    async fn read_again(&mut self) -> Result<(), Error> {
        let live = LiveKeys::read(&self.member.kv, 0).await?;
        self.see(live);
        Ok(())
    }

    fn holds(&self, key: &str) -> bool {
        self.live.locks.get(key).is_some_and(|(session, _)| *session == self.session.id)
    }

    async fn pass(&mut self, ownerships: &[TaskOwnership], groups: &[Group]) -> Result<(), Error> {
        let judged_by = self.live.newest_index;
        self.announce().await?;
        self.offer_configuration().await?;
        if self.live.newest_index != judged_by {
            return Ok(());
        }
        let owners = placement::owners(&Vec::from_iter(self.live.members.iter().map(|(_, it)| it)));
        let is_mine = |group: &&Group| owners.get(&group.digest) == Some(&&*self.member.record.id);
        let mine = Vec::from_iter(groups.iter().filter(is_mine));
        let mut wanted = BTreeSet::from_iter(mine.iter().flat_map(|group| &group.keys));
        let machines = Kv::MACHINES_LOCK.to_owned();
        let may_keep = !self.member.record.leaving
            && !self.live.newest.overrules(&self.member.configuration, ALL_SETS);
        wanted.extend(may_keep.then_some(&machines));
        let free = Vec::from_iter(
            wanted.iter().copied().filter(|key| !self.live.locks.contains_key(*key)),
        );
        if !free.is_empty() {
            self.session.lock(&free, self.member.record.id.as_bytes()).await?;
            self.read_again().await?;
        }

        let ready = Vec::from_iter(
            mine.into_iter().filter(|group| group.keys.iter().all(|key| self.holds(key))),
        );
        let ownerships =
            BTreeMap::from_iter(ownerships.iter().map(|share| (&share.task.name, share)));
        let kept =
            BTreeSet::from_iter(ready.iter().flat_map(|group| &group.tasks).map(|task| &task.name));
        let unwanted =
            ownerships.iter().filter(|(name, share)| share.is_own && !kept.contains(*name));
        let unwanted = Vec::from_iter(unwanted.map(|(name, _)| (*name).clone()));
        if !unwanted.is_empty() {
            tracing::info!(tasks = unwanted.len(), "handing tasks over");
            // The next pass sees which of them still run.
            _ = self.member.daemon.give_up(unwanted).await;
        }
        self.taken.retain(|name, _| {
            self.taking.contains(name)
                || ownerships.get(name).is_some_and(|it| it.is_own || it.is_busy)
        });
        let Membership { departures, kv, config, .. } = &mut *self.member;
        let contested_until = departures.contested_until((kv, config), &self.live).await?;
        let ownership = Ownership { contested_until, ..self.session.ownership.clone() };
        self.take(&ready, &ownerships, &ownership);

        self.keep_machines(may_keep && self.holds(&machines), ownership);

        let mut in_use = BTreeSet::from_iter(self.taken.values().flat_map(|keys| keys.iter()));
        in_use.extend(self.member.keeping.as_ref().map(|_| &machines));
        let is_spare =
            |key: &&String| self.holds(key) && !wanted.contains(key) && !in_use.contains(key);
        let spare = Vec::from_iter(self.live.locks.keys().filter(is_spare));
        if !spare.is_empty() {
            self.session.unlock(&spare).await?;
            self.read_again().await?;
        }
        self.member.show(&self.live);
        Ok(())
    }

    fn keep_machines(&mut self, should: bool, ownership: Ownership) {
        let Membership { keeping, fleet, daemon, stop, .. } = &mut *self.member;
        match keeping {
            Some(keeping) if !should => keeping.leave(),
            None if should => {
                let leave = stop.drain.child_token();
                *keeping =
                    Some(MachineDuty::begin(fleet.clone(), daemon.clone(), ownership, leave));
            }
            _ => {}
        }
    }

    async fn announce(&mut self) -> Result<(), Error> {
        let record = &self.member.record;
        if self.live.members.iter().any(|(session, it)| *session == self.session.id && it == record)
        {
            return Ok(());
        }
        // Its record may be missing because all keys are, though its session has outlived them.
        if self.member.store.is_lost().await.map_err(|error| Error::Invalid(error.to_string()))? {
            self.session.ownership.lost.cancel();
            return Err(Error::Invalid(STORE_LOST.to_owned()));
        }
        let value = json!(record).to_string().into_bytes();
        if !self.session.lock(&[&member_key(&record.id)], &value).await? {
            return Err(Error::Invalid(format!(
                "the cluster already has a member {:?}: either this one's earlier life, which \
                 ends within two `session_ttl`, or another that needs an `id` of its own",
                record.id
            )));
        }
        self.read_again().await
    }

    async fn offer_configuration(&mut self) -> Result<(), Error> {
        while let Some(occasion) = self.member.occasion {
            let LiveKeys { newest, newest_index, members, .. } = &self.live;
            let id = newest.tasks.id();
            let is_in_use = members.iter().any(|(_, member)| member.configuration == id);
            let Some(next) = newest.after(&self.member.configuration, occasion, is_in_use) else {
                break;
            };
            let value = json!(next).to_string().into();
            self.member
                .kv
                .txn(vec![Op::Swap(newest::KEY.to_owned(), value, *newest_index)])
                .await?;
            self.read_again().await?;
        }
        self.member.occasion = None;
        Ok(())
    }

    fn take(
        &mut self,
        ready: &[&Group],
        ownerships: &BTreeMap<&TaskName, &TaskOwnership>,
        ownership: &Ownership,
    ) {
        let mut batch = Vec::new();
        for group in ready {
            let new = Vec::from_iter(
                group.tasks.iter().filter(|task| !ownerships[&task.name].is_own).cloned(),
            );
            let may_go = new.iter().all(|task| !self.taken.contains_key(&task.name));
            let keys: Arc<[String]> = group.keys.as_slice().into();
            for task in group.tasks.iter().filter(|task| may_go || ownerships[&task.name].is_own) {
                self.taken.insert(task.name.clone(), keys.clone());
            }
            if may_go && !new.is_empty() {
                self.taking.extend(new.iter().map(|task| task.name.clone()));
                batch.push(new);
            }
        }
        if !batch.is_empty() {
            self.takings.spawn(take(self.member.daemon.clone(), batch, ownership.clone()));
        }
    }
}

/// A group that fails waits for no other, and is tried again by a later pass.
async fn take(daemon: Handle, groups: Vec<Vec<Arc<Task>>>, ownership: Ownership) -> Vec<TaskName> {
    let names = Vec::from_iter(groups.iter().flatten().map(|task| task.name.clone()));
    tracing::info!(tasks = names.len(), "taking tasks over");
    // Their last owner may have disabled or deleted one a moment ago.
    let failure = match daemon.follow_edits().await {
        Ok(()) => {
            let results =
                join_all(groups.iter().map(|tasks| daemon.take(tasks, ownership.clone())));
            results.await.into_iter().find_map(Result::err)
        }
        Err(error) => Some(error),
    };
    if let Some(error) = failure {
        tracing::warn!(%error, "cannot take every task over yet");
        sleep(RETRY * 4).await;
    }
    names
}

async fn follow(kv: Kv, news: mpsc::Sender<LiveKeys>) {
    let mut index = 0;
    loop {
        match LiveKeys::read(&kv, index).await {
            Ok(live) => {
                index = live.index;
                _ = news.send(live).await;
            }
            Err(_) => sleep(RETRY).await,
        }
    }
}
