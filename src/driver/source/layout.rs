//! Lets a local module reach what lies beside it.
//!
//! Terraform sees the module at `.terraform/modules/NAME`, and works out `..` by name. That place
//! cannot change, since it is `path.module` and may be in the state. So what the module speaks of
//! is linked to where Terraform will look for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::LocalSource;
use super::declarations::Mention;
use crate::task::Task;

/// What Terraform and tfsync keep in `.terraform`, by the start of its name.
const IN_DATA_DIR: [&str; 6] =
    ["environment", "modules", "plugins", "providers", "terraform.tfstate", "tfsync-"];

#[derive(Debug)]
pub enum ModuleLayout {
    /// Each link by its path in `.terraform`, with its target.
    Links(BTreeMap<PathBuf, PathBuf>),
    /// No link can be where one is needed. Terraform is given a directory that has it all, and
    /// the module's path inside that.
    Package { top: PathBuf, inside: PathBuf },
}

impl ModuleLayout {
    pub fn of(task: &Task, LocalSource { real_dir, declared, .. }: &LocalSource) -> Self {
        // Such a source is a package as it is written.
        if task.root.is_some() || task.module.starts_with('/') && task.module.contains("//") {
            return Self::Links(BTreeMap::new());
        }
        let (own, above) = (task.state_name().as_str(), |levels| real_dir.ancestors().nth(levels));
        let is_in_modules = above(1).is_some_and(|parent| parent.ends_with("modules"));
        let place = |levels: usize, name: &str| match levels {
            1 if name.split('.').next() != Some(own) && name != "modules.json" => {
                Some(Path::new("modules").join(name))
            }
            2 if !IN_DATA_DIR.iter().any(|taken| name.starts_with(taken)) => Some(name.into()),
            _ => None,
        };
        let entries = |levels: usize, start: String| {
            let entries = above(levels).and_then(|dir| dir.read_dir().ok()).into_iter().flatten();
            let named = entries.flatten().filter_map(|it| it.file_name().into_string().ok());
            named.filter(move |name| name.starts_with(&start))
        };
        let mentions = declared.mentions.iter();
        let mut wanted =
            BTreeSet::from_iter(mentions.clone().map(|it| (it.levels, it.start.clone())));
        // A path that leads nowhere in the repository may mean the task's directory, as under CTS.
        let is_far = |it: &&Mention| it.is_written_out && it.levels > 2;
        let far = mentions
            .filter(is_far)
            .filter(|it| entries(it.levels, it.start.clone()).next().is_some());
        let far = Vec::from_iter(far.map(|it| PathBuf::from("../".repeat(it.levels))));
        let outside =
            Vec::from_iter(declared.paths_outside().filter(|it| real_dir.join(it).exists()));
        let mut has_place = far.is_empty();
        for path in &outside {
            let mut names = path.iter().skip(levels_up(path)).map(|name| name.to_string_lossy());
            let (levels, name) = match (levels_up(path), names.next()) {
                (2, Some(name)) if name == "modules" && is_in_modules => (1, names.next()),
                (levels, name) => (levels, name),
            };
            let is_itself = levels == 1 && name.as_deref() == Some(own) && real_dir.ends_with(own);
            match name.filter(|name| is_itself || place(levels, name).is_some()) {
                Some(name) => _ = wanted.insert((levels, name.into_owned())),
                None => has_place = false,
            }
        }
        if !has_place {
            let (top, inside) = split_above(real_dir, outside.into_iter().chain(&far));
            return Self::Package { top: top.into(), inside: inside.into() };
        }
        let links = wanted.into_iter().flat_map(|(levels, start)| {
            entries(levels, start)
                .filter_map(move |name| Some((place(levels, &name)?, above(levels)?.join(name))))
        });
        Self::Links(links.collect())
    }
}

/// The lowest directory that has all these paths from `dir`, and the path of `dir` in it.
pub fn split_above<'a>(dir: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> (&Path, &Path) {
    let levels = paths.map(|path| levels_up(path)).max().unwrap_or(0);
    let top = dir.ancestors().take(levels + 1).last().unwrap_or(dir);
    (top, dir.strip_prefix(top).unwrap_or(dir))
}

/// How many `..` the path starts with.
fn levels_up(path: &Path) -> usize {
    path.components().take_while(|part| *part == Component::ParentDir).count()
}
