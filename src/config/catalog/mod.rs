//! The `catalog` blocks, and which catalog a condition or input reads.

mod kinds;

use std::collections::{BTreeMap, BTreeSet};

use super::consul::Consul;
use super::decode::{Block, Spanned, unknown};
use super::syntax::{Diagnostic, Span};
use super::{CatalogConfig, Host};

const CONSUL: &str = "consul";

pub struct CatalogBlocks {
    pub by_name: BTreeMap<String, CatalogConfig>,
}

impl CatalogBlocks {
    pub fn decode(root: &mut Block, consul: &Consul, host: &Host) -> Self {
        let labels = root.labelled("catalog");
        let mut by_name = BTreeMap::new();
        if consul.is_written || labels.is_empty() {
            by_name.insert(CONSUL.to_owned(), CatalogConfig::Consul(consul.config.clone().into()));
        }
        for label in labels {
            let (kind, span) = (label.key.as_str(), &label.key_span);
            let mut block =
                Block::new(&format!("`catalog \"{kind}\"`"), [&label.node], root.report);
            let name = block.text("name").unwrap_or_else(|| kind.to_owned());
            let Some(catalog) = kinds::decode(kind, &mut block, host) else {
                block.rest();
                let error = unknown(span, format!("unknown catalog `{kind}`"), kind, kinds::KINDS);
                root.report.add(match kind {
                    CONSUL => error.help("write a top-level `consul` block instead"),
                    _ => error,
                });
                continue;
            };
            if by_name.insert(name.clone(), catalog).is_some() {
                let error = span.error(format!("there is already a catalog `{name}`"));
                root.report.add(error.help("give this one another `name`"));
            }
        }
        Self { by_name }
    }

    pub fn has_consul(&self) -> bool {
        matches!(self.by_name.get(CONSUL), Some(CatalogConfig::Consul(_)))
    }

    /// The catalogs of the block at `user`, which wrote `catalog = written`.
    pub fn choose(
        &self,
        written: Option<Spanned<Vec<String>>>,
        user: &Span,
    ) -> Result<Vec<ChosenCatalog<'_>>, Diagnostic> {
        let known: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
        let Spanned { value: names, span } = match (written, &known[..]) {
            (Some(written), _) => written,
            (None, _) if self.has_consul() => {
                Spanned { value: vec![CONSUL.into()], span: user.clone() }
            }
            (None, [only]) => Spanned { value: vec![(*only).into()], span: user.clone() },
            (None, _) => {
                return Err(user
                    .error("it is not clear which catalog this reads")
                    .help(format!("set `catalog` to one of: {}", known.join(", "))));
            }
        };
        if names.is_empty() || BTreeSet::from_iter(&names).len() < names.len() {
            return Err(span.error("expected the name of a catalog, or several different names"));
        }
        let choose = |name: &String| {
            let missing = || unknown(&span, format!("there is no catalog `{name}`"), name, &known);
            let (name, config) = self.by_name.get_key_value(name).ok_or_else(missing)?;
            let signs = kinds::signs_keys(config, names.len() > 1);
            // Consul's keys end in a dot and a datacenter, which has no `@`.
            if signs && name.contains(['@', '.']) {
                let error = span.error(format!("the catalog `{name}` puts its name in keys"));
                return Err(error.help("give it a `name` without `.` or `@`"));
            }
            let key_suffix = if signs { format!("@{name}") } else { String::new() };
            Ok(ChosenCatalog { name, key_suffix, config })
        };
        names.iter().map(choose).collect()
    }
}

/// A catalog that a condition or input reads.
pub struct ChosenCatalog<'a> {
    pub name: &'a str,
    pub key_suffix: String,
    config: &'a CatalogConfig,
}

impl ChosenCatalog<'_> {
    /// `kind` is the label of the condition or input, which is at `span`.
    pub fn must_serve(&self, kind: &str, span: &Span) -> Result<(), Diagnostic> {
        let error = || span.error(format!("the catalog `{}` has no `{kind}`", self.name));
        let help = "set `catalog` to one that has";
        kinds::honours(self.config, kind).map(drop).ok_or_else(|| error().help(help))
    }

    pub fn must_honour(&self, kind: &str, key: &str, span: &Span) -> Result<(), Diagnostic> {
        match kinds::honours(self.config, kind) {
            Some(keys) if !keys.contains(&key) => {
                let name = self.name;
                let error = span.error(format!("the catalog `{name}` cannot honour `{key}` here"));
                Err(error.help(
                    "remove it; or for one of several catalogs, put it in `from \"CATALOG\" { … }`",
                ))
            }
            _ => Ok(()),
        }
    }
}
