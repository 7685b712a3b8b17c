//! Takes a changed configuration. It is checked whole first, so a bad one changes nothing.
//!
//! Every task then compares itself with its last apply, and only those that differ run.

use std::collections::BTreeSet;

use super::memory::Memory;
use super::tasks::Cause;
use super::{CommandError, Handle};
use crate::config::{self, ApiConfig, Config};
use crate::engine::registry::{Registry, TaskLife};
use crate::engine::scheduler::Event;
use crate::engine::{Engine, registry};
use crate::files::blocking;

impl Handle {
    /// Reads the files that tfsync was started with again. The runs that follow are not waited for.
    pub async fn reload(&self) -> Result<(), CommandError> {
        let reloaded = self.detached(async |daemon| daemon.take_configuration().await).await;
        match &reloaded {
            Ok(()) => tracing::info!("configuration reloaded"),
            Err(error) => {
                tracing::error!(%error, "cannot reload; the configuration stays as it was")
            }
        }
        reloaded
    }

    async fn take_configuration(&self) -> Result<(), CommandError> {
        let _edit = self.edits.lock().await;
        let engine = self.engine().await?;
        let paths = engine.paths.clone();
        let loaded = blocking(move || config::load(&paths)).await;
        let loaded = loaded.map_err(|error| CommandError::Invalid(format!("{error:#}")))?;
        check_fixed_settings(&engine.config, &loaded.config)?;
        let next = engine
            .reconfigured(&loaded)
            .await
            .map_err(|error| CommandError::Invalid(error.to_string()))?;
        loaded.log_warnings();

        let new_catalogs = next.config.catalogs != engine.config.catalogs;
        self.follow_registry(next, Cause::Reload { new_catalogs }).await
    }

    /// Takes on what other members of the cluster have changed through the API, and the children that
    /// the catalogs call for.
    pub async fn follow_edits(&self) -> Result<(), CommandError> {
        let _edit = self.edits.lock().await;
        let engine = self.engine().await?;
        if engine.runner.store.is_shared() {
            engine.runner.read_freezes().await?;
            self.follow_freezes().await?;
        }
        self.follow_registry(engine, Cause::Edit).await
    }

    /// The caller holds `edits`.
    pub(super) async fn follow_registry(
        &self,
        mut engine: Engine,
        cause: Cause,
    ) -> Result<(), CommandError> {
        let (store, is_reload) = (&engine.runner.store.clone(), cause != Cause::Edit);
        let (offers, deleted_here, known) = self
            .ask(move |daemon| {
                daemon.will_generate &= is_reload;
                let active = daemon.tasks.values().filter(|live| live.life == TaskLife::Active);
                let known = BTreeSet::from_iter(active.map(|live| live.task.name.clone()));
                (daemon.offers(), daemon.deleted.clone(), known)
            })
            .await?;
        // A reload brings back the configured tasks that were deleted through the API.
        let deleted =
            if is_reload { BTreeSet::new() } else { &store.deleted().await? | &deleted_here };
        let (Registry { tasks: wanted, orphans }, outdated) =
            registry::read(&engine.config.tasks, &engine.rules, store, deleted, &offers).await?;
        let before = std::mem::replace(&mut engine.runner.orphans, orphans.into()).len();
        let has_fewer_orphans = engine.runner.orphans.len() < before;
        let tasks = wanted.iter().map(|it| &it.task).filter(|_| is_reload);
        let commits =
            engine.runner.newer_commits(Vec::from_iter(tasks.cloned()), &engine.stop.drain).await;
        let memories = Memory::of_each(
            wanted.iter().filter(|it| !known.contains(&it.task.name)).collect(),
            &engine.runner,
        )
        .await?;
        let runner = engine.runner.clone();
        let to_copy = self
            .ask(move |daemon| {
                let current = daemon.tasks.values().map(|live| (&*live.task, live.life));
                let diff = registry::diff(current, wanted);
                if let Some(name) = diff.busy.first().filter(|_| is_reload) {
                    return Err(CommandError::Conflict(format!(
                        "task '{name}' is being created or deleted; reload when that has ended"
                    )));
                }
                let slots = engine.config.max_parallel_tasks;
                engine.runner.commits.adopt(commits);
                daemon.engine = engine;
                if is_reload {
                    daemon.deleted.clear();
                    daemon.handle.reloads.send_replace(daemon.engine.config.clone());
                }
                daemon.tell(Event::Slots(slots));
                daemon.apply_diff(diff, memories, cause);
                let to_copy = daemon.follow_freezes();
                if has_fewer_orphans {
                    daemon.check_state_holds();
                }
                Ok(to_copy)
            })
            .await??;
        for task in to_copy {
            runner.keep_module_of(task).await;
        }
        // Only now, so that a reload which is refused leaves the store as it was.
        let tidy = async {
            if is_reload {
                store.restore_deleted().await?;
            }
            registry::drop_outdated(store, outdated).await
        };
        tidy.await.map_err(|error| {
            CommandError::Failed(format!(
                "the tasks were read, but the store has not followed: {error}"
            ))
        })
    }
}

/// Some settings are used once, at start.
fn check_fixed_settings(old: &Config, new: &Config) -> Result<(), CommandError> {
    if old.working_dir != new.working_dir {
        return Err(CommandError::Invalid("a change to `working_dir` needs a restart".to_owned()));
    }
    let [was, is] = [old, new].map(|config| config.cluster.as_ref().map(|it| &it.prefix));
    if was != is {
        return Err(CommandError::Invalid("to join or leave a cluster needs a restart".to_owned()));
    }
    let ignored = [
        ("the cluster", old.cluster != new.cluster),
        (
            "the API",
            ApiConfig {
                token: new.api.token.clone(),
                holders: new.api.holders.clone(),
                ..old.api.clone()
            } != new.api,
        ),
        ("the log", old.log != new.log),
        ("service registration", old.registration != new.registration),
    ];
    for (what, _) in ignored.into_iter().filter(|(_, changed)| *changed) {
        tracing::warn!("the new settings of {what} take effect at the next start");
    }
    Ok(())
}
