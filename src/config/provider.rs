//! The `terraform_provider` blocks, and which of them a task gets. Templates are checked here,
//! and stay text until a run evaluates them.

use std::collections::BTreeMap;

use super::decode::{self, Block, Spanned};
use super::spec::Location;
use super::syntax::{Entry, Span, SyntaxNode, Value};
use super::{Host, Report, Template, VaultConfig};
use crate::task::{Provider, Secret, Task, Values};

pub struct ProviderBlocks {
    /// The blocks are in the order written.
    blocks: Vec<Provider>,
    requirements: Values,
}

impl ProviderBlocks {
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

    /// The providers that a task lists. A bare name takes the first block of that name; but beside
    /// an alias it takes the block that has none, if there is one.
    pub fn select(&self, ids: &[String], at: &Location) -> Vec<Provider> {
        let report = at.report;
        let mut chosen: Vec<Provider> = Vec::new();
        for id in ids.iter().cloned() {
            let span = at.at(&id).span();
            let name = id.split_once('.').map_or(&*id, |(name, _)| name).to_owned();
            report.ok(decode::identifier(&name, &span));
            if chosen.iter().any(|other| other.id == id) {
                report.add(span.error(format!("`{id}` is listed twice")).help("remove one"));
            }
            let is_one_of_several =
                ids.iter().any(|it| *it != id && it.split('.').next() == Some(&name));
            let exact = self.blocks.iter().find(|block| block.id == id);
            let block = exact.filter(|_| is_one_of_several).or_else(|| self.block(&id));
            let env = block.map(|block| block.env.clone()).unwrap_or_default();
            let differs = |other: &&Provider| {
                other.name == name
                    && other.env.iter().any(|(key, it)| env.get(key).is_some_and(|own| own != it))
            };
            if let Some(Provider { id: other, .. }) = chosen.iter().find(differs) {
                let error =
                    format!("`{other}` and `{id}` set one variable of `task_env` differently");
                report.add(span.error(error).help("a task has one environment; use arguments"));
            }
            if block.is_none() && id != name {
                let warning =
                    span.warning(format!("no block matches, so `{name}` gets no arguments"));
                report.add(warning.help("check the `alias` of its `terraform_provider` block"));
            }
            chosen.push(Provider {
                requirement: self.requirements.get(&name).cloned(),
                arguments: block.map(|block| block.arguments.clone()).unwrap_or_default(),
                env,
                auto_commit: block.is_some_and(|block| block.auto_commit),
                id,
                name,
            });
        }
        chosen
    }

    /// A commit takes all of an administrator's changes, so it would take another task's half-made ones.
    pub fn check_commits(&self, tasks: &[Spanned<Task>], host: &Host, report: &Report) {
        let mut users = BTreeMap::new();
        for Spanned { value: task, span } in tasks {
            let committing = task.providers.iter().filter(|provider| provider.auto_commit);
            for block @ Provider { id, .. } in committing.filter_map(|it| self.block_of(it)) {
                if let Some(other) = users.insert(id, &task.name).filter(|it| **it != task.name) {
                    let error =
                        format!("`{id}` has `auto_commit`, and task `{other}` lists it too");
                    let help = "give each task a block with its own `alias` and administrator";
                    report.add(span.error(error).help(help));
                }
                let has = |key: &str| {
                    let variable = format!("PANOS_{}", key.to_ascii_uppercase());
                    block.arguments.contains_key(key)
                        || block.env.contains_key(&variable)
                        || host.var(&variable).is_some()
                };
                if block.name == "panos" && !has("username") && !has("json_config_file") {
                    let error = span.error(format!("`{id}` needs a `username` for `auto_commit`"));
                    report.add(error.help("set it in the provider's block, or PANOS_USERNAME"));
                }
            }
        }
    }

    /// The block that `select` took for this provider.
    fn block_of(&self, provider: &Provider) -> Option<&Provider> {
        let is_same = |it: &&Provider| it.id == provider.id && it.arguments == provider.arguments;
        self.blocks.iter().find(is_same).or_else(|| self.block(&provider.id))
    }

    fn block(&self, id: &str) -> Option<&Provider> {
        self.blocks.iter().find(|block| block.id == id || block.name == id)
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
    let (on, help) = match node.value {
        Value::Bool(on) if !on || provider == "panos" => return on,
        Value::Bool(on) => (on, "only the `panos` provider has a commit"),
        _ => (false, "write `true` or `false`, without quotes"),
    };
    block.report.add(node.span.warning("this `auto_commit` has no effect").help(help));
    on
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

/// Checks the templates of all the files. Gives Vault's settings if any template needs them.
pub fn check_templates(
    files: &[SyntaxNode],
    vault: Option<VaultConfig>,
    report: &Report,
) -> Option<VaultConfig> {
    let mut reads_vault = false;
    for top in files.iter().filter_map(|file| decode::entries(file).ok()).flatten() {
        let section = top.key.to_ascii_lowercase();
        each_string(&top.key, &top.node, &mut |key, text, span| {
            let is_cloud_token = section == "driver" && key.eq_ignore_ascii_case("token");
            let is_of_notify = section == "notify"
                && !["url_file", "dashboard_url"].iter().any(|it| key.eq_ignore_ascii_case(it));
            if section != "terraform_provider" && !is_cloud_token && !is_of_notify {
                return check_literal(&section, key, text, span, report);
            }
            match Template::is_in(text).then(|| Template::parse(text)) {
                Some(Err(why)) => report.add(span.error(format!("bad template: {why}"))),
                Some(Ok(template)) if template.reads_vault && vault.is_none() => report.add(
                    span.error("this template reads a secret, but Vault is not enabled")
                        .help("set `address` in a `vault` block, or VAULT_ADDR, to Vault's URL"),
                ),
                Some(Ok(template)) => reads_vault |= template.reads_vault,
                None => {}
            }
        });
    }
    vault.filter(|_| reads_vault)
}

fn check_literal(section: &str, key: &str, text: &str, span: &Span, report: &Report) {
    if Template::is_plainly_in(text) {
        let is_secret = matches!(section, "consul" | "vault" | "catalog" | "api_token")
            && matches!(&*key.to_ascii_lowercase(), "token" | "password" | "api_token");
        let message = "templates are evaluated only in `terraform_provider` blocks, and in the `url` and `headers` of `notify`";
        report.add(match is_secret {
            true => span.warning(message).help("this secret is used as it is written"),
            false => span.error(message).help("write the value itself"),
        });
    }
}

fn each_string(key: &str, node: &SyntaxNode, visit: &mut impl FnMut(&str, &str, &Span)) {
    match &node.value {
        Value::String(text) => visit(key, text, &node.span),
        Value::List(items) => items.iter().for_each(|item| each_string(key, item, visit)),
        Value::Object(entries) => entries.iter().for_each(|e| each_string(&e.key, &e.node, visit)),
        _ => {}
    }
}
