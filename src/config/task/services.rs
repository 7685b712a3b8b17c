//! The deprecated way to choose services: a task's `services` list, whose entries may refer to
//! top-level `service` blocks. It becomes an ordinary input.

use std::collections::BTreeMap;

use super::options::FeedOptions;
use super::pattern;
use crate::config::catalog::CatalogBlocks;
use crate::config::decode::{Block, Spanned};
use crate::config::spec::{self, Location};
use crate::task::spec::{SERVICE_KEYS, ServiceSpec, SpecBlock};
use crate::task::{Input, Role, Selector, StringMap, Subject, TaskSpec, Variable};

/// The top-level `service` blocks, by id.
pub struct ServiceBlocks(BTreeMap<String, (ServiceSpec, ServiceSelection)>);

#[derive(Clone, Default)]
struct ServiceSelection {
    names: Vec<String>,
    options: FeedOptions,
    user_meta: StringMap,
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
            let (values, positions) = spec::read_keys(&mut block, &SERVICE_KEYS);
            let (spec, at) = (ServiceSpec::from_values(&values), positions.root(root.report));
            let name = spec.name.as_ref().and_then(|name| pattern::literal(name, &at.at("name")));
            let id = spec.id.clone().or_else(|| name.clone());
            let mut selection = ServiceSelection {
                names: name.into_iter().collect(),
                options: FeedOptions::default(),
                user_meta: spec.cts_user_defined_meta.clone(),
            };
            selection.options.add(&spec.options, &at);
            if let Some(id) = id
                && by_id.insert(id.clone(), (spec, selection)).is_some()
            {
                let error =
                    tree.span.error(format!("there is already a `service` block for `{id}`"));
                root.report.add(error.help("give each its own `id`"));
            }
        }
        Self(by_id)
    }

    /// The blocks that a task's `services` list refers to.
    pub fn used_by(&self, task: &TaskSpec) -> Vec<ServiceSpec> {
        task.services.iter().filter_map(|id| Some(self.0.get(id)?.0.clone())).collect()
    }

    /// The input that a task's `services` list stands for.
    pub fn input(
        &self,
        task: &TaskSpec,
        at: &Location,
        role: Role,
        catalogs: &CatalogBlocks,
    ) -> Option<Spanned<Input>> {
        let block = if role.triggers() { "condition" } else { "module_input" };
        let advice = format!("write `{block} \"services\" {{ names = […] }}` instead");
        at.warn_deprecated("services", &advice);
        let (report, at) = (at.report, at.at("services"));
        let ids = pattern::literals(&task.services, &at).filter(|ids| !ids.is_empty())?;
        let catalog = report.ok(catalogs.choose(None, &at.key_span()))?.pop()?;

        let (mut plain, mut selections) = (ServiceSelection::default(), Vec::new());
        for id in ids {
            match self.0.get(&id) {
                Some((_, selection)) => selections.push(selection.clone()),
                None => plain.names.push(id),
            }
        }
        selections.extend(Some(plain).filter(|plain| !plain.names.is_empty()));
        let feed = |ServiceSelection { names, options, user_meta }| {
            let subject = Subject::Services { select: Selector::Names(names), filter: None };
            options.feed(&catalog, "services", subject, user_meta, report)
        };
        let feeds = selections.into_iter().map(feed).collect();
        let input = Input { variable: Variable::Services, role, feeds, ignore_changes: Vec::new() };
        Some(Spanned { value: input, span: at.key_span() })
    }
}
