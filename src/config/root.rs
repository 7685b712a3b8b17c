//! The top level of the configuration, and the rules that hold between tasks.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};

use tracing::Level;

use super::catalog::Catalogs;
use super::decode::{Block, Keyword, Spanned, items, unknown};
use super::provider::{self, Providers};
use super::syntax::Node;
use super::vault::{self, SecretsConfig};
use super::{Config, Host, LogConfig, LogFormat, RegistrationConfig, Report};
use super::{DriverConfig, syslog};
use super::{api, buffer, cluster, consul, driver, task};
use crate::task::{Links, Task, TaskName};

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

pub fn decode(files: &[Node], host: &Host, report: &Report) -> (Config, task::Context) {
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

    let consul = consul::decode(root.block("consul"), root.text("id"), host);
    let catalogs = Catalogs::decode(&mut root, &consul, host);
    let driver = driver::decode(&mut root, &consul, &catalogs, &working_dir, host);
    let cluster = cluster::decode(&mut root, &consul, &api, driver.config.backend());
    let context = task::Context {
        host: host.clone(),
        working_dir,
        buffer: buffer::top_level(root.block("buffer_period")),
        providers: Providers::decode(&mut root, driver.required_providers),
        services: task::ServiceBlocks::decode(&mut root),
        catalogs,
        is_cloud: matches!(driver.config, DriverConfig::Cloud(_)),
    };
    let trees = root.all("task").into_iter().flat_map(|entry| items(&entry.node));
    let tasks: Vec<_> = trees.filter_map(|tree| task::decode(tree, &context, report)).collect();
    check_distinct(&tasks, report);
    let machine_sets = task::machine_set::decode_all(&mut root, &context);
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

/// CTS Enterprise needs one.
fn ignore_license(root: &mut Block) {
    root.ignore("license_path");
    let mut license = root.block("license");
    license.text("path");
    license.block("auto_retrieval").get::<bool>("enabled");
}

fn check_distinct(tasks: &[Spanned<Task>], report: &Report) {
    let (mut names, mut dirs) = (HashMap::new(), HashMap::new());
    for Spanned { value: task, span } in tasks {
        let name = &task.name;
        if let Some(first) = names.insert(name, span) {
            let error = span.error(format!("there is already a task `{name}`, at {first}"));
            report.add(error.help("give each task its own name"));
        } else if let Some(other) = dirs.insert(without_dots(&task.working_dir), name) {
            let error =
                span.error(format!("tasks `{other}` and `{name}` have the same `working_dir`"));
            report.add(error.help("give each its own, or they would overwrite each other's files"));
        }
    }
}

fn check_dependencies(tasks: &[Spanned<Task>], report: &Report) {
    let links = Links::of_each(tasks.iter().map(|task| &task.value));
    let names: Vec<&str> = links.keys().map(TaskName::as_str).collect();
    for Spanned { value: Task { name, depends_on, .. }, span } in tasks {
        for missing in depends_on.iter().filter(|other| !links.contains_key(other)) {
            let message = format!("task `{name}` depends on `{missing}`, which does not exist");
            report.add(unknown(span, message, missing.as_str(), &names));
        }
        let leads_back =
            |other: &&TaskName| links.get(other).is_some_and(|it| it.upstream.contains(name));
        if let Some(next) = depends_on.iter().find(leads_back) {
            let error =
                span.error(format!("task `{name}` depends on itself, in a cycle through `{next}`"));
            report.add(error.help("remove one entry of `depends_on` in the cycle"));
        }
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
