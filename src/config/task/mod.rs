//! Decodes one task. All that a task takes from the rest of the configuration is in [`Context`],
//! so a tree from any source gets the same defaults and checks.

mod constant;
mod inputs;
mod loops;
pub mod machine_set;
mod options;
mod pattern;
mod safety;
mod services;
mod variables;

use std::path::PathBuf;

pub use services::ServiceBlocks;
pub use variables::from_files as variables_from_files;

use super::catalog::Catalogs;
use super::decode::{Block, Parsed, Spanned, unknown};
use super::provider::Providers;
use super::syntax::Node;
use super::{Host, Report, buffer, cloud};
use crate::builtin;
use crate::task::{
    BufferPeriod, Links, Purpose, Task, TaskName, Variable, Written, is_local_source,
};

pub struct Context {
    pub host: Host,
    /// The parent of the task directories.
    pub working_dir: PathBuf,
    pub buffer: Option<BufferPeriod>,
    pub providers: Providers,
    pub services: ServiceBlocks,
    pub catalogs: Catalogs,
    pub is_cloud: bool,
}

/// The task, with the position of its name. It is valid only if `report` gained no error.
pub fn decode(tree: &Node, context: &Context, report: &Report) -> Option<Spanned<Task>> {
    let mut block = Block::new("`task`", [tree], report);
    let name: Option<Spanned<Parsed<TaskName>>> = block.require("name");
    let module = module(&mut block, &context.host);
    let description = block.get("description").unwrap_or_default();
    let enabled = block.get("enabled").unwrap_or(true);
    let version = block.text("version");
    let providers = context.providers.select(&mut block);
    let working_dir = block.text("working_dir").map(|path| context.host.path(path));
    let depends_on: Vec<Parsed<TaskName>> = block.get("depends_on").unwrap_or_default();
    let depends_on: Vec<TaskName> = depends_on.into_iter().map(|Parsed(name)| name).collect();
    let inputs::Decoded { schedule, inputs, takes_outputs } =
        inputs::decode(&mut block, &depends_on, context);
    let (lock, timeout) = (block.text("lock"), safety::timeout(&mut block));
    let (retry, drift) = (safety::retry(block.block("retry")), safety::drift(block.block("drift")));
    let has_services = inputs.iter().any(|input| input.variable == Variable::Services);
    let guard = safety::guard(block.block("guard"), has_services);
    let hooks = safety::hooks(&mut block, safety::TASK_HOOKS);
    let variables::Decoded { variables, sensitive, shown, arguments } =
        variables::decode(&mut block, &inputs, &context.host);
    let workspace = cloud::workspace(&mut block, context.is_cloud);

    let own_buffer = buffer::own(block.block("buffer_period"));
    let buffer = buffer::of_task(own_buffer, context.buffer);
    let written =
        Written { variables: shown, buffer: own_buffer, services: services::listed(tree) };
    if let (Some(_), Some(entry)) = (&schedule, block.all("buffer_period").first()) {
        let warning = entry.key_span.warning("a task with a schedule has no buffer period");
        report.add(warning.help("remove this block"));
    }

    let Spanned { value: Parsed(name), span } = name?;
    let task = Task {
        working_dir: working_dir.unwrap_or_else(|| context.working_dir.join(name.as_str())),
        buffer: buffer.filter(|_| schedule.is_none()),
        name,
        purpose: Purpose::Catalog,
        description,
        enabled,
        module: module?,
        version,
        providers,
        variables,
        sensitive_variables: sensitive,
        arguments,
        schedule,
        inputs,
        depends_on,
        takes_outputs,
        links: Links::default(),
        lock,
        timeout,
        retry,
        drift,
        guard,
        hooks,
        workspace,
        written,
    };
    Some(Spanned { value: task, span })
}

fn module(block: &mut Block, host: &Host) -> Option<String> {
    let old = block.renamed("source", "module");
    let written = if block.has("source") { block.get("module") } else { block.require("module") };
    let Spanned::<String> { value: source, span } = written.or(old)?;
    if source.trim().is_empty() {
        block.report.add(span.error("expected the source of a Terraform module"));
    } else if let Some(name) = source.strip_prefix(builtin::PREFIX) {
        if builtin::find(&source).is_none() {
            let known = builtin::ALL.each_ref().map(|module| module.name);
            let message = format!("there is no built-in module `{name}`");
            block.report.add(unknown(&span, message, name, &known));
        } else if block.has("version") {
            let error = span.error("a built-in module has the version of tfsync");
            block.report.add(error.help("remove the task's `version`"));
        }
    } else if is_local_source(&source) && !host.path(&source).is_dir() {
        let warning =
            span.warning(format!("there is no directory {}", host.path(&source).display()));
        block.report.add(warning.help("a relative path starts at the current directory"));
    } else if !is_local_source(&source) && host.path(&source).is_dir() {
        let warning = span.warning("Terraform will not take this for the directory of that name");
        block.report.add(warning.help(format!("write \"./{source}\" if that is meant")));
    }
    Some(source)
}
