//! The inspection of a parent, which is the sum of those of its children.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::driver::Intent;
use crate::engine::daemon::{CommandError, Handle, Inspection};
use crate::engine::runner::{Review, RunRequest};
use crate::secrets::mask;
use crate::task::{Digest, Task, TaskName};

impl Handle {
    /// A child that cannot be planned stops no other, unless all are to be destroyed.
    pub(in crate::engine::daemon) async fn inspect_children(
        &self,
        children: Vec<Arc<Task>>,
        intent: Intent,
    ) -> Result<Inspection, CommandError> {
        let inspections =
            Vec::from_iter(children.iter().map(|task| self.inspect_child(task, intent)));
        let inspections = join_all(inspections).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let may_go_on = intent == Intent::Converge && inspections.iter().any(|(it, _)| it.is_ok());
        let (mut whole, mut digests) = (Review::default(), Vec::new());
        for (task, (review, digest)) in children.iter().zip(inspections) {
            digests.push(digest);
            let Review { plan, hold, remark, .. } = match review {
                Ok(review) => review,
                Err(why) if may_go_on => {
                    whole.plan.text +=
                        &format!("Task '{}' would fail:\n\n{}\n\n", task.name, mask(why.trim()));
                    continue;
                }
                Err(why) => return Err(CommandError::Failed(format!("in '{}': {why}", task.name))),
            };
            whole.plan.changes = whole.plan.changes + plan.changes;
            whole.plan.changes_present |= plan.changes_present;
            whole.hold = whole.hold.or(hold.map(|why| format!("in '{}', {why}", task.name)));
            if plan.changes_present || remark.is_some() {
                let remark = remark.map(|it| format!(" {it}")).unwrap_or_default();
                whole.plan.text +=
                    &format!("Task '{}'{remark}:\n\n{}\n\n", task.name, plan.text.trim());
            }
        }
        if whole.plan.text.is_empty() {
            whole.plan.text = "No changes in any child.\n".to_owned();
        }
        Ok(Inspection { review: whole, digest: Digest::of(&digests) })
    }

    async fn inspect_child(
        &self,
        task: &Arc<Task>,
        intent: Intent,
    ) -> Result<(Result<Review, String>, Digest), CommandError> {
        let (request, is_gone) = self.stored_request(task).await?;
        match self.plan(request.clone(), intent).await {
            Ok(Inspection { review, digest }) => Ok((Ok(review.of_child(task, is_gone)), digest)),
            Err(CommandError::Failed(why)) => {
                Ok((Err(why), self.engine().await?.runner.digest(&request).await?))
            }
            Err(other) => Err(other),
        }
    }

    /// Refuses unless an inspection of the parent would still give this digest.
    pub(in crate::engine::daemon) async fn confirm_children(
        &self,
        parent: &TaskName,
        inspected: Option<Digest>,
    ) -> Result<(), CommandError> {
        match inspected {
            Some(inspected) => self.confirm_each(&self.tasks_of(parent).await?, inspected).await,
            None => Ok(()),
        }
    }

    pub(in crate::engine::daemon) async fn confirm_each(
        &self,
        children: &[Arc<Task>],
        inspected: Digest,
    ) -> Result<(), CommandError> {
        let (runner, mut digests) = (self.engine().await?.runner, Vec::new());
        for task in children {
            digests.push(runner.digest(&self.stored_request(task).await?.0).await?);
        }
        if Digest::of(&digests) == inspected { Ok(()) } else { Err(CommandError::Moved) }
    }

    /// The child's inputs as the store has them, since another member may own it or it may not exist
    /// yet; and whether its services are gone. Its parent's watches have been refreshed.
    async fn stored_request(&self, task: &Arc<Task>) -> Result<(RunRequest, bool), CommandError> {
        let engine = self.engine().await?;
        let sources = task.output_sources().to_vec();
        let outputs = self.ask(move |daemon| {
            BTreeMap::from_iter(
                sources.into_iter().filter_map(|it| Some((it.clone(), daemon.outputs(&it)?))),
            )
        });
        let (pipeline, outputs) = (engine.pipeline(task), outputs.await?);
        let found = pipeline.inputs_with_outputs(&engine.runner.store, outputs).await;
        let (inputs, _) = found.map_err(CommandError::Conflict)?;
        Ok((RunRequest::new(task.clone(), inputs, &engine.stop.drain), pipeline.is_gone()))
    }
}
