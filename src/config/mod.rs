//! Turns configuration text into validated, fully defaulted settings. Old spellings end here.
//! It reads files and the environment, and never the network.
//!
//! `files` finds the text, `syntax` makes trees of it, `decode` reads typed values from the trees,
//! `spec` reads a task's keys, and each other module decodes one block. A fault stops nothing, so
//! one load reports them all.

mod api;
mod backend;
mod buffer;
mod catalog;
mod cloud;
mod cluster;
mod consul;
mod decode;
mod driver;
mod files;
mod freeze;
mod host;
mod notify;
mod patterns;
mod provider;
mod registration;
mod report;
mod root;
mod settings;
mod spec;
pub mod syntax;
mod syslog;
mod task;
pub mod task_file;
pub mod template;
#[cfg(test)]
mod tests;
mod tokens;
mod vault;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use api::{ApiConfig, ServerTls};
pub use backend::Backend;
pub use cloud::CloudConfig;
pub use cluster::ClusterConfig;
pub use driver::DriverConfig;
use host::Host;
pub use host::name as host_name;
pub use notify::{NotifyConfig, NotifyEvent, NotifyFormat, NotifyUrl, http_url};
pub use report::ConfigError;
use report::Report;
pub use root::real_root_state;
pub use settings::*;
pub use syntax::Diagnostic;
use task::VariableFiles;
pub use template::Template;
#[cfg(test)]
pub use tests::test_task;
pub use tokens::{AccessRole, Proof, TokenHolder, read_token};
pub use vault::{SecretsConfig, VaultConfig};

use crate::task::{Task, TaskName};

pub struct Loaded {
    pub config: Config,
    pub rules: TaskRules,
    /// The files and directories as the command line gave them.
    pub paths: Vec<PathBuf>,
    /// What works but is deprecated or probably a slip, in the order of the files' lines.
    pub warnings: Vec<Diagnostic>,
}

/// Loads files and directories; later ones win. Relative paths start at the current directory.
pub fn load(paths: &[PathBuf]) -> Result<Loaded, ConfigError> {
    load_on(&Host::current()?, paths)
}

/// As `load`, with `dir` in place of the current directory.
pub fn load_in(dir: &Path, paths: &[PathBuf]) -> Result<Loaded, ConfigError> {
    let host = Host::current()?;
    load_on(&Host { dir: host.path(dir), ..host }, paths)
}

fn load_on(host: &Host, paths: &[PathBuf]) -> Result<Loaded, ConfigError> {
    let report = Report::default();
    let trees = files::read(host, paths, &report);
    // With a file missing, what the others refer to in it would be reported as well.
    let config = (!report.has_errors()).then(|| root::decode(&trees, host, &report));
    let ((mut config, context), warnings) = report.finish(config)?;
    if let DriverConfig::Cloud(cloud) = &mut config.driver {
        cloud.own_paths.extend(paths.iter().map(|path| host.path(path)));
    }
    Ok(Loaded { config, rules: TaskRules(Arc::new(context)), paths: paths.to_vec(), warnings })
}

impl Loaded {
    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{}", format!("{warning:#}").trim_start_matches("warning: "));
        }
    }
}

/// The defaults, providers and catalogs of a configuration, for tasks that come from elsewhere.
#[derive(Clone)]
pub struct TaskRules(Arc<task::TaskContext>);

impl TaskRules {
    /// Reads a `task` block in JSON as if the configuration held it. Its warnings and errors
    /// give no line, since nobody wrote it as text.
    pub fn decode(&self, block: &serde_json::Value) -> Result<(Task, Vec<String>), String> {
        from_json(block, |tree, report| {
            Some(task::decode(tree, &self.0, &VariableFiles::default(), report)?.value)
        })
    }

    /// As `decode`, for the recipe of a machine of `set`.
    pub fn decode_recipe(
        &self,
        set: &TaskName,
        recipe: &serde_json::Value,
    ) -> Result<(Task, Vec<String>), String> {
        from_json(recipe, |tree, report| {
            let mut block = decode::Block::new("`machine_set`", [tree], report);
            Some(task::machine_set::template(&mut block, set, &self.0, &VariableFiles::default()))
        })
    }

    /// The task that destroys what the removed task `name` has left.
    pub fn decode_orphan(
        &self,
        name: &TaskName,
        recipe: &serde_json::Value,
    ) -> Result<Task, String> {
        let mut block = recipe.clone();
        block["name"] = name.as_str().into();
        let (mut task, _) =
            from_json(&block, |tree, report| task::from_record(tree, &self.0, report))?;
        task.enabled = false;
        Ok(task)
    }
}

fn from_json(
    block: &serde_json::Value,
    decode: impl FnOnce(&syntax::SyntaxNode, &Report) -> Option<Task>,
) -> Result<(Task, Vec<String>), String> {
    let tree = syntax::parse(syntax::Format::Json, "task", &format!("{block:#}"));
    let tree = tree.map_err(|error| error.brief())?;
    let report = Report::default();
    let task = decode(&tree, &report);
    let (task, warnings) = report.finish(task).map_err(|errors| errors.brief())?;
    Ok((task, warnings.iter().map(Diagnostic::brief).collect()))
}
