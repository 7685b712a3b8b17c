//! A task's module or root: where it is, what it declares, and whether it has changed.

mod copy;
mod declarations;
mod files;
mod git;
mod layout;
mod lock_file;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub use self::copy::in_copy;
pub use self::declarations::{
    ConfigurationFile, Declarations, blocks, configuration, is_loaded_values, is_terraform,
    labelled,
};
pub use self::files::{ModuleFiles, module_digest};
pub use self::git::{at_commit, follows_a_ref};
pub use self::layout::{ModuleLayout, split_above};
pub use self::lock_file::{DependencyLock, LOCK_FILE};
use super::{DriverError, State};
use crate::config::Config;
use crate::files::{FileError, without_dots};
use crate::task::{Digest, Purpose, Task, is_local_source};

/// What one run found of the task's module or root.
#[derive(Default)]
pub struct TaskSource {
    pub local: Option<LocalSource>,
    /// The commit that a Git source is held to.
    pub commit: Option<String>,
}

/// A module or a root on this machine.
pub struct LocalSource {
    /// With every link resolved, since `..` starts there.
    pub real_dir: PathBuf,
    /// Its own, and those that it calls or reads elsewhere.
    pub files: ModuleFiles,
    /// The modules and files outside its directory that it calls or reads, by their paths from there.
    pub outside: BTreeSet<PathBuf>,
    pub declared: Declarations,
    pub lock_file: Option<String>,
}

/// The directory of the module or the root, if it is on this machine.
pub fn local_path(task: &Task) -> Option<PathBuf> {
    let of_module =
        || std::path::absolute(&task.module).ok().filter(|_| is_local_source(&task.module));
    // `..` is taken out by name, as CTS does, so that both write the same source.
    task.root.clone().or_else(|| copy_in_use(task)).or_else(|| Some(without_dots(&of_module()?)))
}

fn copy_in_use(task: &Task) -> Option<PathBuf> {
    task.pinned_module.as_ref()?.dir.clone()
}

/// The source as people know it, with a relative path made absolute.
pub fn module_source(task: &Task) -> String {
    match local_path(task) {
        Some(path) if !task.module.starts_with('/') || copy_in_use(task).is_some() => {
            path.to_string_lossy().into_owned()
        }
        _ => task.module.clone(),
    }
}

pub fn local_module_digest(task: &Task, config: &Config) -> Option<Digest> {
    LocalSource::read(task, config).map(|source| module_digest(&source.files))
}

impl TaskSource {
    /// The `source` of the module block on this machine. A path is absolute, as in CTS: Terraform
    /// then links the module under `.terraform/modules`, and `path.module`, which is in state, stays
    /// the same.
    pub fn address(&self, task: &Task) -> String {
        let Some(local) = &self.local else {
            return self
                .commit
                .as_ref()
                .map_or(task.module.clone(), |it| at_commit(&task.module, it));
        };
        match ModuleLayout::of(task, local) {
            ModuleLayout::Package { top, inside } => {
                as_url(&format!("{}//{}", top.display(), inside.display()))
            }
            ModuleLayout::Links(_) => as_url(&module_source(task)),
        }
    }

    /// The lock file of a local module or root.
    pub fn lock(&self) -> DependencyLock {
        DependencyLock::parse(self.lock_file().unwrap_or_default())
    }

    pub fn lock_file(&self) -> Option<&str> {
        self.local.as_ref()?.lock_file.as_deref()
    }

    /// Has an `init` in `dir` take the providers that `lock` has.
    pub fn impose_lock(&self, dir: &Path) -> Result<(), FileError> {
        self.lock_file().map_or(Ok(()), |_| self.lock().impose_on(dir))
    }

    /// The `configuration_aliases` of a local module.
    pub fn aliases(&self) -> Vec<String> {
        self.local.iter().flat_map(|local| local.declared.aliases.clone()).collect()
    }
}

impl LocalSource {
    pub fn read(task: &Task, config: &Config) -> Option<Self> {
        let dir = local_path(task)?;
        let real_dir = dir.canonicalize().unwrap_or_else(|_| dir.clone());
        let mut found = files::FileSurvey::new(task, config);
        let declared = if task.root.is_some() {
            found.add_root(&dir);
            let mut declared = Declarations::of_root(&dir);
            let inputs = task.expressions.iter().flat_map(|inputs| inputs.values());
            inputs.filter_map(Value::as_str).for_each(|input| declared.add_paths(input));
            declared
        } else {
            found.add(&dir, Path::new(""));
            Declarations::of(&dir)
        };
        // A machine is replaced when its files change, so a set that has run without reaching
        // outside its directory must go on counting the same ones.
        if task.purpose == Purpose::Catalog || declared.paths_outside().next().is_some() {
            found.add_dependencies(&real_dir, &declared);
        }
        let lock_file = std::fs::read_to_string(dir.join(LOCK_FILE)).ok();
        if lock_file.is_some() && task.purpose == Purpose::Catalog {
            found.add(&dir.join(LOCK_FILE), LOCK_FILE.as_ref());
        }
        Some(Self { real_dir, files: found.files, outside: found.outside, declared, lock_file })
    }

    /// Refuses a root that would not take what the task gives it. Terraform only warns of a value
    /// for a variable that it does not know, and would apply the root without the catalog's data.
    pub fn check_root<'a>(
        &self,
        task: &'a Task,
        input_names: impl Iterator<Item = &'a String>,
        config: &Config,
    ) -> Result<(), DriverError> {
        let Declarations { variables, backend, is_whole, is_empty, .. } = &self.declared;
        let refusal = |why: String| Err(DriverError::UnfitRoot(task.source().to_owned(), why));
        if *is_empty {
            return refusal("has no Terraform files".to_owned());
        }
        let mut given = input_names.chain(task.arguments.keys()).chain(task.spec.variables.keys());
        if let Some(name) = given.find(|name| *is_whole && !variables.contains(*name)) {
            let hint = match crate::words::nearest(name, variables.iter().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "declare it there, or name the root's own variables in `inputs`".to_owned(),
            };
            return refusal(format!("has no variable `{name}`; {hint}"));
        }
        if config.cluster.is_some()
            && *is_whole
            && backend.as_ref().is_none_or(|it| it.kind == "local")
        {
            return refusal(
                "keeps its state on one machine; a cluster needs a shared backend".into(),
            );
        }
        Ok(())
    }
}

/// What shows that the module in `dir` is somebody's root, if anything does.
pub fn sign_of_a_root(dir: &Path) -> Option<&'static str> {
    let state = std::fs::read(dir.join("terraform.tfstate")).ok();
    let state = state.and_then(|text| State::parse(text).ok()?);
    let has_state = state.is_some_and(|state| state.summary.may_have_resources());
    Declarations::of(dir).backend.map(|_| "a backend").or(has_state.then_some("a state"))
}

/// As a module, a root would ignore its state and build everything again. A task that has done so
/// already must still be kept in step.
pub fn refuse_a_root(task: &Task, sign: &'static str, has_state: bool) -> Result<(), DriverError> {
    if !has_state && task.purpose == Purpose::Catalog {
        return Err(DriverError::RootAsModule(sign));
    }
    tracing::warn!(
        task_name = %task.name,
        "the module has {sign} of its own, which is ignored; to drive it with its own state, use `root`"
    );
    Ok(())
}

/// Terraform reads a path as a URL, so one with `#`, `%` or `?` needs escapes: exactly those that
/// Go would write, or it takes them for part of the name.
fn as_url(path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~')
        .remove(b'$')
        .remove(b'&')
        .remove(b'+')
        .remove(b',')
        .remove(b'/')
        .remove(b':')
        .remove(b';')
        .remove(b'=')
        .remove(b'@');
    let (package, inside) = path.split_at(path.find("//").unwrap_or(path.len()));
    match package.contains(['#', '%', '?']) {
        true => format!("file://{}{inside}", utf8_percent_encode(package, ESCAPED)),
        false => path.to_owned(),
    }
}
