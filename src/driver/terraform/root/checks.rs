//! Refuses to run a root where tfsync would not meet what people have built with it.

use super::{DIRECTORY, Sidecar};
use crate::driver::DriverError;
use crate::driver::source::Declarations;
use crate::driver::terraform::backend;
use crate::driver::terraform::session::Session;
use crate::driver::terraform::{DATA_DIR, OWN_DIR, modules};
use crate::files;
use crate::task::Task;

/// These choose a workspace by their own settings.
const HOSTED: [&str; 2] = ["cloud", "remote"];
/// Any other backend fails if it is not told where the state is.
const PLACED_BY_DEFAULT: [(&str, &str); 5] = [
    ("local", "path"),
    ("gcs", "prefix"),
    ("pg", "schema_name"),
    ("cos", "prefix"),
    ("oss", "prefix"),
];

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
    let (own_downloads, unset) = (sidecar.own_downloads(), unset_place(task).filter(|_| is_first));
    if others.is_empty() && own_downloads.is_empty() && unset.is_none() {
        return Ok(());
    }
    let Some(state) = session.pull_state().await? else {
        let has =
            format!("has no state in `default`, and has the workspaces {}", others.join(", "));
        return match unset {
            _ if !others.is_empty() => Err(ambiguous(task, &has)),
            Some(key) => Err(unfit(
                task,
                format!(
                    "leaves its backend's `{key}` to `init`, and has no state at the default; run \
                 `init` in the root as you always do, or give the task a `backend_config`"
                ),
            )),
            None => Ok(()),
        };
    };
    let text = String::from_utf8_lossy(&state.text);
    // A sidecar's own paths end in the same way.
    let theirs = text.replace(&format!("{OWN_DIR}/{DIRECTORY}/{DATA_DIR}"), "");
    let is_recorded = |key: &&String| {
        ["/", "\"", " "]
            .iter()
            .any(|end| theirs.contains(&format!("{DATA_DIR}/modules/{key}{end}")))
    };
    let Some(key) = own_downloads.iter().filter(is_recorded).min() else { return Ok(()) };
    files::remove_if_present(&modules::manifest(&sidecar.dir))?;
    Err(unfit(
        task,
        format!(
            "has the `path.module` of module `{key}` in its state, so a download elsewhere would \
             change resources; run `init` in the root"
        ),
    ))
}

/// The setting that says where the state is, if nothing gives it and it has a default.
fn unset_place(task: &Task) -> Option<&'static str> {
    let is_told = !task.backend_config.is_empty() || backend::noted(task.run_dir()).is_some();
    let declared = Declarations::of(task.run_dir()).backend.filter(|_| !is_told)?;
    let (_, key) = PLACED_BY_DEFAULT.into_iter().find(|(kind, _)| *kind == declared.kind)?;
    (!declared.arguments.contains_key(key)).then_some(key)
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
