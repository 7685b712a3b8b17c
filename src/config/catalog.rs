//! The `catalog` blocks, and which catalog a condition or input reads.

use std::collections::BTreeMap;

use super::consul::Consul;
use super::decode::{Block, Spanned, unknown};
use super::syntax::{Diagnostic, Span};
use super::{CatalogConfig, Host};

const CONSUL: &str = "consul";

pub struct Catalogs {
    pub by_name: BTreeMap<String, CatalogConfig>,
}

impl Catalogs {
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
            let catalog = match kind {
                "file" => file(&mut block, host),
                _ => {
                    block.rest();
                    let error = unknown(span, format!("unknown catalog `{kind}`"), kind, &["file"]);
                    root.report.add(match kind {
                        CONSUL => error.help("write a top-level `consul` block instead"),
                        _ => error,
                    });
                    continue;
                }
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

    /// The name of the catalog for the block at `user`, which wrote `catalog = written`.
    pub fn choose(
        &self,
        written: Option<Spanned<Vec<String>>>,
        user: &Span,
    ) -> Result<String, Diagnostic> {
        let names: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
        let Some(Spanned { value, span }) = written else {
            return match names[..] {
                _ if self.has_consul() => Ok(CONSUL.to_owned()),
                [only] => Ok(only.to_owned()),
                _ => Err(user
                    .error("it is not clear which catalog this reads")
                    .help(format!("set `catalog` to one of: {}", names.join(", ")))),
            };
        };
        match &value[..] {
            [name] if self.by_name.contains_key(name) => Ok(name.clone()),
            [name] => Err(unknown(&span, format!("there is no catalog `{name}`"), name, &names)),
            _ => Err(span.error("expected the name of one catalog")),
        }
    }

    /// Whether the catalog evaluates Consul's filter expressions.
    pub fn can_filter(&self, name: &str) -> bool {
        matches!(self.by_name.get(name), Some(CatalogConfig::Consul(_)))
    }
}

fn file(block: &mut Block, host: &Host) -> CatalogConfig {
    let path: Option<String> = block.require("path");
    if path.as_deref() == Some("") {
        block.lacks("a `path` that is not empty");
    }
    CatalogConfig::File { path: host.path(path.unwrap_or_default()) }
}
