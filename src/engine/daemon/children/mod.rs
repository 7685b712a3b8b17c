//! Keeps the children of each task with `for_each` in line with the catalog.
//!
//! A parent watches the keys that its catalogs offer, and has the registry read again when they
//! change. The scheduler never gets its inputs, so it never runs. Until its children are there it is
//! due, and so keeps the tasks that depend on it waiting.

mod commands;
mod departures;
mod inspection;
mod rollout;

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

pub use self::commands::{ChildCommand, Forwarder};
pub use self::departures::Departure;
use super::live::Live;
use super::{CommandError, Daemon, Handle};
use crate::engine::registry::{OfferedKeys, Offers, TaskLife};
use crate::engine::scheduler::{Begin, Event};
use crate::task::{TaskName, Trigger};

const READ_AGAIN: Duration = Duration::from_secs(1);

impl Live {
    /// The keys that a parent's catalogs offer, and those that were found in its children's states.
    fn wanted_keys(&self) -> Option<OfferedKeys> {
        let mut offered = self.pipeline.offered()?;
        offered.add(self.recovered.as_ref()?);
        Some(offered)
    }
}

impl Daemon {
    pub(super) fn children<'a>(&'a self, parent: &'a TaskName) -> impl Iterator<Item = &'a Live> {
        let named_after = self
            .tasks
            .range(parent..)
            .take_while(|(name, _)| name.as_str().starts_with(parent.as_str()));
        named_after.map(|(_, live)| live).filter(move |live| live.task.parent() == Some(parent))
    }

    pub(super) fn offers(&self) -> Offers {
        let offer = |live: &Live| Some((live.task.name.clone(), live.wanted_keys()?));
        self.tasks.values().filter_map(offer).collect()
    }

    /// Says whether the parent has the children that its catalogs call for, and else sees to it.
    pub(super) fn observe_parent(&mut self, name: &TaskName) -> bool {
        let Some(live) = self.tasks.get(name).filter(|live| live.life == TaskLife::Active) else {
            return true;
        };
        let (offered, is_enabled) = (live.wanted_keys(), live.task.enabled);
        if offered.is_some() && offered == live.generation.offered {
            return true;
        }
        if is_enabled {
            self.tell(Event::Enabled(name.clone(), Begin::Now(Trigger::Change)));
        }
        match offered {
            Some(_) => self.generate_soon(),
            None => self.survey_children(name),
        }
        false
    }

    /// Once, as soon as the parent's catalogs have answered.
    fn survey_children(&mut self, name: &TaskName) {
        let (engine, daemon) = (self.engine.clone(), self.handle());
        let Some(live) = self.tasks.get_mut(name).filter(|live| live.survey.is_none()) else {
            return;
        };
        let (task, Some(offered)) = (live.task.clone(), live.pipeline.offered()) else { return };
        live.survey = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let surveyed =
                engine.runner.survey_parent(&task, &offered.keys, &engine.stop.drain).await;
            _ = daemon.send(move |daemon| {
                daemon
                    .tasks
                    .entry(task.name.clone())
                    .and_modify(|live| live.recovered = Some(surveyed));
                daemon.observe_parent(&task.name);
                daemon.handle.activity.send_replace(());
            });
        })));
    }

    /// To be called when a child is deleted, or its state would bring it back.
    pub(super) fn forget_recovered(&mut self, name: &TaskName) {
        let Some(child) = self.tasks.get(name).and_then(|live| live.task.generated.clone()) else {
            return;
        };
        let recovered = self.tasks.get_mut(&child.parent).and_then(|live| live.recovered.as_mut());
        recovered.into_iter().for_each(|it| _ = it.forgotten.remove(&child.key));
    }

    /// To be called when the children that the registry has are all due.
    pub(super) fn release_parents(&mut self) {
        let parents = self.tasks.values().filter(|live| live.task.for_each.is_some());
        for name in Vec::from_iter(parents.map(|live| live.task.name.clone())) {
            if self.observe_parent(&name) {
                self.tell(Event::Disabled(name));
            }
        }
    }

    /// One reading of the registry serves all the changes that came before it began.
    pub(super) fn generate_soon(&mut self) {
        if std::mem::replace(&mut self.will_generate, true) {
            return;
        }
        let daemon = self.handle();
        tokio::spawn(async move {
            while let Err(error) = daemon.follow_edits().await {
                if matches!(error, CommandError::Stopped(_)) {
                    return;
                }
                tracing::warn!(%error, "cannot tell which tasks to generate");
                tokio::time::sleep(READ_AGAIN).await;
            }
        });
    }
}

impl Handle {
    pub(super) async fn is_parent(&self, name: &TaskName) -> Result<bool, CommandError> {
        let name = name.clone();
        Ok(self
            .ask(move |daemon| daemon.tasks.get(&name).is_some_and(|it| it.task.for_each.is_some()))
            .await?)
    }

    /// Returns once the parent has the children that its catalogs call for now.
    pub(super) async fn generate_now(&self, name: &TaskName) -> Result<(), CommandError> {
        self.with_task(name.clone(), |live| live.pipeline.clone()).await?.refresh().await?;
        let (mut activity, parent) = (self.activity(), name.clone());
        self.send(move |daemon| _ = daemon.observe_parent(&parent))?;
        loop {
            match self
                .with_task(name.clone(), |live| {
                    live.wanted_keys().map(|it| Some(it) == live.generation.offered)
                })
                .await?
            {
                Some(true) => return Ok(()),
                Some(false) => return self.follow_edits().await,
                None => _ = activity.changed().await,
            }
        }
    }
}
