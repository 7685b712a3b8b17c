//! A command on a parent, which is that command on each of its children.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::engine::daemon::commands::{must_be_enabled, succeeded};
use crate::engine::daemon::live::Live;
use crate::engine::daemon::{CommandError, Handle};
use crate::engine::registry::TaskLife;
use crate::task::{Caller, Changes, Digest, Outcome, Run, Task, TaskName, Trigger};

/// How long a command waits for a child that no member owns. It outlasts the move of a dead member's tasks.
const OWNER_WAIT: Duration = Duration::from_secs(45);
/// How long another member may take to hear that the parent was enabled or disabled.
const SWITCH_WAIT: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_millis(100);
const FORWARDED_AT_ONCE: usize = 64;

#[derive(Clone)]
pub enum ChildCommand {
    /// Perhaps of one service.
    Sync(Option<String>),
    Run,
    Destroy,
}

/// Has the member that owns a child carry out a command. It gives `Elsewhere` if none can yet.
pub type Forwarder = Arc<
    dyn Fn(TaskName, ChildCommand, Caller) -> BoxFuture<'static, Result<Changes, CommandError>>
        + Send
        + Sync,
>;

impl Handle {
    pub(in crate::engine::daemon) async fn sync_children(
        &self,
        parent: &TaskName,
        service: Option<&str>,
    ) -> Result<(), CommandError> {
        self.generate_now(parent).await?;
        let mut children = self.tasks_of(parent).await?;
        let has_service = |task: &Task| {
            let Some((service, child)) = service.zip(task.generated.as_ref()) else { return true };
            child.by.as_str() != "service" || child.key.eq_ignore_ascii_case(service)
        };
        children.retain(|task| task.enabled && has_service(task));
        self.on_each(children, ChildCommand::Sync(service.map(str::to_owned))).await?;
        if service.is_some() { Ok(()) } else { self.must_refuse_none(parent).await }
    }

    /// The run has the sum of the children's changes, and is in no history.
    pub(in crate::engine::daemon) async fn run_children(
        &self,
        parent: &TaskName,
    ) -> Result<Run, CommandError> {
        let start_time = Timestamp::now();
        must_be_enabled(&*self.with_task(parent.clone(), |live| live.task.clone()).await?)?;
        self.generate_now(parent).await?;
        let mut children = self.tasks_of(parent).await?;
        children.retain(|task| task.enabled);
        let changes = self.on_each(children, ChildCommand::Run).await?;
        self.must_refuse_none(parent).await?;
        let (inputs, entries, module_change, unaccounted) = Default::default();
        Ok(Run {
            id: Uuid::new_v4(),
            trigger: Trigger::Request,
            actor: Some(self.caller.actor()),
            start_time,
            end_time: Timestamp::now(),
            outcome: Outcome::Applied { changes },
            inputs,
            entries,
            module_change,
            unaccounted,
        })
    }

    /// The parent is disabled first, so that no child is generated again and rebuilt.
    pub(in crate::engine::daemon) async fn destroy_children(
        &self,
        parent: &TaskName,
        inspected: Option<Digest>,
    ) -> Result<(), CommandError> {
        self.generate_now(parent).await?;
        self.confirm_children(parent, inspected).await?;
        self.switch(parent.clone(), None).await?;
        self.on_each(self.tasks_of(parent).await?, ChildCommand::Destroy).await.map(drop)
    }

    /// For a parent that has been deleted: its children are orphans once their runs have ended, and
    /// are then forgotten. If that is cut short, they stay listed.
    pub(in crate::engine::daemon) async fn forget_children(
        &self,
        parent: TaskName,
    ) -> Result<(), CommandError> {
        let mut activity = self.activity();
        loop {
            let of = parent.clone();
            if self.ask(move |daemon| daemon.children(&of).next().is_none()).await? {
                break;
            }
            _ = activity.changed().await;
        }
        self.follow_edits().await?;
        let orphans = self.ask(move |daemon| {
            Vec::from_iter(
                daemon.listed_orphans().filter(|it| it.task.parent() == Some(&parent)).cloned(),
            )
        });
        for orphan in orphans.await? {
            self.forget_orphan(orphan).await?;
        }
        Ok(())
    }

    pub(in crate::engine::daemon) async fn tasks_of(
        &self,
        parent: &TaskName,
    ) -> Result<Vec<Arc<Task>>, CommandError> {
        let (parent, is_active) = (parent.clone(), |live: &&Live| live.life == TaskLife::Active);
        Ok(self
            .ask(move |daemon| {
                daemon.children(&parent).filter(is_active).map(|it| it.task.clone()).collect()
            })
            .await?)
    }

    async fn must_refuse_none(&self, parent: &TaskName) -> Result<(), CommandError> {
        let refusal = self
            .with_task(parent.clone(), |live| live.generation.refusals.first().cloned())
            .await?;
        refusal.map_or(Ok(()), |why| {
            Err(CommandError::Unapplied(format!("in task '{parent}', {why}")))
        })
    }

    /// One child's failure stops no other. The error is the first, with the number of all.
    async fn on_each(
        &self,
        children: Vec<Arc<Task>>,
        command: ChildCommand,
    ) -> Result<Changes, CommandError> {
        let slots = Semaphore::new(FORWARDED_AT_ONCE);
        let commands =
            Vec::from_iter(children.iter().map(|it| self.on_child(&it.name, &command, &slots)));
        let results = join_all(commands).await;
        let (mut changes, mut errors) = (Changes::default(), Vec::new());
        for (child, result) in children.iter().zip(results) {
            match result {
                Ok(own) => changes = changes + own,
                // It has been destroyed meanwhile, or had never been applied when its services went.
                Err(CommandError::NoSuchTask(_)) => {}
                Err(error) => errors.push((&child.name, error)),
            }
        }
        let count = errors.len();
        let Some((name, error)) = errors.into_iter().next() else { return Ok(changes) };
        let message =
            format!("{count} of {} children did not succeed. In '{name}': {error}", children.len());
        Err(match error {
            CommandError::Stopped(_) => error,
            CommandError::Frozen(_) => CommandError::Frozen(message),
            CommandError::Conflict(_) | CommandError::Unapplied(_) => {
                CommandError::Unapplied(message)
            }
            CommandError::Unavailable(_) | CommandError::Elsewhere(_) => {
                CommandError::Unavailable(message)
            }
            _ => CommandError::Failed(message),
        })
    }

    async fn on_child(
        &self,
        name: &TaskName,
        command: &ChildCommand,
        slots: &Semaphore,
    ) -> Result<Changes, CommandError> {
        let began = Instant::now();
        loop {
            let result = match (
                self.with_task(name.clone(), |live| live.ownership.is_some()).await?,
                &self.forwarder,
            ) {
                (true, _) => self.on_own_child(name, command).await,
                (false, None) => Err(CommandError::Elsewhere(name.clone())),
                (false, Some(forward)) => {
                    let _slot = slots.acquire().await;
                    match forward(name.clone(), command.clone(), self.caller.clone()).await {
                        Err(CommandError::Conflict(_)) if began.elapsed() < SWITCH_WAIT => {
                            Err(CommandError::Elsewhere(name.clone()))
                        }
                        result => result,
                    }
                }
            };
            match result {
                Err(CommandError::Elsewhere(_)) if began.elapsed() < OWNER_WAIT => {
                    sleep(BETWEEN_TRIES).await
                }
                result => return result,
            }
        }
    }

    async fn on_own_child(
        &self,
        name: &TaskName,
        command: &ChildCommand,
    ) -> Result<Changes, CommandError> {
        match command {
            ChildCommand::Sync(service) => {
                self.sync_one(name, service.as_deref()).await?;
                self.must_retain_nothing(name, service.as_deref()).await?;
            }
            ChildCommand::Run => {
                let run = self.run_task(name).await?;
                if let Outcome::Applied { changes } = run.outcome {
                    return Ok(changes);
                }
                succeeded(name, &run)?;
            }
            ChildCommand::Destroy => self.destroy_task(name, None).await?,
        }
        Ok(Changes::default())
    }
}
