//! The `driver "terraform-cloud"` block and each task's workspace, as CTS Enterprise reads them.

use std::path::PathBuf;

use reqwest::Url;

use super::decode::Block;
use super::spec::Location;
use super::{ClientTls, Host, Transport, consul};
use crate::task::spec::ExecutionMode;
use crate::task::{AgentPool, Secret, TaskSpec, Workspace};

#[derive(Clone, Debug, PartialEq)]
pub struct CloudConfig {
    /// The service's URL, with its scheme and no `/` at the end.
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
pub fn workspace(spec: &TaskSpec, task: &Location, is_cloud: bool) -> Workspace {
    let advice = "write `terraform_cloud_workspace.terraform_version` instead";
    task.warn_deprecated("terraform_version", advice);
    let (block, at) = (&spec.terraform_cloud_workspace, task.at("terraform_cloud_workspace"));
    let name = block.agent_pool_name.clone().map(AgentPool::Name);
    let agent_pool = block.agent_pool_id.clone().map(AgentPool::Id).or(name);
    match (block.execution_mode, &agent_pool) {
        (ExecutionMode::Agent, None) => at.lacks("`agent_pool_id` or `agent_pool_name`"),
        (ExecutionMode::Remote, Some(_)) => {
            at.lacks("`execution_mode = \"agent\"` to use an agent pool");
        }
        _ => {}
    }
    let terraform_version = block.terraform_version.clone().or(spec.terraform_version.clone());
    let workspace = Workspace { agent_pool, terraform_version };
    if !is_cloud && workspace != Workspace::default() {
        task.lacks(
            "`driver \"terraform-cloud\"`: a pool or a `terraform_version` applies only to HCP Terraform",
        );
    }
    workspace
}
