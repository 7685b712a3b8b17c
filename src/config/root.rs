//! The top level of the configuration, and the rules that hold between tasks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroUsize;

use tracing::Level;

use super::catalog::CatalogBlocks;
use super::decode::{Block, Keyword, Spanned, unknown};
use super::provider::{self, ProviderBlocks};
use super::syntax::SyntaxNode;
use super::vault::{self, SecretsConfig};
use super::{Config, Host, LogConfig, LogFormat, RegistrationConfig, Report};
use super::{DriverConfig, syslog};
use super::{api, buffer, cluster, consul, driver, freeze, notify, spec, task};
use crate::files::without_dots;
use crate::task::{Digest, RemovalPolicy, Task, TaskName};

/// How many tasks one may depend on, directly or not. Each task keeps a list of them.
const MAX_UPSTREAM: usize = 1000;

impl Keyword for Level {
    const WHAT: &str = "log level";
    const WORDS: &[(&str, Self)] = &[
        ("trace", Self::TRACE),
        ("debug", Self::DEBUG),
        ("info", Self::INFO),
        ("warn", Self::WARN),
        ("err", Self::ERROR),
        ("error", Self::ERROR),
    ];
}

impl Keyword for LogFormat {
    const WHAT: &str = "log format";
    const WORDS: &[(&str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
}

pub fn decode(files: &[SyntaxNode], host: &Host, report: &Report) -> (Config, task::TaskContext) {
    let mut root = Block::new("the configuration", files, report);
    root.ignore("client_type");
    root.refuse("provider", "write `terraform_provider` instead");

    let log = LogConfig {
        level: root.get("log_level").unwrap_or(Level::INFO),
        format: root.get("log_format").unwrap_or(LogFormat::Text),
        syslog: syslog::decode(root.block("syslog"), host),
    };
    ignore_license(&mut root);
    let api = api::decode(&mut root, host);
    let working_dir = host.path(root.text("working_dir").as_deref().unwrap_or("sync-tasks"));
    let max_parallel_tasks =
        root.get("max_parallel_tasks").map_or((2 * host.cores).max(4), NonZeroUsize::get);

    let id = root.text("id");
    let consul = consul::decode(root.block("consul"), id.clone(), host);
    let catalogs = CatalogBlocks::decode(&mut root, &consul, host);
    let driver = driver::decode(&mut root, &consul, &catalogs, &working_dir, host);
    let cluster = cluster::decode(&mut root, &consul, &api, driver.config.backend());
    let context = task::TaskContext {
        host: host.clone(),
        working_dir,
        buffer: buffer::top_level(root.block("buffer_period")),
        removal: RemovalPolicy::DEFAULT.overridden_by(spec::read(root.block("removal"))),
        providers: ProviderBlocks::decode(&mut root, driver.required_providers),
        services: task::ServiceBlocks::decode(&mut root),
        catalogs,
        backend: driver.config.backend().cloned(),
        is_cloud: matches!(driver.config, DriverConfig::Cloud(_)),
    };
    let (trees, variable_files) =
        (root.repeated("task").into_iter(), task::VariableFiles::default());
    let tasks: Vec<_> =
        trees.filter_map(|tree| task::decode(tree, &context, &variable_files, report)).collect();
    check_distinct(&tasks, report);
    let machine_sets = task::machine_set::decode_all(&mut root, &context, &variable_files);
    context.providers.check_commits(&tasks, host, report);
    let vault = provider::check_templates(files, vault::decode(root.block("vault"), host), report);
    check_dependencies(&tasks, report);

    let has_address = consul.is_written || host.var("CONSUL_HTTP_ADDR").is_some();
    let keeps_state = driver.config.backend().is_some_and(|backend| backend.kind == "consul");
    let is_used = tasks.iter().any(|task| keeps_state || !task.value.inputs.is_empty())
        || machine_sets.iter().any(|set| keeps_state || set.lookup.is_some());
    let has_consul = context.catalogs.has_consul() && (has_address || is_used);

    let name = cluster.as_ref().map(|cluster| cluster.name.clone());
    let registration = consul.registration.filter(|_| has_consul);
    let config = Config {
        id: id.filter(|id| !id.is_empty()),
        freezes: freeze::decode(&mut root),
        notify: notify::decode(&mut root, &api, host),
        log,
        registration: registration.map(|it| RegistrationConfig { cluster: name, ..it }),
        api,
        working_dir: context.working_dir.clone(),
        max_parallel_tasks,
        catalogs: context.catalogs.by_name.clone(),
        driver: driver.config,
        cluster,
        secrets: SecretsConfig { consul: consul.config.clone(), vault },
        tasks: tasks.into_iter().map(|task| task.value).collect(),
        machine_sets,
    };
    (config, context)
}

/// Accepts the license settings of CTS Enterprise, which have no effect here.
fn ignore_license(root: &mut Block) {
    root.ignore("license_path");
    let mut license = root.block("license");
    license.text("path");
    license.block("auto_retrieval").get::<bool>("enabled");
}

fn check_distinct(tasks: &[Spanned<Task>], report: &Report) {
    let (mut names, mut states, mut dirs) = (HashMap::new(), HashMap::new(), HashMap::new());
    let mut roots = HashMap::new();
    let sliced =
        Vec::from_iter(tasks.iter().map(|it| &it.value).filter(|it| it.slice_size.is_some()));
    for Spanned { value: task, span } in tasks {
        let name = &task.name;
        if let Some(first) = names.insert(name, span) {
            let error = span.error(format!("there is already a task `{name}`, at {first}"));
            report.add(error.help("give each task its own name"));
        } else if task.moved_from.as_ref() == Some(name) {
            let error = span.error(format!("task `{name}` has its own name in `moved_from`"));
            report.add(error.help("write the name that it had before, or remove the key"));
        } else if let Some(other) = states.insert(task.state_name(), name) {
            let state = task.state_name();
            let error = span
                .error(format!("tasks `{other}` and `{name}` would share the state of `{state}`"));
            report.add(
                error.help("`moved_from` must name a task that is gone, and only one task may"),
            );
        } else if let Some(other) = sliced.iter().find(|it| it.reserves(task.state_name())) {
            let error =
                span.error(format!("a slice of task `{}` could have this name", other.name));
            report.add(error.help("choose one that does not end in `-slice-` and a number"));
        } else if let Some(other) = dirs.insert(without_dots(&task.working_dir), name) {
            let error =
                span.error(format!("tasks `{other}` and `{name}` have the same `working_dir`"));
            report.add(error.help("give each its own, or they would overwrite each other's files"));
        } else if let Some(other) = real_root_state(task).and_then(|it| roots.insert(it, name)) {
            let error = span.error(format!("tasks `{other}` and `{name}` drive the same root"));
            report.add(error.help("they would undo each other; give each its own `workspace`"));
        }
    }
}

/// As `Task::root_state`, and the same for two paths that lead to one root through a link.
pub fn real_root_state(task: &Task) -> Option<Digest> {
    let root = task.root.as_ref()?;
    Task { root: Some(root.canonicalize().unwrap_or_else(|_| root.clone())), ..task.clone() }
        .root_state()
}

fn check_dependencies(tasks: &[Spanned<Task>], report: &Report) {
    let graph = Graph::from_iter(tasks.iter().map(|it| (&it.value.name, &it.value.depends_on[..])));
    let names: Vec<&str> = graph.keys().map(|name| name.as_str()).collect();
    let silent = tasks.iter().filter_map(|it| Some((&it.value.name, it.value.why_no_outputs()?)));
    let silent = HashMap::<_, _>::from_iter(silent);
    for Spanned { value: task, span } in tasks {
        let (name, depends_on) = (&task.name, &task.depends_on);
        if let Some((source, why)) =
            task.output_sources().iter().find_map(|it| silent.get_key_value(it))
        {
            let error =
                span.error(format!("task `{name}` cannot take the outputs of `{source}`: {why}"));
            report.add(
                error.help("move what both need to a third task, and have both depend on that"),
            );
        }
        let missing = depends_on.iter().filter(|other| !graph.contains_key(other));
        for missing in missing.take_while(|_| !report.is_full()) {
            let message = format!("task `{name}` depends on `{missing}`, which does not exist");
            report.add(unknown(span, message, missing.as_str(), &names));
        }
        // The entries share one set: a task that an earlier entry reached is not part of a cycle
        // through this task, and need not be visited again.
        let mut upstream = HashSet::new();
        let back = depends_on.iter().find(|next| {
            reach(&graph, next, &mut upstream);
            upstream.contains(name)
        });
        if upstream.len() > MAX_UPSTREAM {
            let message = format!("task `{name}` depends on more than {MAX_UPSTREAM} tasks");
            return report.add(span.error(message).help("those that they depend on count too"));
        }
        if let Some(next) = back {
            let error =
                span.error(format!("task `{name}` depends on itself, in a cycle through `{next}`"));
            report.add(error.help("remove one entry of `depends_on` in the cycle"));
        }
    }
}

type Graph<'a> = BTreeMap<&'a TaskName, &'a [TaskName]>;

/// Adds `from` and all that it depends on to `seen`. Stops one past the limit.
fn reach<'a>(graph: &Graph<'a>, from: &'a TaskName, seen: &mut HashSet<&'a TaskName>) {
    let mut pending = vec![from];
    while let Some(name) = pending.pop().filter(|_| seen.len() <= MAX_UPSTREAM) {
        if seen.insert(name) {
            pending.extend(graph.get(name).copied().unwrap_or_default());
        }
    }
}
