//! Takes a changed configuration. It is checked whole first, so a bad one changes nothing.
//!
//! Every task then compares itself with its last apply, and only those that differ run.

use std::collections::BTreeSet;

use super::live::{Live, Presence};
use super::memory::Memory;
use super::{Daemon, Handle, Refusal};
use crate::config::{self, Config};
use crate::engine::roster::{self, Member};
use crate::engine::scheduler::{Begin, Event};
use crate::engine::{Engine, Phase};
use crate::files::blocking;
use crate::task::{TaskName, Trigger};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Reload,
    Roster,
}

impl Handle {
    /// Reads the files that tfsync was started with again. The runs that follow are not waited for.
    pub async fn reload(&self) -> Result<(), Refusal> {
        let reloaded = self.detached(async |daemon| daemon.take_configuration().await).await;
        match &reloaded {
            Ok(()) => tracing::info!("configuration reloaded"),
            Err(error) => {
                tracing::error!(%error, "cannot reload; the configuration stays as it was")
            }
        }
        reloaded
    }

    async fn take_configuration(&self) -> Result<(), Refusal> {
        let _edit = self.edits.lock().await;
        let engine = self.engine().await?;
        let paths = engine.paths.clone();
        let loaded = blocking(move || config::load(&paths)).await;
        let loaded = loaded.map_err(|error| Refusal::Invalid(format!("{error:#}")))?;
        check_fixed_settings(&engine.config, &loaded.config)?;
        let next = engine
            .reconfigured(&loaded)
            .await
            .map_err(|error| Refusal::Invalid(error.to_string()))?;
        loaded.log_warnings();

        next.runner.store.restore_deleted().await?;
        self.gather(next, Cause::Reload).await
    }

    /// Takes on what other members of the cluster have changed through the API.
    pub async fn follow_roster(&self) -> Result<(), Refusal> {
        let _edit = self.edits.lock().await;
        self.gather(self.engine().await?, Cause::Roster).await
    }

    async fn gather(&self, engine: Engine, cause: Cause) -> Result<(), Refusal> {
        let store = &engine.runner.store;
        let members = roster::gather(&engine.config.tasks, &engine.rules, store).await?;
        let memories = Memory::of_each(&members, store).await?;
        let members = members.into_iter().zip(memories).collect();
        self.ask(move |daemon| daemon.reconfigure(engine, members, cause)).await?
    }
}

/// Some settings are used once, at start.
fn check_fixed_settings(old: &Config, new: &Config) -> Result<(), Refusal> {
    if old.working_dir != new.working_dir {
        return Err(Refusal::Invalid("a change to `working_dir` needs a restart".to_owned()));
    }
    let [was, is] = [old, new].map(|config| config.cluster.as_ref().map(|it| &it.prefix));
    if was != is {
        return Err(Refusal::Invalid("to join or leave a cluster needs a restart".to_owned()));
    }
    let ignored = [
        ("the cluster", old.cluster != new.cluster),
        ("the API", old.api != new.api),
        ("the log", old.log != new.log),
        ("service registration", old.registration != new.registration),
    ];
    for (what, _) in ignored.into_iter().filter(|(_, changed)| *changed) {
        tracing::warn!("the new settings of {what} take effect at the next start");
    }
    Ok(())
}

impl Daemon {
    fn reconfigure(
        &mut self,
        engine: Engine,
        mut members: Vec<(Member, Memory)>,
        cause: Cause,
    ) -> Result<(), Refusal> {
        let names: BTreeSet<TaskName> =
            members.iter().map(|(member, _)| member.task.name.clone()).collect();
        let in_transit = |name: &&TaskName| {
            self.tasks.get(name).is_some_and(|live| {
                matches!(live.presence, Presence::Arriving | Presence::Deleted(_))
            })
        };
        members.retain(|(member, _)| !in_transit(&&member.task.name));
        if let Some(name) = names.iter().find(in_transit).filter(|_| cause == Cause::Reload) {
            return Err(Refusal::Conflict(format!(
                "task '{name}' is being created or deleted; reload when that has ended"
            )));
        }
        let new_catalogs = engine.config.catalogs != self.engine.config.catalogs;
        self.engine = engine;
        self.tell(Event::Slots(self.engine.config.max_parallel_tasks));

        let dropped =
            |live: &&Live| live.presence == Presence::Listed && !names.contains(&live.task.name);
        let dropped: Vec<TaskName> =
            self.tasks.values().filter(dropped).map(|live| live.task.name.clone()).collect();

        dropped.iter().for_each(|name| self.tell(Event::Disabled(name.clone())));

        let mut beginnings = Vec::new();
        for (member, memory) in members {
            let (name, begin) = (member.task.name.clone(), member.begin(Trigger::Reload));
            let Some(mut live) = self.tasks.remove(&name) else {
                self.add(member, Presence::Listed, memory);
                beginnings.push((name, begin));
                continue;
            };
            let returns = std::mem::replace(&mut live.presence, Presence::Listed).is_leaving();
            let changed = returns || live.task != member.task;
            let is_redefined = changed && live.task.anywhere() != member.task.anywhere();
            // An unchanged task keeps to its buffer period, its back-off and its schedule.
            let waits = matches!(
                self.scheduler.phase(&name),
                Some(Phase::Buffering | Phase::Retrying { .. })
            );
            if changed || cause == Cause::Reload && !(waits || live.task.schedule.is_some()) {
                beginnings.push((
                    name.clone(),
                    if changed { Begin::Now(Trigger::Reload) } else { begin },
                ));
            }
            live.position = self.next_position();
            if changed || new_catalogs {
                live.redefine(member, self);
            }
            self.tasks.insert(name.clone(), live);
            // Its locks, or the member that should have them, may be others now.
            if is_redefined && self.engine.config.cluster.is_some() {
                self.give_up(&name);
            }
            if changed || cause == Cause::Reload {
                self.configure(&name);
            }
        }
        dropped.iter().for_each(|name| self.dismiss(name, Presence::Dropped));
        match cause {
            Cause::Roster => self.relink(),
            Cause::Reload => self.handle.reloads.send_replace(()),
        }
        self.begin_in_order(beginnings);
        Ok(())
    }
}
