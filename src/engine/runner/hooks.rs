//! A task's hooks: commands and webhooks, each within its time-out.
//!
//! `before_apply` hooks and `after_apply` commands are part of the run, and fail it. All the others
//! only notify, so that a chat service that is down holds up no apply. A plan's JSON has secrets in
//! clear, and goes to commands only.

use std::io::{Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::RunRequest;
use crate::driver::Transcript;
use crate::net::{self, NetError};
use crate::process::{self, Ended, OutputFile, Work};
use crate::secrets::MaskedStream;
use crate::task::{Changes, Hook, HookAction, HookEvent, Outcome, Run, Secret, Task, Trigger};

/// The waits before each further try of a webhook that only notifies.
const RESENDS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// How much of a failed command's output goes into the error.
const QUOTED_LINES: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("the {event} hook {reason}")]
pub struct HookError {
    event: HookEvent,
    reason: String,
}

/// One call of one hook.
struct HookCall<'a> {
    task: &'a Task,
    hook: &'a Hook,
    details: Value,
    cancel: &'a CancellationToken,
    transcript: &'a Transcript,
}

pub fn has(task: &Task, event: HookEvent) -> bool {
    of(task, event).next().is_some()
}

fn of(task: &Task, event: HookEvent) -> impl Iterator<Item = &Hook> {
    task.hooks.iter().filter(move |hook| hook.event == event)
}

fn is_command(hook: &Hook) -> bool {
    matches!(hook.action, HookAction::Command { .. })
}

pub async fn before_apply(
    request: &RunRequest,
    changes: Changes,
    plan: &[u8],
) -> Result<(), HookError> {
    for hook in of(&request.task, HookEvent::BeforeApply) {
        HookCall::within(request, hook, changes).make(Some(plan)).await?;
    }
    Ok(())
}

pub async fn after_apply(request: &RunRequest, changes: Changes) -> Result<(), HookError> {
    for hook in of(&request.task, HookEvent::AfterApply).filter(|hook| is_command(hook)) {
        HookCall::within(request, hook, changes).make(None).await?;
    }
    Ok(())
}

/// Calls the hooks for an event that is not part of a run, until one fails.
pub async fn call(
    task: &Task,
    event: HookEvent,
    details: &Value,
    cancel: &CancellationToken,
) -> Result<(), HookError> {
    for hook in of(task, event) {
        let (details, transcript) = (details.clone(), &Transcript::default());
        HookCall { task, hook, details, cancel, transcript }.make(None).await?;
    }
    Ok(())
}

/// Starts the hooks that tell of `run`.
pub fn notify(task: &Arc<Task>, run: &Run, tracker: &TaskTracker) {
    let event = match run.outcome {
        Outcome::Applied { .. } => HookEvent::AfterApply,
        Outcome::Held { .. } => HookEvent::OnHold,
        Outcome::Drifted { .. } => HookEvent::OnDrift,
        // One message for a failure, not one for each try.
        Outcome::Failed { .. } if run.trigger != Trigger::Retry => HookEvent::OnFailure,
        _ => return,
    };
    for hook in of(task, event).filter(|hook| event != HookEvent::AfterApply || !is_command(hook)) {
        let (task, hook, details) = (task.clone(), hook.clone(), json!(run));
        tracker.spawn(async move {
            let (cancel, transcript) = Default::default();
            let call = HookCall {
                task: &task,
                hook: &hook,
                details,
                cancel: &cancel,
                transcript: &transcript,
            };
            let mut resends = RESENDS.into_iter().filter(|_| !is_command(&hook));
            while let Err(error) = call.make(None).await {
                let Some(wait) = resends.next() else {
                    return tracing::error!(task_name = %task.name, %error, "a hook failed");
                };
                tokio::time::sleep(wait).await;
            }
        });
    }
}

impl<'a> HookCall<'a> {
    fn within(request: &'a RunRequest, hook: &'a Hook, changes: Changes) -> Self {
        let RunRequest { task, cancel, transcript, .. } = request;
        Self { task, hook, details: json!({ "changes": changes }), cancel, transcript }
    }

    /// A command gets `plan` if there is one, and otherwise the event, as a webhook does.
    async fn make(&self, plan: Option<&[u8]>) -> Result<(), HookError> {
        let Hook { event, action, timeout } = self.hook;
        let mut message = self.details.clone();
        (message["event"], message["task"]) = (json!(event), json!(self.task.name));
        let stop = self.cancel.child_token();
        let mut work = std::pin::pin!(async {
            match action {
                HookAction::Command { program, args } => {
                    let line = format!("{message}\n");
                    self.run(program, args, plan.unwrap_or(line.as_bytes()), &stop).await
                }
                HookAction::Url(url) => {
                    let posted = stop.run_until_cancelled(post(url, &message)).await;
                    posted.unwrap_or_else(|| Err("was interrupted".to_owned()))
                }
            }
        });
        let result = match tokio::time::timeout(*timeout, &mut work).await {
            Ok(result) => result,
            Err(_) => {
                stop.cancel();
                // Whatever it exits with now, it has not passed.
                let _ = work.await;
                Err(format!("timed out after {timeout:?}"))
            }
        };
        result.map_err(|reason| HookError { event: *event, reason })
    }

    async fn run(
        &self,
        program: &str,
        args: &[String],
        input: &[u8],
        stop: &CancellationToken,
    ) -> Result<(), String> {
        // The arguments may hold a credential.
        self.transcript.push(&format!("$ {program} ({} hook)\n", self.hook.event));
        let said = Transcript::default();
        let ended = async {
            let mut stdin = tempfile::tempfile()?;
            stdin.write_all(input)?;
            stdin.rewind()?;
            let mut command = Command::new(program);
            command.args(args).stdin(stdin).env("TFSYNC_TASK", self.task.name.as_str());
            command
                .env("TFSYNC_EVENT", self.hook.event.to_string())
                .env("TFSYNC_TASK_DIR", &self.task.working_dir);
            let show = |lines: String| {
                self.transcript.push(&lines);
                said.push(&lines);
            };
            let (output, mut stream) = (OutputFile::anonymous()?, MaskedStream::default());
            let sink = |printed: process::Printed| show(stream.push(printed));
            let ended = process::run(command, Work::Vital, output, None, stop, sink).await;
            show(stream.flush());
            ended
        };
        match ended.await {
            Ok(Ended::Exited(status)) if status.success() => Ok(()),
            Ok(Ended::Exited(status)) => {
                let said = said.text();
                let lines: Vec<&str> = said.lines().collect();
                let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
                Err(format!("failed: {program}: {status}\n{last}").trim_end().to_owned())
            }
            Ok(Ended::Interrupted(_)) => Err("was interrupted".to_owned()),
            Err(error) => Err(format!("cannot run {program}: {error}")),
        }
    }
}

async fn post(url: &Secret, message: &Value) -> Result<(), String> {
    let sent = async {
        Ok::<_, NetError>(net::webhook_client()?.post(url.expose()).json(message).send().await?)
    };
    match sent.await.map_err(|error| format!("cannot reach its URL: {error}"))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("failed: its URL answered {status}")),
    }
}
