//! The `machine_set` blocks. A set's machines are run as tasks, so it has some of a task's keys.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use super::{TaskContext, VariableFiles, from_recipe};
use crate::config::decode::{Block, PositiveDuration, Spanned, unknown};
use crate::config::syntax::{Entry, Span};
use crate::config::{Report, spec};
use crate::sensitive;
use crate::task::{
    AppliedDefinition, Design, Links, Lookup, MachineSet, Purpose, Query, StringMap, Subject, Task,
    TaskName,
};

/// The machines' directory in the working directory. It cannot be a task's, as no task's name has a dot.
const DIRECTORY: &str = "machines.d";
/// A machine's id is its set's name and a suffix, and must be short enough for a host name.
const MAX_NAME_BYTES: usize = 54;
/// The longest chain of sets in which each is hosted by the next.
const MAX_LEVELS: usize = 16;
const JOIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// What Consul's and Nomad's own agents register.
const AGENTS: [&str; 3] = ["consul", "nomad", "nomad-client"];

pub fn decode_all(
    root: &mut Block,
    context: &TaskContext,
    files: &VariableFiles,
) -> Vec<MachineSet> {
    let labels = root.labelled("machine_set");
    let sets = labels.into_iter().filter_map(|label| decode(label, context, files, root.report));
    let sets = Vec::from_iter(sets);
    check_between(&sets, root.report);
    sets.into_iter().map(|set| set.value).collect()
}

fn decode(
    label: &Entry,
    context: &TaskContext,
    files: &VariableFiles,
    report: &Report,
) -> Option<Spanned<MachineSet>> {
    let span = &label.key_span;
    let mut block = Block::new("`machine_set`", [&label.node], report);
    let name = label.key.parse().ok().filter(|_| label.key.len() <= MAX_NAME_BYTES);
    let Some(name) = name else {
        report.add(span.error("this cannot be the name of a machine set").help(format!(
            "start with a letter or `_`, go on with letters, digits, `_` and `-`, \
             and use at most {MAX_NAME_BYTES} bytes"
        )));
        block.rest();
        return None;
    };
    let recipe = AppliedDefinition::RECIPE.iter().flat_map(|key| block.all(key));
    let recipe = Entry::to_json(recipe).into();
    let recipe = sensitive::redact("", &recipe);
    let template = template(&mut block, &name, context, files);

    context.check_workspace(&name.with_suffix("0a1b2c3d"), span, report);

    let host_set = block.get::<Spanned<String>>("host_set");
    let container_type = block.text("container_type");
    if container_type.is_some() && host_set.is_none() {
        block.lacks("a `host_set` for its `container_type`");
    }
    let host_set = host_set.and_then(|Spanned { value, span }| {
        report.ok(value.parse().map_err(|_| span.error("expected the name of a machine set")))
    });
    let design = Design {
        recipe,
        series: block.get("series").unwrap_or_default(),
        constraints: Entry::to_json(block.block("constraints").rest()),
        host_set,
        container_type,
    };

    let replicas =
        block.require("replicas").and_then(|it| at_most(it, MachineSet::MAX_REPLICAS, report));
    let most = replicas.filter(|replicas| *replicas > 0).unwrap_or(MachineSet::MAX_REPLICAS);
    let min_replicas = block.get("min_replicas").and_then(|it| at_most(it, most, report));
    let empty_ttl = positive_duration(&mut block, "empty_ttl");
    let lookup = lookup(&mut block, span, context);
    if empty_ttl.is_some() && block.get::<Vec<String>>("catalog").is_some_and(|it| it.is_empty()) {
        block.lacks("a `catalog` for its `empty_ttl`");
    }
    let set = MachineSet {
        design: Arc::new(design),
        min_replicas: min_replicas.unwrap_or(0),
        max_unavailable: block.get("max_unavailable").map_or(1, NonZeroUsize::get),
        ttl: positive_duration(&mut block, "ttl"),
        empty_ttl,
        join_timeout: positive_duration(&mut block, "join_timeout").unwrap_or(JOIN_TIMEOUT),
        lookup,
        guard: spec::read(block.block("guard")),
        api_addresses: block.get("api_addresses").unwrap_or_default(),
        ca_cert: block.text("ca_cert").map(|path| context.host.path(path)),
        name,
        replicas: replicas?,
        template,
    };
    Some(Spanned { value: set, span: span.clone() })
}

/// The task that each machine's is made from, read from a set's block or from its recipe.
pub fn template(
    block: &mut Block,
    name: &TaskName,
    context: &TaskContext,
    files: &VariableFiles,
) -> Task {
    block.refuse("variables", "write `arguments`, or for secrets `variable_files`");
    let task = from_recipe(block, name, context, files);
    for own in [MachineSet::MACHINE, MachineSet::PASSWORD] {
        if task.variables.contains_key(own) || task.arguments.contains_key(own) {
            block.lacks(&format!("another name than `{own}` for a variable: tfsync sets that"));
        }
    }
    Task {
        purpose: Purpose::Machine,
        working_dir: context.working_dir.join(DIRECTORY),
        buffer: None,
        links: Links { exports_outputs: true, ..Links::default() },
        ..task
    }
}

fn positive_duration(block: &mut Block, key: &'static str) -> Option<Duration> {
    block.get(key).map(|PositiveDuration(duration)| duration)
}

fn at_most(Spanned { value, span }: Spanned<usize>, most: usize, report: &Report) -> Option<usize> {
    let refusal = || span.error(format!("expected at most {most}"));
    report.ok((value <= most).then_some(value).ok_or_else(refusal))
}

fn lookup(block: &mut Block, user: &Span, context: &TaskContext) -> Option<Lookup> {
    let report = block.report;
    let datacenter = block.get::<Spanned<String>>("datacenter");
    let mut aside: Vec<String> = block.get("ignore_services").unwrap_or_default();
    aside.extend(AGENTS.map(str::to_owned));
    let written = match block.get::<Spanned<Vec<String>>>("catalog") {
        Some(none) if none.value.is_empty() => return None,
        Some(several) if several.value.len() > 1 => {
            report.add(several.span.error("expected one catalog, or `[]` for none"));
            return None;
        }
        written => written,
    };
    let catalog = report.ok(context.catalogs.choose(written, user))?.pop()?;
    let help = "set `catalog` to one that has, or to `[]` if the machines appear in none";
    report.ok(catalog.must_serve("nodes", user).map_err(|error| error.help(help)));
    if let Some(Spanned { span, .. }) = &datacenter {
        report.ok(catalog.must_honour("nodes", "datacenter", span));
    }
    let datacenter = datacenter.map(|it| it.value);
    let query =
        |subject| Query { datacenter: datacenter.clone(), ..Query::new(catalog.name, subject) };
    Some(Lookup {
        nodes: query(Subject::Nodes { node_meta: StringMap::new(), filter: None }),
        occupied: query(Subject::Occupied { aside }),
    })
}

fn check_between(sets: &[Spanned<MachineSet>], report: &Report) {
    let mut hosts = HashMap::new();
    for Spanned { value: set, span } in sets {
        if hosts.insert(&set.name, set.design.host_set.as_ref()).is_some() {
            let error = span.error(format!("there is already a machine set `{}`", set.name));
            report.add(error.help("give each its own name"));
        }
    }
    let names = Vec::from_iter(sets.iter().map(|set| set.value.name.as_str()));
    for Spanned { value: MachineSet { name, design, .. }, span } in sets {
        let Some(host) = design.host_set.as_ref().filter(|_| !report.is_full()) else { continue };
        let below = std::iter::successors(Some(host), |host| *hosts.get(host)?);
        let below = Vec::from_iter(below.take(MAX_LEVELS));
        if !hosts.contains_key(host) {
            let message = format!("the `host_set` of `{name}` is `{host}`, which does not exist");
            report.add(unknown(span, message, host.as_str(), &names));
        } else if below.contains(&name) {
            let error = span.error(format!("`{name}` would be its own host, through `{host}`"));
            report.add(error.help("remove one `host_set` in the cycle"));
        } else if HashSet::<_>::from_iter(below).len() == MAX_LEVELS {
            let message = format!("machine sets can host each other at most {MAX_LEVELS} deep");
            report.add(span.error(message));
        }
    }
}
