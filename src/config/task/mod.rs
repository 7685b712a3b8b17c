//! Resolves a task's spec against the rest of the configuration. All that it takes from there is in
//! [`TaskContext`], so a task from any source gets the same defaults and checks.
//!
//! A key that is used as it is written needs nothing here.

mod expressions;
mod inputs;
pub mod machine_set;
mod options;
mod pattern;
mod safety;
mod scale;
mod services;
mod source;
mod variable_files;
mod variables;

use std::path::PathBuf;

pub use services::ServiceBlocks;
pub use variable_files::VariableFiles;

use super::catalog::CatalogBlocks;
use super::decode::{Block, Spanned};
use super::provider::ProviderBlocks;
use super::spec::{self, Location};
use super::syntax::{Span, SyntaxNode};
use super::{Backend, Host, Report, buffer, cloud};
use crate::files::without_dots;
use crate::task::spec::{SET_KEYS, SpecBlock, TASK_KEYS};
use crate::task::{
    BufferPeriod, Links, Purpose, RemovalPolicy, Task, TaskName, TaskSpec, Variable,
};

pub struct TaskContext {
    pub host: Host,
    /// The parent of the task directories.
    pub working_dir: PathBuf,
    pub buffer: Option<BufferPeriod>,
    pub removal: RemovalPolicy,
    pub providers: ProviderBlocks,
    pub services: ServiceBlocks,
    pub catalogs: CatalogBlocks,
    pub is_cloud: bool,
    pub backend: Option<Backend>,
}

/// The task, with the position of its name. It is valid only if `report` gained no error.
pub fn decode(
    tree: &SyntaxNode,
    context: &TaskContext,
    files: &VariableFiles,
    report: &Report,
) -> Option<Spanned<Task>> {
    let (values, positions) =
        spec::read_keys(&mut Block::new("`task`", [tree], report), &TASK_KEYS);
    let at = positions.root(report);
    let task = resolve(TaskSpec::from_values(&values), &at, context, files);
    expressions::check(&task, &at.at("inputs"));
    scale::check(&task, &at, context);
    if task.root.is_none() {
        let key = if task.moved_from.is_some() { "moved_from" } else { "name" };
        context.check_workspace(task.state_name(), &at.at(key).span(), report);
    }
    values.contains_key("name").then(|| Spanned { value: task, span: at.at("name").span() })
}

/// A task as the store has recorded it, without the conditions that its `inputs` speak of.
pub fn from_record(tree: &SyntaxNode, context: &TaskContext, report: &Report) -> Option<Task> {
    let (values, positions) =
        spec::read_keys(&mut Block::new("`task`", [tree], report), &TASK_KEYS);
    let (spec, files) = (TaskSpec::from_values(&values), VariableFiles::default());
    Some(resolve(spec, &positions.root(report), context, &files))
}

impl TaskContext {
    fn check_workspace(&self, name: &TaskName, span: &Span, report: &Report) {
        if let Some(Err(why)) = self.backend.as_ref().map(|backend| backend.check_workspace(name)) {
            report.add(span.error(why).help("each workspace is named after its task or machine"));
        }
    }
}

/// A task that watches nothing, read from the keys that a task and a machine set have in common.
pub fn from_recipe(
    block: &mut Block,
    name: &TaskName,
    context: &TaskContext,
    files: &VariableFiles,
) -> Task {
    let (values, positions) = spec::read_keys(block, &SET_KEYS);
    let spec = TaskSpec { name: name.clone(), ..TaskSpec::from_values(&values) };
    resolve(spec, &positions.root(block.report), context, files)
}

fn resolve(spec: TaskSpec, at: &Location, context: &TaskContext, files: &VariableFiles) -> Task {
    let mut inputs = inputs::resolve(&spec, at, context);
    let of_services = inputs.iter_mut().filter(|input| input.variable == Variable::Services);
    for feed in of_services.flat_map(|input| &mut input.feeds) {
        feed.query.view.for_each.clone_from(&spec.for_each);
    }
    safety::check_guard(&spec.guard, &inputs, &at.at("guard"));
    let schedule = spec.condition.schedule.as_ref().and_then(|it| it.cron.clone());
    let own_buffer = at.at("buffer_period");
    if schedule.is_some() && own_buffer.is_written() {
        let warning = own_buffer.key_span().warning("a task with a schedule has no buffer period");
        at.report.add(warning.help("remove this block"));
    }
    let task = Task {
        root: spec.root.as_ref().map(|dir| without_dots(&context.host.path(dir))),
        expression_lines: expressions::lines(&spec, &at.at("inputs")),
        purpose: Purpose::Catalog,
        first_name: spec.moved_from.clone(),
        generated: None,
        pinned_module: None,
        providers: context.providers.select(&spec.providers, &at.at("providers")),
        variables: variables::resolve(&spec, at, &inputs, &context.host, files),
        working_dir: match &spec.working_dir {
            Some(path) => context.host.path(path),
            None => {
                context.working_dir.join(spec.moved_from.as_ref().unwrap_or(&spec.name).as_str())
            }
        },
        buffer: buffer::of_task(spec.buffer_period, context.buffer).filter(|_| schedule.is_none()),
        schedule,
        inputs,
        service_blocks: context.services.used_by(&spec),
        takes_outputs: spec.module_input.outputs.is_some(),
        links: Links::default(),
        retry: safety::backoff(spec.retry),
        removal: context.removal.overridden_by(spec.removal),
        hooks: safety::hooks(&spec.hook),
        cloud_workspace: cloud::workspace(&spec, at, context.is_cloud),
        spec,
    };
    source::check(&task, at, context);
    task
}
