//! The `driver` block: which driver; and for `"terraform"`, the binary and the backend.

use std::path::Path;

use super::catalog::CatalogBlocks;
use super::consul::Consul;
use super::decode::{self, Block, Keyword, Spanned, unknown};
use super::{Backend, Distribution, Host, InstallConfig, InstallSource, TerraformConfig};
use super::{CloudConfig, cloud};
use crate::task::{Digest, Values};
use crate::version::VersionRule;

#[derive(Clone, Debug, PartialEq)]
pub enum DriverConfig {
    Terraform(TerraformConfig),
    Cloud(CloudConfig),
}

impl DriverConfig {
    /// The backend of the root modules, if they have one.
    pub fn backend(&self) -> Option<&Backend> {
        match self {
            Self::Terraform(terraform) => Some(&terraform.backend),
            Self::Cloud(_) => None,
        }
    }

    /// Of where the tasks' state is, however this machine gets there.
    pub fn state_place(&self) -> Digest {
        match self {
            Self::Terraform(terraform) => Digest::of(&terraform.backend.anywhere()),
            Self::Cloud(cloud) => Digest::of(&(&cloud.url, &cloud.organization, &cloud.prefix)),
        }
    }
}

pub struct DriverBlock {
    pub config: DriverConfig,
    pub required_providers: Values,
}

impl Keyword for Distribution {
    const WHAT: &str = "distribution";
    const WORDS: &[(&str, Self)] = &[("terraform", Self::Terraform), ("opentofu", Self::OpenTofu)];
}

impl Keyword for InstallSource {
    const WHAT: &str = "install source";
    const WORDS: &[(&str, Self)] = &[("releases", Self::Releases), ("conda", Self::Conda)];
}

pub fn decode(
    root: &mut Block,
    consul: &Consul,
    catalogs: &CatalogBlocks,
    working_dir: &Path,
    host: &Host,
) -> DriverBlock {
    let (report, drivers) = (root.report, root.once("driver"));
    let (labels, others): (Vec<_>, Vec<_>) = root
        .labels(drivers)
        .into_iter()
        .partition(|label| label.key.eq_ignore_ascii_case("terraform"));
    let (cloud, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|label| label.key.eq_ignore_ascii_case("terraform-cloud"));
    if let (Some(_), Some(second)) = (labels.first(), cloud.first()) {
        report.add(second.key_span.error("there can be only one driver").help("remove one"));
    }
    for label in others {
        let message = format!("unknown driver `{}`", label.key);
        report.add(
            label
                .key_span
                .error(message)
                .help("write `driver \"terraform\"` or `driver \"terraform-cloud\"`"),
        );
    }
    let is_cloud = labels.is_empty() && !cloud.is_empty();
    let labels = if is_cloud { cloud } else { labels };
    let mut block = Block::new("`driver`", labels.iter().map(|label| &label.node), report);
    block.refuse("working_dir", "set it at the top level, or in a task");

    let requirements = block.block("required_providers").rest();
    let required_providers =
        requirements.iter().map(|entry| (entry.key.clone(), entry.node.to_json())).collect();
    if is_cloud {
        let config = DriverConfig::Cloud(cloud::driver(&mut block, working_dir.to_owned(), host));
        return DriverBlock { config, required_providers };
    }
    let terraform = TerraformConfig {
        install: install(&mut block, host),
        log: block.get("log").unwrap_or(false),
        persist_log: block.get("persist_log").unwrap_or(false),
        warm_providers: block.get("warm_providers").unwrap_or(false),
        working_dir: working_dir.to_owned(),
        backend: backend(&mut block, consul, catalogs),
        consul: consul.config.clone().into(),
    };
    DriverBlock { config: DriverConfig::Terraform(terraform), required_providers }
}

fn install(block: &mut Block, host: &Host) -> InstallConfig {
    let report = block.report;
    let mut written = |key| block.get(key).filter(|text: &Spanned<String>| !text.value.is_empty());
    let version = written("version").and_then(|Spanned { value, span }| {
        report.ok(value.parse::<VersionRule>().map_err(|error| span.error(error.to_string())))
    });
    let releases_url = written("releases_url").map(|Spanned { value, span }| {
        if !reqwest::Url::parse(&value).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            report.add(span.error("expected a URL that starts with https:// or http://"));
        }
        value.trim_end_matches('/').to_owned()
    });
    InstallConfig {
        distribution: block.get("distribution").unwrap_or(Distribution::Terraform),
        path: block.text("path").map(|path| host.path(path)),
        version,
        sources: block.get("install_sources").unwrap_or_else(|| vec![InstallSource::Releases]),
        releases_url,
        releases_key: block.text("releases_key").map(|path| host.path(path)),
    }
}

/// Of several files, the last names the backend, and those that name the same one merge.
fn backend(block: &mut Block, consul: &Consul, catalogs: &CatalogBlocks) -> Backend {
    let (report, blocks) = (block.report, block.once("backend"));
    let labels = block.labels(blocks);
    let default = if catalogs.has_consul() { "consul" } else { "local" };
    let kind = labels.last().map_or(default, |label| &label.key);
    let is_consul = kind == "consul";
    let mut arguments = if is_consul { consul.backend_defaults.clone() } else { Values::new() };
    for label in &labels {
        let (name, span) = (&label.key, &label.key_span);
        if !Backend::KINDS.contains(&name.as_str()) {
            let message = format!("`{name}` is not a backend that has workspaces");
            report.add(unknown(span, message, name, Backend::KINDS));
        } else if name == kind {
            let entries = Block::new("`backend`", [&label.node], report).rest();
            arguments.extend(decode::arguments(&entries, report));
        } else {
            let warning = span.warning(format!("the later `backend \"{kind}\"` replaces this one"));
            report.add(warning.help("remove one of them"));
        }
    }
    Backend { kind: kind.to_owned(), arguments }
}
