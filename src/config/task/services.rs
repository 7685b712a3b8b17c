//! The deprecated way to choose services: a task's `services` list, whose entries may refer to
//! top-level `service` blocks. It becomes an ordinary input.

use std::collections::BTreeMap;

use super::options::Options;
use super::pattern::Literal;
use crate::config::Report;
use crate::config::catalog::Catalogs;
use crate::config::decode::{Block, FromNode, Spanned};
use crate::config::syntax::Node;
use crate::task::{Input, Role, Selector, StringMap, Subject, Variable};

/// By ID.
pub struct ServiceBlocks(BTreeMap<String, Service>);

#[derive(Clone, Default)]
struct Service {
    names: Vec<String>,
    options: Options,
    user_meta: StringMap,
}

/// A task's `services` list as written. Its faults are for [`ServiceBlocks::input`] to report.
pub fn listed(task: &Node) -> Vec<String> {
    let unheard = Report::default();
    let ids = Block::new("`task`", [task], &unheard).get("services");
    Literal::distinct(ids.unwrap_or_default())
}

impl ServiceBlocks {
    pub fn decode(root: &mut Block) -> Self {
        let advice = "move its settings to the task's `condition \"services\"` or `module_input \"services\"`";
        let mut by_id = BTreeMap::new();
        let blocks = root.deprecated("service", advice);
        for tree in root.bodies(blocks) {
            let mut block = Block::new("`service`", [tree], root.report);
            block.ignore("description");
            block.refuse("tag", r#"write `filter = "\"TAG\" in Service.Tags"` instead"#);
            let name = block.require("name").map(|Literal(name)| name);
            let id = block.text("id").or_else(|| name.clone());
            let service = Service {
                names: name.into_iter().collect(),
                options: Options::default().read(&mut block, "services"),
                user_meta: block.get("cts_user_defined_meta").unwrap_or_default(),
            };
            if let Some(id) = id
                && by_id.insert(id.clone(), service).is_some()
            {
                let error =
                    tree.span.error(format!("there is already a `service` block for `{id}`"));
                root.report.add(error.help("give each its own `id`"));
            }
        }
        Self(by_id)
    }

    /// The input that a task's `services` list stands for.
    pub fn input(
        &self,
        task: &mut Block,
        role: Role,
        catalogs: &Catalogs,
    ) -> Option<Spanned<Input>> {
        let report = task.report;
        let block = if role.triggers() { "condition" } else { "module_input" };
        let advice = format!("write `{block} \"services\" {{ names = […] }}` instead");
        let entry = task.deprecated("services", &advice).pop()?;
        let ids = report.ok(Vec::from_node(&entry.node, report)).filter(|ids| !ids.is_empty())?;
        let catalog = report.ok(catalogs.choose(None, &entry.key_span))?.pop()?;

        let (mut plain, mut services) = (Service::default(), Vec::new());
        for id in Literal::distinct(ids) {
            match self.0.get(&id) {
                Some(service) => services.push(service.clone()),
                None => plain.names.push(id),
            }
        }
        services.extend(Some(plain).filter(|plain| !plain.names.is_empty()));
        let feed = |Service { names, options, user_meta }| {
            let subject = Subject::Services { select: Selector::Names(names), filter: None };
            options.feed(&catalog, "services", subject, user_meta, report)
        };
        let feeds = services.into_iter().map(feed).collect();
        let input = Input { variable: Variable::Services, role, feeds, ignore_changes: Vec::new() };
        Some(Spanned { value: input, span: entry.key_span.clone() })
    }
}
