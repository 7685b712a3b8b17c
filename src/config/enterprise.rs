//! The keys of CTS Enterprise. A licence is ignored. The rest is checked, but nothing runs with it:
//! to ignore it would apply on this machine what was meant for HCP Terraform.

use super::decode::{Block, Keyword};
use super::syntax::{Entry, Value};
use super::{Host, Report, consul};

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

pub fn top_level(root: &mut Block) {
    root.ignore("license_path");
    let mut license = root.block("license");
    license.text("path");
    license.block("auto_retrieval").get::<bool>("enabled");
}

/// `labels` are the `driver "terraform-cloud"` blocks of all files.
pub fn cloud_driver(labels: &[&Entry], host: &Host, report: &Report) {
    let Some(first) = labels.first() else { return };
    let nodes = labels.iter().map(|label| &label.node);
    let mut block = Block::new("`driver \"terraform-cloud\"`", nodes, report);
    for key in ["hostname", "organization", "workspace_prefix"] {
        block.text(key);
    }
    block.all("token");
    block.block("required_providers").rest();
    consul::tls(block.block("tls"), "TFC", host);
    let mut workspaces = block.block("workspaces");
    workspaces.text("prefix");
    for key in ["tags", "tags_allowlist", "tags_denylist"] {
        workspaces.get::<Vec<String>>(key);
    }
    let help = "write `driver \"terraform\"`, with a `backend` that holds the tasks' state";
    report.cannot_run(&first.key_span, "`driver \"terraform-cloud\"`", help);
}

/// CTS accepts a task's settings for HCP Terraform with any driver, as long as they are empty.
pub fn cloud_workspace(task: &mut Block) {
    const HELP: &str =
        "remove it; to choose Terraform's version, set `version` in `driver \"terraform\"`";
    let mut written = task.deprecated("terraform_version", HELP);
    let mut block = task.block("terraform_cloud_workspace");
    let mode = block.get("execution_mode");
    let pool = block.text("agent_pool_id").or(block.text("agent_pool_name"));
    block.text("terraform_version");
    match (mode == Some(ExecutionMode::Agent), pool) {
        (true, None) => block.lacks("`agent_pool_id` or `agent_pool_name`"),
        (false, Some(_)) => block.lacks("`execution_mode = \"agent\"` to use an agent pool"),
        _ => {}
    }
    for key in ["execution_mode", "agent_pool_id", "agent_pool_name", "terraform_version"] {
        written.extend(block.all(key));
    }
    let is_set = |entry: &&Entry| !matches!(&entry.node.value, Value::String(s) if s.is_empty());
    if let Some(entry) = written.into_iter().find(is_set) {
        let what = format!("`{}`, which applies only to HCP Terraform", entry.key);
        task.report.cannot_run(&entry.key_span, &what, HELP);
    }
}
