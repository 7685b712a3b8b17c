//! The `terraform_provider` blocks, and which of them a task gets.

use std::collections::BTreeMap;

use super::Report;
use super::decode::{self, Block, Spanned};
use super::syntax::{Entry, Value};
use crate::task::{Provider, Secret, Values};

pub struct Providers {
    /// In the order written.
    blocks: Vec<Provider>,
    requirements: Values,
}

impl Providers {
    pub fn decode(root: &mut Block, requirements: Values) -> Self {
        let mut blocks: Vec<Provider> = Vec::new();
        for label in root.labelled("terraform_provider") {
            let provider = provider(label, root.report);
            if blocks.iter().any(|other| other.id == provider.id) {
                let error =
                    label.key_span.error(format!("there is already a provider `{}`", provider.id));
                root.report.add(error.help("give each block of one provider its own `alias`"));
            }
            blocks.push(provider);
        }
        Self { blocks, requirements }
    }

    /// The providers of a task that lists `ids`. A bare name takes the first block of that name.
    pub fn select(&self, ids: Vec<Spanned<String>>, report: &Report) -> Vec<Provider> {
        let mut chosen: Vec<Provider> = Vec::new();
        for Spanned { value: id, span } in ids {
            let name = id.split_once('.').map_or(&*id, |(name, _)| name).to_owned();
            report.ok(decode::identifier(&name, &span));
            if chosen.iter().any(|other| other.name == name) {
                report.add(span.error(format!("a task can list only one `{name}` provider")));
            }
            let block = self.blocks.iter().find(|block| block.id == id || block.name == id);
            if block.is_none() && id != name {
                let warning =
                    span.warning(format!("no block matches, so `{name}` gets no arguments"));
                report.add(warning.help("check the `alias` of its `terraform_provider` block"));
            }
            chosen.push(Provider {
                requirement: self.requirements.get(&name).cloned(),
                arguments: block.map(|block| block.arguments.clone()).unwrap_or_default(),
                env: block.map(|block| block.env.clone()).unwrap_or_default(),
                auto_commit: block.is_some_and(|block| block.auto_commit),
                id,
                name,
            });
        }
        chosen
    }
}

fn provider(label: &Entry, report: &Report) -> Provider {
    let name = label.key.clone();
    report.ok(decode::identifier(&name, &label.key_span));
    let mut block = Block::new("`terraform_provider`", [&label.node], report);
    let id = block.text("alias").map_or_else(|| name.clone(), |alias| format!("{name}.{alias}"));
    let auto_commit = auto_commit(&mut block, &name);
    let env = task_env(block.block("task_env"));
    Provider {
        id,
        name,
        requirement: None,
        arguments: decode::arguments(&block.rest(), report),
        env,
        auto_commit,
    }
}

/// As in CTS, only a real bool counts: to read `"true"` as one would start commits unasked.
fn auto_commit(block: &mut Block, provider: &str) -> bool {
    let Some(Entry { node, .. }) = block.all("auto_commit").pop() else { return false };
    let help = match node.value {
        Value::Bool(on) if !on || provider == "panos" => return on,
        Value::Bool(_) => "only the `panos` provider has a commit",
        _ => "write `true` or `false`, without quotes",
    };
    block.report.add(node.span.warning("this `auto_commit` has no effect").help(help));
    false
}

fn task_env(mut block: Block) -> BTreeMap<String, Secret> {
    let mut env = BTreeMap::new();
    for Entry { key, key_span, node, .. } in block.rest() {
        match &node.value {
            _ if key.is_empty() || key.contains(['=', '\0']) => {
                block
                    .report
                    .add(key_span.error("this cannot be the name of an environment variable"));
            }
            Value::String(text) if !text.contains('\0') => {
                env.insert(key.clone(), Secret::new(text));
            }
            _ => block.report.add(node.span.error("expected a string with no NUL character")),
        }
    }
    env
}
