//! Resolves a task's `condition` and `module_input` blocks into queries to its catalogs.

use super::options::FeedOptions;
use super::{TaskContext, pattern};
use crate::config::Report;
use crate::config::decode::{Spanned, unknown};
use crate::config::spec::Location;
use crate::task::spec::{ConditionSpec, InputSpec};
use crate::task::{Input, InstanceView, Role, Selector, StringMap, Subject, TaskSpec, Variable};

/// The attributes of an instance that can change while its key stays the same.
const IGNORABLE: &[&str] = &[
    "address",
    "kind",
    "node_address",
    "node_id",
    "port",
    "status",
    "tags",
    "meta",
    "node_meta",
    "node_tagged_addresses",
    "weight",
    "checks",
    "annotations",
];
const IGNORABLE_BY_KEY: &[&str] =
    &["meta", "node_meta", "node_tagged_addresses", "checks", "annotations"];

pub fn resolve(spec: &TaskSpec, at: &Location, context: &TaskContext) -> Vec<Input> {
    let (condition, module_input) = (&spec.condition, &spec.module_input);
    let mut inputs = Vec::new();
    for (kind, block) in [
        ("services", &condition.services),
        ("catalog-services", &condition.catalog_services),
        ("consul-kv", &condition.consul_kv),
        ("nodes", &condition.nodes),
    ] {
        let Some(block) = block else { continue };
        let role = if block.use_as_module_input { Role::Condition } else { Role::TriggerOnly };
        inputs.extend(input(kind, block, &at.at("condition").at(kind), role, context));
    }

    // A task with no condition is triggered by its services.
    let has_condition = *condition != ConditionSpec::default();
    let services_role = if has_condition { Role::ModuleInput } else { Role::Condition };
    inputs.extend(context.services.input(spec, at, services_role, &context.catalogs));
    let at = at.at("module_input");
    let mut blocks = [
        ("services", &module_input.services, services_role),
        ("consul-kv", &module_input.consul_kv, Role::ModuleInput),
        ("nodes", &module_input.nodes, Role::ModuleInput),
    ];
    // The record of the last apply lists a task's inputs in the order written.
    blocks.sort_by_key(|(kind, ..)| at.at(kind).key_span().start());
    for (kind, block, role) in blocks {
        inputs.extend(block.as_ref().and_then(|it| input(kind, it, &at.at(kind), role, context)));
    }
    if module_input.outputs.is_some() && spec.depends_on.is_empty() {
        let error = at.at("outputs").key_span().error("there is no task to take outputs from");
        at.report.add(error.help("list such tasks in `depends_on`"));
    }
    one_for_each_variable(inputs, at.report)
}

fn input(
    kind: &str,
    block: &InputSpec,
    at: &Location,
    role: Role,
    context: &TaskContext,
) -> Option<Spanned<Input>> {
    let (report, span) = (at.report, at.key_span());
    let written =
        block.catalog.clone().map(|value| Spanned { value, span: at.at("catalog").span() });
    let catalogs = report.ok(context.catalogs.choose(written, &span)).unwrap_or_default();
    let options = FeedOptions::for_each(block, at, &catalogs);
    check_ignored(&block.ignore_changes, role, &at.at("ignore_changes"));
    let node_meta = StringMap::new();
    let (variable, subject) = match kind {
        "services" => (Variable::Services, services(block, at)?),
        "catalog-services" => {
            if !at.at("regexp").is_written() {
                at.lacks("`regexp`");
            }
            let regexp = pattern::regexp(block.regexp.as_ref()?, &at.at("regexp"))?;
            (Variable::CatalogServices, Subject::CatalogServices { regexp, node_meta })
        }
        "nodes" => (Variable::Nodes, Subject::Nodes { node_meta, filter: None }),
        _ => {
            if catalogs.len() > 1 {
                at.lacks("one `catalog`, since the keys of several could collide");
            }
            (Variable::ConsulKv, kv(block, &at.at("path"))?)
        }
    };
    let feeds = catalogs.iter().zip(options).map(|(catalog, options)| {
        report.ok(catalog.must_serve(kind, &span));
        if kind == "services" && block.statuses.is_empty() {
            options.check_health_filter(report);
        }
        let user_meta = block.cts_user_defined_meta.clone();
        let mut feed = options.feed(catalog, kind, subject.clone(), user_meta, report);
        feed.query.view = InstanceView {
            statuses: block.statuses.iter().copied().collect(),
            attributes: block.attributes.iter().copied().collect(),
            for_each: None,
        };
        feed
    });
    let ignore_changes = block.ignore_changes.clone();
    let input = Input { variable, role, feeds: feeds.collect(), ignore_changes };
    Some(Spanned { value: input, span })
}

fn services(block: &InputSpec, at: &Location) -> Option<Subject> {
    let (names_at, regexp_at) = (at.at("names"), at.at("regexp"));
    let names = pattern::literals(&block.names, &names_at);
    match (block.names.is_empty(), regexp_at.is_written()) {
        (true, false) if !names_at.is_faulty() => at.lacks("`names` or `regexp`"),
        (false, true) => at.lacks("only one of `names` and `regexp`"),
        _ => {}
    }
    let select = match &block.regexp {
        Some(regexp) => Selector::Regexp(pattern::regexp(regexp, &regexp_at)?),
        None => Selector::Names(names?),
    };
    Some(Subject::Services { select, filter: None })
}

fn check_ignored(paths: &[String], role: Role, at: &Location) {
    if !paths.is_empty() && !role.triggers() {
        let error = at.key_span().error("`ignore_changes` has no effect in this `module_input`");
        at.report.add(error.help("remove it; only the task's condition triggers a run"));
    }
    for path in paths {
        let (attribute, known) = match path.split_once('.') {
            Some((map, _)) => (map, IGNORABLE_BY_KEY),
            None => (path.as_str(), IGNORABLE),
        };
        if !known.contains(&attribute) {
            let message = format!("`{path}` cannot be ignored");
            at.report.add(unknown(&at.at(path).span(), message, attribute, known));
        }
    }
}

fn kv(block: &InputSpec, path_at: &Location) -> Option<Subject> {
    let path = pattern::literal(block.path.as_ref()?, path_at)?;
    let path = match path.strip_prefix('/').unwrap_or(&path) {
        "" => Err(path_at.span().error("expected a key or a prefix after the `/`")),
        path => Ok(path.to_owned()),
    };
    Some(Subject::Kv { path: path_at.report.ok(path)?, recurse: block.recurse })
}

fn one_for_each_variable(inputs: Vec<Spanned<Input>>, report: &Report) -> Vec<Input> {
    let mut kept: Vec<Spanned<Input>> = Vec::new();
    for input in inputs {
        let variable = input.value.variable;
        match kept.iter().find(|first| first.value.variable == variable) {
            Some(first) => {
                let message =
                    format!("`{}` already has a source, at {}", variable.name(), first.span);
                let help = "keep one condition or `module_input` of each type in a task";
                report.add(input.span.error(message).help(help));
            }
            None => kept.push(input),
        }
    }
    kept.into_iter().map(|input| input.value).collect()
}
