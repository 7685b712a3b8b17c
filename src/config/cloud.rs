//! The `driver "terraform-cloud"` block and each task's workspace, as CTS Enterprise reads them.

use std::path::PathBuf;

use reqwest::Url;

use super::decode::{Block, Keyword, Spanned};
use super::{ClientTls, Host, Transport, consul};
use crate::task::{AgentPool, Secret, Workspace};

#[derive(Clone, Debug, PartialEq)]
pub struct CloudConfig {
    /// With its scheme, and no `/` at the end.
    pub url: String,
    pub organization: String,
    /// It may be a template.
    pub token: Secret,
    /// A workspace's name is this and then the task's.
    pub prefix: String,
    pub tags: Vec<String>,
    pub tags_allowlist: Vec<String>,
    pub tags_denylist: Vec<String>,
    pub tls: ClientTls,
    pub transport: Transport,
    /// The working directory and the configuration, which no upload may hold.
    pub own_paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum ExecutionMode {
    Remote,
    Agent,
}

impl Keyword for ExecutionMode {
    const WHAT: &str = "execution mode";
    const WORDS: &[(&str, Self)] =
        &[("remote", Self::Remote), ("agent", Self::Agent), ("", Self::Remote)];
}

pub fn driver(block: &mut Block, working_dir: PathBuf, host: &Host) -> CloudConfig {
    // Unlike Consul's, these variables win over the file.
    let mut setting = |key, variable, default: Option<&str>| {
        let written = block.text(key).map(|text| text.trim().to_owned());
        let found = host.var(variable).or(written).or(default.map(str::to_owned));
        found.unwrap_or_else(|| {
            block.lacks(&format!("`{key}`, or {variable}"));
            String::new()
        })
    };
    let hostname = setting("hostname", "TFC_HOSTNAME", Some("app.terraform.io"));
    let organization = setting("organization", "TFC_ORGANIZATION", None);
    let token = Secret::new(setting("token", "TFC_TOKEN", None));
    let url = if hostname.contains("://") { hostname } else { format!("https://{hostname}") };
    if !Url::parse(&url)
        .is_ok_and(|url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'))
    {
        block.lacks("a `hostname` such as https://tfe.example");
    }

    let old_prefix = block.renamed::<String>("workspace_prefix", "workspaces.prefix");
    let old_prefix = old_prefix.filter(|it| !it.is_empty()).map(|it| format!("{it}-"));
    let mut workspaces = block.block("workspaces");
    let prefix = workspaces.text("prefix").or(old_prefix).unwrap_or_default();
    if !prefix.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        block.lacks("a prefix of letters, digits, `-` and `_`");
    }
    let [tags, tags_allowlist, tags_denylist] = ["tags", "tags_allowlist", "tags_denylist"]
        .map(|key| workspaces.get(key).unwrap_or_default());
    let (_, tls) = consul::tls(block.block("tls"), "TFC", host);
    let transport = consul::transport(block.block("transport"));
    let url = url.trim_end_matches('/').to_owned();
    CloudConfig {
        url,
        organization,
        token,
        prefix,
        tags,
        tags_allowlist,
        tags_denylist,
        tls,
        transport,
        own_paths: vec![working_dir],
    }
}

/// CTS accepts these settings with any driver, as long as they are empty.
pub fn workspace(task: &mut Block, is_cloud: bool) -> Workspace {
    let old = task.renamed("terraform_version", "terraform_cloud_workspace.terraform_version");
    let mut block = task.block("terraform_cloud_workspace");
    let mode = block.get("execution_mode");
    let name = block.text("agent_pool_name").map(AgentPool::Name);
    let agent_pool = block.text("agent_pool_id").map(AgentPool::Id).or(name);
    match (mode == Some(ExecutionMode::Agent), &agent_pool) {
        (true, None) => block.lacks("`agent_pool_id` or `agent_pool_name`"),
        (false, Some(_)) => block.lacks("`execution_mode = \"agent\"` to use an agent pool"),
        _ => {}
    }
    let versions = [block.get::<Spanned<String>>("terraform_version"), old];
    let version = versions.into_iter().flatten().find(|version| !version.value.is_empty());
    if let Some(version) = version.as_ref().filter(|it| semver::Version::parse(&it.value).is_err())
    {
        task.report.add(version.span.error("expected a whole version, such as \"1.14.3\""));
    }
    let workspace = Workspace { agent_pool, terraform_version: version.map(|it| it.value) };
    if !is_cloud && workspace != Workspace::default() {
        task.lacks(
            "`driver \"terraform-cloud\"`: a pool or a `terraform_version` applies only to HCP Terraform",
        );
    }
    workspace
}
