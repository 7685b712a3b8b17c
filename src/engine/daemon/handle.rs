//! The way into the daemon's loop from outside it.

use tokio::sync::{mpsc, oneshot};

use super::{Daemon, Message, TaskStatus};
use crate::task::TaskName;

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Message>);

#[derive(Debug, thiserror::Error)]
#[error("tfsync is stopping")]
pub struct Stopped;

impl Handle {
    pub(super) fn new(sender: mpsc::Sender<Message>) -> Self {
        Self(sender)
    }

    pub async fn statuses(&self) -> Result<Vec<TaskStatus>, Stopped> {
        self.ask(|daemon| daemon.tasks.keys().filter_map(|name| daemon.status(name)).collect())
            .await
    }

    pub async fn status(&self, name: TaskName) -> Result<Option<TaskStatus>, Stopped> {
        self.ask(move |daemon| daemon.status(&name)).await
    }

    /// Has the loop do something, which must be quick: nothing else happens meanwhile.
    pub(super) async fn send(
        &self,
        action: impl FnOnce(&mut Daemon) + Send + 'static,
    ) -> Result<(), Stopped> {
        self.0.send(Box::new(action)).await.map_err(|_| Stopped)
    }

    /// The same, and waits for the result.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Daemon) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.send(move |daemon| _ = reply.send(question(daemon))).await?;
        answer.await.map_err(|_| Stopped)
    }
}

impl Daemon {
    fn status(&self, name: &TaskName) -> Option<TaskStatus> {
        Some(self.tasks.get(name)?.status(self.scheduler.phase(name)?))
    }
}
