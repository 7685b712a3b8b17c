//! Refuses to run a root where tfsync would not meet what people have built with it.

use super::{DIRECTORY, Sidecar};
use crate::driver::DriverError;
use crate::driver::terraform::backend;
use crate::driver::terraform::session::Session;
use crate::driver::terraform::{DATA_DIR, OWN_DIR, modules};
use crate::task::Task;

/// These choose a workspace by their own settings.
const HOSTED: [&str; 2] = ["cloud", "remote"];

/// `backend` is the kind that the root declares.
pub fn before_init(task: &Task, backend: Option<&str>, is_first: bool) -> Result<(), DriverError> {
    let root = task.run_dir();
    let selected =
        std::fs::read_to_string(root.join(DATA_DIR).join("environment")).unwrap_or_default();
    let is_open =
        is_first && task.workspace.is_none() && backend.is_none_or(|it| !HOSTED.contains(&it));
    match selected.trim() {
        selected if is_open && !["", "default"].contains(&selected) => {
            Err(ambiguous(task, &format!("has the workspace {selected:?} selected")))
        }
        _ => Ok(()),
    }
}

pub async fn after_init(
    session: &Session<'_>,
    task: &Task,
    sidecar: &Sidecar,
    is_first: bool,
) -> Result<(), DriverError> {
    let local_state = backend::local_state(&sidecar.backend(), task);
    if task.workspace_name() != "default"
        && local_state.is_some_and(|it| !it.with_file_name("").is_dir())
    {
        return Err(no_workspace(task));
    }
    let is_open =
        is_first && task.workspace.is_none() && !HOSTED.contains(&&*sidecar.backend().kind);
    // Some backends have no workspaces, and refuse to list them.
    let mut others =
        if is_open { session.workspaces().await.unwrap_or_default() } else { Vec::new() };
    others.retain(|name| name != "default" && !name.is_empty());
    let mut own_downloads = modules::listed(&sidecar.dir);
    own_downloads.retain(|_, dir| dir.starts_with(modules::directory(&sidecar.dir)));
    if others.is_empty() && own_downloads.is_empty() {
        return Ok(());
    }
    let Some(state) = session.pull_state().await? else {
        let has =
            format!("has no state in `default`, and has the workspaces {}", others.join(", "));
        return if others.is_empty() { Ok(()) } else { Err(ambiguous(task, &has)) };
    };
    let text = String::from_utf8_lossy(&state.text);
    // A sidecar's own paths end in the same way.
    let theirs = text.replace(&format!("{OWN_DIR}/{DIRECTORY}/{DATA_DIR}"), "");
    let is_recorded = |key: &&String| {
        ["/", "\"", " "]
            .iter()
            .any(|end| theirs.contains(&format!("{DATA_DIR}/modules/{key}{end}")))
    };
    match own_downloads.keys().filter(is_recorded).min() {
        Some(key) => Err(unfit(
            task,
            format!(
                "has the `path.module` of module `{key}` in its state, so a download elsewhere would change \
             resources; run `init` in the root"
            ),
        )),
        None => Ok(()),
    }
}

pub fn no_workspace(task: &Task) -> DriverError {
    let name = task.workspace_name();
    unfit(
        task,
        format!(
            "has no workspace {name:?}; correct `workspace`, or to build everything anew, run `workspace new` in the root"
        ),
    )
}

fn ambiguous(task: &Task, finding: &str) -> DriverError {
    unfit(task, format!("{finding}; give the task a `workspace`, even if that is \"default\""))
}

fn unfit(task: &Task, why: String) -> DriverError {
    DriverError::UnfitRoot(task.source().to_owned(), why)
}
