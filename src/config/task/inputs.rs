//! A task's `condition` and `module_input` blocks, and the rules for combining them.

use super::Context;
use super::options::Options;
use super::pattern::Literal;
use crate::config::Report;
use crate::config::decode::{Block, Parsed, Spanned, unknown};
use crate::config::syntax::Entry;
use crate::task::{Input, Role, Schedule, Selector, StringMap, Subject, TaskName, Variable};

const CONDITIONS: &[&str] = &["services", "catalog-services", "consul-kv", "nodes", "schedule"];
const MODULE_INPUTS: &[&str] = &["services", "consul-kv", "nodes", "outputs"];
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
];
const IGNORABLE_BY_KEY: &[&str] = &["meta", "node_meta", "node_tagged_addresses"];

pub struct Decoded {
    pub schedule: Option<Schedule>,
    pub inputs: Vec<Input>,
    pub takes_outputs: bool,
}

pub fn decode(task: &mut Block, depends_on: &[TaskName], context: &Context) -> Decoded {
    let report = task.report;
    let (mut schedule, mut inputs, mut takes_outputs) = (None, Vec::new(), false);

    let conditions = task.labelled("condition");
    for extra in conditions.iter().skip(1) {
        let error = extra.key_span.error("a task can have only one condition");
        report.add(error.help("make this a `module_input`, or a task of its own"));
    }
    if let Some(&label) = conditions.first()
        && let Some(mut block) = open("condition", label, CONDITIONS, report)
    {
        if label.key == "schedule" {
            schedule = block.require("cron").map(|Parsed(schedule)| schedule);
        } else {
            let old = block.renamed("source_includes_var", "use_as_module_input");
            let feeds_module = block.get("use_as_module_input").or(old).unwrap_or(true);
            let role = if feeds_module { Role::Condition } else { Role::TriggerOnly };
            inputs.extend(input(block, label, role, context));
        }
    }

    // With no condition, the services are what a task watches.
    let role = |of_services| match conditions[..] {
        [] if of_services => Role::Condition,
        _ => Role::ModuleInput,
    };
    inputs.extend(context.services.input(task, role(true), &context.catalogs));
    let mut blocks = task.all("module_input");
    blocks.extend(task.deprecated("source_input", "write `module_input` instead"));
    for label in task.labels(blocks) {
        let Some(block) = open("module_input", label, MODULE_INPUTS, report) else { continue };
        if label.key != "outputs" {
            inputs.extend(input(block, label, role(label.key == "services"), context));
        } else if depends_on.is_empty() {
            let error = label.key_span.error("there is no task to take outputs from");
            report.add(error.help("list such tasks in `depends_on`"));
        } else {
            takes_outputs = true;
        }
    }
    Decoded { schedule, inputs: one_for_each_variable(inputs, report), takes_outputs }
}

fn open<'a>(key: &str, label: &'a Entry, kinds: &[&str], report: &'a Report) -> Option<Block<'a>> {
    let kind = label.key.as_str();
    if !kinds.contains(&kind) {
        report.add(unknown(&label.key_span, format!("unknown {key} `{kind}`"), kind, kinds));
        return None;
    }
    Some(Block::new(&format!("`{key} \"{kind}\"`"), [&label.node], report))
}

fn input(mut block: Block, label: &Entry, role: Role, context: &Context) -> Option<Spanned<Input>> {
    let (report, kind, span) = (block.report, label.key.as_str(), &label.key_span);
    let catalogs = report.ok(context.catalogs.choose(block.get("catalog"), span));
    let catalogs = catalogs.unwrap_or_default();
    let options = Options::for_each(&mut block, kind, &catalogs);
    let (mut user_meta, mut ignore_changes) = (StringMap::new(), Vec::new());
    let node_meta = StringMap::new();
    let (variable, subject) = match kind {
        "services" => {
            user_meta = block.get("cts_user_defined_meta").unwrap_or_default();
            if role.triggers() {
                ignore_changes = ignored(&mut block);
            }
            (Variable::Services, services(&mut block)?)
        }
        "catalog-services" => {
            let regexp = block.require("regexp")?;
            (Variable::CatalogServices, Subject::CatalogServices { regexp, node_meta })
        }
        "nodes" => (Variable::Nodes, Subject::Nodes { node_meta, filter: None }),
        _ => {
            if catalogs.len() > 1 {
                block.lacks("one `catalog`, since the keys of several could collide");
            }
            (Variable::ConsulKv, kv(&mut block)?)
        }
    };
    let feeds = catalogs.iter().zip(options).map(|(catalog, options)| {
        report.ok(catalog.must_serve(kind, span));
        options.feed(catalog, kind, subject.clone(), user_meta.clone(), report)
    });
    let input = Input { variable, role, feeds: feeds.collect(), ignore_changes };
    Some(Spanned { value: input, span: span.clone() })
}

fn services(block: &mut Block) -> Option<Subject> {
    let names: Option<Vec<Literal>> = block.get("names");
    let has_names = names.as_ref().map_or(block.has("names"), |names| !names.is_empty());
    let regexp = block.get("regexp");
    match (has_names, block.has("regexp")) {
        (false, false) => block.lacks("`names` or `regexp`"),
        (true, true) => block.lacks("only one of `names` and `regexp`"),
        _ => {}
    }
    let select = match regexp {
        Some(regexp) => Selector::Regexp(regexp),
        None => Selector::Names(Literal::distinct(names?)),
    };
    Some(Subject::Services { select, filter: None })
}

fn ignored(block: &mut Block) -> Vec<String> {
    let paths: Vec<Spanned<String>> = block.get("ignore_changes").unwrap_or_default();
    for Spanned { value: path, span } in &paths {
        let (attribute, known) = match path.split_once('.') {
            Some((map, _)) => (map, IGNORABLE_BY_KEY),
            None => (path.as_str(), IGNORABLE),
        };
        if !known.contains(&attribute) {
            block.report.add(unknown(
                span,
                format!("`{path}` cannot be ignored"),
                attribute,
                known,
            ));
        }
    }
    paths.into_iter().map(|path| path.value).collect()
}

fn kv(block: &mut Block) -> Option<Subject> {
    let recurse = block.get("recurse").unwrap_or(false);
    let Spanned { value: Literal(path), span } = block.require("path")?;
    let path = match path.strip_prefix('/').unwrap_or(&path) {
        "" => Err(span.error("expected a key or a prefix after the `/`")),
        path => Ok(path.to_owned()),
    };
    Some(Subject::Kv { path: block.report.ok(path)?, recurse })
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
