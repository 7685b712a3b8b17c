//! One client of a task's output.

use axum::response::sse::Event;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::sse::{THROTTLE, event};
use crate::engine::daemon::Handle;
use crate::task::TaskName;

pub struct Tail {
    daemon: Handle,
    name: TaskName,
    /// When the run started whose output so far, `text`, the client has.
    since: Option<Timestamp>,
    text: String,
}

impl Tail {
    pub fn new(daemon: Handle, name: TaskName) -> Self {
        Self { daemon, name, since: None, text: String::new() }
    }

    /// `None` once the task has gone or moved to another member, or the daemon has stopped.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            sleep(THROTTLE).await;
            let status =
                self.daemon.status(self.name.clone()).await.ok()?.filter(|it| it.is_own)?;
            let Some(run) = status.progress else { continue };
            let text = run.transcript.text();
            // Long output loses its middle, and is then no continuation of what was sent.
            let more = text.strip_prefix(&self.text).filter(|_| self.since == Some(run.since));
            let next = match more {
                Some("") => continue,
                Some(more) => event("append", &json!({ "text": more })),
                None => event("output", &json!({ "since": run.since, "text": text })),
            };
            (self.since, self.text) = (Some(run.since), text);
            return Some(next);
        }
    }
}
