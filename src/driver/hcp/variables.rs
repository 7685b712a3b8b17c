//! A root module's private values and environment, as sensitive variables of its workspace.
//!
//! A variable's description says that tfsync made it, and has a fingerprint of the value, which
//! cannot be read back. The fingerprint is keyed with the token, so it is no way to test a guess.

use reqwest::Method;
use serde_json::{Value, json};

use super::resource::HcpResource;
use super::transport::{HcpApi, RETRIES, back_off};
use super::workspace::RemoteWorkspace;
use crate::driver::{DriverError, Job};
use crate::render;
use crate::secrets::mask;
use crate::sensitive::{holds_secret, scalars};
use crate::task::Digest;

const MARK: &str = "Managed by tfsync";
const TERRAFORM: &str = "terraform";
/// The variables whose values are in the upload. A workspace variable would override them.
const CATALOG_INPUTS: [&str; 4] = ["services", "catalog_services", "consul_kv", "nodes"];

struct WorkspaceVariable<'a> {
    key: &'a str,
    category: &'static str,
    value: String,
    description: String,
    /// Whether the value is no secret, and so may be sent as a readable variable.
    is_plain: bool,
}

/// The variables of a single run, for a run that must not change the workspace's.
#[derive(Default)]
pub struct Overrides {
    pub variables: Vec<Value>,
    /// The variables that cannot be overridden, so the run uses the workspace's value.
    pub withheld: Vec<String>,
}

/// Makes tfsync's variables in the workspace those of `job`.
pub async fn write(
    api: &HcpApi<'_>,
    workspace: &RemoteWorkspace,
    job: &Job,
) -> Result<(), DriverError> {
    let (wanted, mut faults) = (wanted(api, job)?, 0);
    'afresh: loop {
        let present = list(api, workspace).await?;
        for old in &present {
            let is_wanted = wanted.iter().any(|it| it.is(old));
            let in_the_way = is_wanted || shadows_input(job, old);
            let is_ours = old.text("description").starts_with(MARK);
            if in_the_way && !is_ours && !workspace.was_driven_by_cts() {
                return Err(DriverError::Service(format!(
                    "the workspace {} has a variable {:?} that tfsync did not make, and the task \
                     sets it too; delete it there",
                    workspace.name,
                    old.text("key")
                )));
            }
            if !is_wanted && (is_ours || in_the_way) {
                let what = format!("delete the variable {}", old.text("key"));
                let path = workspace.path(&format!("/vars/{}", old.id));
                match api.write(&what, Method::DELETE, &path, None).await {
                    Err(error) if error.is_not_found() => {}
                    result => result?,
                }
            }
        }
        // Each is written every time, since somebody may have changed it unseen.
        for variable in &wanted {
            let (what, mut data) = (format!("set the variable {}", variable.key), variable.data());
            if let Some(old) = present.iter().find(|old| variable.is(old)) {
                data["id"] = json!(old.id);
                let path = workspace.path(&format!("/vars/{}", old.id));
                api.write(&what, Method::PATCH, &path, Some(json!({ "data": data }))).await?;
                continue;
            }
            match api.create(&what, &workspace.path("/vars"), data).await {
                Err(error) if error.is_unsure() && faults < RETRIES => {
                    back_off(faults).await;
                    faults += 1;
                    continue 'afresh;
                }
                result => drop(result?),
            }
        }
        return Ok(());
    }
}

/// A run's own variables can be read back, so only those that are no secret are sent that way.
pub async fn overrides(
    api: &HcpApi<'_>,
    workspace: &RemoteWorkspace,
    job: &Job,
) -> Result<Overrides, DriverError> {
    let (present, mut overrides) = (list(api, workspace).await?, Overrides::default());
    for variable in wanted(api, job)? {
        match present.iter().find(|old| variable.is(old)) {
            Some(old) if old.text("description") == variable.description => {}
            _ if variable.is_plain => {
                overrides.variables.push(json!({ "key": variable.key, "value": variable.value }));
            }
            None if variable.category == TERRAFORM => {
                return Err(DriverError::Service(format!(
                    "cannot inspect the task: the workspace {} has no variable {:?} yet. It may be \
                     secret, so only a run of the task sets it",
                    workspace.name, variable.key
                )));
            }
            _ => overrides.withheld.push(variable.key.to_owned()),
        }
    }
    let shadows = present.iter().filter(|old| shadows_input(job, old));
    overrides.withheld.extend(shadows.map(|old| old.text("key").to_owned()));
    Ok(overrides)
}

async fn list(
    api: &HcpApi<'_>,
    workspace: &RemoteWorkspace,
) -> Result<Vec<HcpResource>, DriverError> {
    let what = format!("list the variables of the workspace {}", workspace.name);
    Ok(api.list(&what, &workspace.path("/vars")).await?)
}

fn shadows_input(job: &Job, variable: &HcpResource) -> bool {
    let key = variable.text("key");
    variable.text("category") == TERRAFORM
        && CATALOG_INPUTS.contains(&key)
        && !job.root.private_values.contains_key(key)
}

fn wanted<'a>(api: &HcpApi<'_>, job: &'a Job) -> Result<Vec<WorkspaceVariable<'a>>, DriverError> {
    let variable = |key: &'a str, category, value: String, is_plain| {
        let fingerprint = Digest::of(&(api.token.expose(), key, &value));
        WorkspaceVariable {
            key,
            category,
            value,
            description: format!("{MARK} ({})", &fingerprint.to_string()[..12]),
            is_plain,
        }
    };
    let mut wanted = Vec::new();
    for (key, value) in &job.root.private_values {
        // A heredoc must end with a line break.
        let written = job.task.variables.source(key).map(|it| &it.text);
        let written = written
            .map(|text| if text.contains("<<") { format!("{text}\n") } else { text.clone() });
        let text = written.map_or_else(|| render::expression(key, value, 0), Ok);
        let text = text.map_err(|error| DriverError::Service(error.to_string()))?;
        let is_plain = *value == json!({})
            || job.task.variables.contains_key(key)
                && !job.task.sensitive_variables.contains(key)
                && !holds_secret(key, value)
                && scalars(value).iter().all(|text| mask(text) == **text);
        wanted.push(variable(key, TERRAFORM, text, is_plain));
    }
    if let Some((key, _)) = job.root.env.iter().find(|(_, value)| value.expose().contains('\n')) {
        return Err(DriverError::Service(format!(
            "`{key}` in `task_env` has a line break, which HCP Terraform refuses in an environment variable; \
             take it out with `| trimSpace`, or give the value as an argument of the provider"
        )));
    }
    let env = job.root.env.iter();
    wanted.extend(env.map(|(key, value)| variable(key, "env", value.expose().to_owned(), false)));
    Ok(wanted)
}

impl WorkspaceVariable<'_> {
    fn is(&self, other: &HcpResource) -> bool {
        (self.key, self.category) == (other.text("key"), other.text("category"))
    }

    fn data(&self) -> Value {
        json!({ "type": "vars", "attributes": {
            "key": self.key,
            "category": self.category,
            "value": self.value,
            "description": self.description,
            "hcl": self.category == TERRAFORM,
            "sensitive": true,
        }})
    }
}
