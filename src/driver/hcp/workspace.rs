//! A task's workspace: found, adopted or created. None is ever deleted, none that another tool
//! drives is used, and whether it applies by itself is left to its operators.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::resource::HcpResource;
use super::transport::{HcpApi, RETRIES, back_off, escaped};
use crate::config::CloudConfig;
use crate::driver::DriverError;
use crate::task::{AgentPool, Task};

const SOURCE: &str = "tfsync";
const OWN_TAG: &str = "source:tfsync";
const CTS_TAG: &str = "source:cts";

pub struct RemoteWorkspace {
    pub resource: HcpResource,
    pub name: String,
    /// The workspace's page in the service's web interface.
    pub url: String,
}

pub fn name(config: &CloudConfig, task: &Task) -> String {
    format!("{}{}", config.prefix, task.state_name())
}

impl RemoteWorkspace {
    /// Finds the task's workspace without changing it. Fails if tfsync may not use that workspace.
    pub async fn find(
        api: &HcpApi<'_>,
        config: &CloudConfig,
        task: &Task,
    ) -> Result<Option<Self>, DriverError> {
        let name = name(config, task);
        let path = format!("{}/workspaces/{}", organization(config), escaped(&name));
        let found = api.find(&format!("read the workspace {name}"), &path).await?;
        let Some(workspace) = found.map(|it| Self::new(config, task, it)) else { return Ok(None) };
        match workspace.objection(config) {
            Some(why) => Err(refusal(&name, &why)),
            None => Ok(Some(workspace)),
        }
    }

    pub async fn find_or_create(
        api: &HcpApi<'_>,
        config: &CloudConfig,
        task: &Task,
    ) -> Result<Self, DriverError> {
        if let Some(workspace) = Self::find(api, config, task).await? {
            return Ok(workspace);
        }
        may_create(config, task)?;
        let (name, mut attributes) = (name(config, task), settings(api, config, task).await?);
        attributes["name"] = json!(name);
        attributes["description"] = json!(task.description);
        attributes["source-name"] = json!(SOURCE);
        attributes["auto-apply"] = json!(true);
        attributes["structured-run-output-enabled"] = json!(false);
        let tags = json!({ "tags": tag_list(wanted_tags(config)) });
        let data = json!({ "type": "workspaces", "attributes": attributes, "relationships": tags });
        let what = format!("create the workspace {name} in {}", config.organization);
        let (path, mut faults) = (format!("{}/workspaces", organization(config)), 0);
        loop {
            let error = match api.create(&what, &path, data.clone()).await {
                Ok(resource) => return Ok(Self::new(config, task, resource)),
                Err(error) => error,
            };
            // The reply may have been lost, or an inspection may have got there first.
            if (error.is_unsure() || error.status == Some(StatusCode::UNPROCESSABLE_ENTITY))
                && let Some(workspace) = Self::find(api, config, task).await?
            {
                return Ok(workspace);
            }
            if !error.is_unsure() || faults == RETRIES {
                return Err(error.into());
            }
            back_off(faults).await;
            faults += 1;
        }
    }

    /// Gives the workspace the task's settings and the configured tags, where it lacks them.
    pub async fn align(
        &self,
        api: &HcpApi<'_>,
        config: &CloudConfig,
        task: &Task,
    ) -> Result<(), DriverError> {
        let missing = Vec::from_iter(wanted_tags(config).filter(|tag| !self.has_tag(tag)));
        if !missing.is_empty() {
            let (what, tags) = (format!("tag the workspace {}", self.name), tag_list(missing));
            api.write(&what, Method::POST, &self.path("/relationships/tags"), Some(tags)).await?;
        }
        let wanted = settings(api, config, task).await?;
        let differs = |(key, value): (&String, &Value)| match key.as_str() {
            "agent-pool-id" => self.resource.related("agent-pool") != value.as_str(),
            _ => self.resource.attributes[key] != *value,
        };
        if wanted.as_object().into_iter().flatten().any(differs) {
            let what = format!("change the settings of the workspace {}", self.name);
            let body = json!({ "data": { "type": "workspaces", "attributes": wanted } });
            api.write(&what, Method::PATCH, &self.path(""), Some(body)).await?;
        }
        Ok(())
    }

    pub fn path(&self, rest: &str) -> String {
        format!("workspaces/{}{rest}", self.resource.id)
    }

    pub fn applies_by_itself(&self) -> bool {
        self.resource.flag("auto-apply")
    }

    pub fn was_driven_by_cts(&self) -> bool {
        self.has_tag(CTS_TAG) && self.resource.text("source-name") != SOURCE
    }

    pub async fn has_state(&self, api: &HcpApi<'_>) -> Result<bool, DriverError> {
        let what = format!("read the state version of the workspace {}", self.name);
        Ok(self.names_state()
            || api.find(&what, &self.path("/current-state-version")).await?.is_some())
    }

    /// Whether the workspace links to a state. The link shows even to a token that may not read the
    /// state.
    pub fn names_state(&self) -> bool {
        self.resource.related("current-state-version").is_some()
    }

    /// Whether the workspace has been used for anything but inspections.
    pub async fn is_live(&self, api: &HcpApi<'_>) -> Result<bool, DriverError> {
        Ok(self.resource.text("source-name") != SOURCE
            || self.resource.related("current-run").is_some()
            || self.has_state(api).await?)
    }

    fn new(config: &CloudConfig, task: &Task, resource: HcpResource) -> Self {
        let (name, organization) = (name(config, task), escaped(&config.organization));
        let url = format!("{}/app/{organization}/workspaces/{}", config.url, escaped(&name));
        Self { resource, name, url }
    }

    fn has_tag(&self, tag: &str) -> bool {
        let tags = self.resource.attributes["tag-names"].as_array().into_iter().flatten();
        tags.filter_map(Value::as_str).any(|it| it.eq_ignore_ascii_case(tag))
    }

    fn objection(&self, config: &CloudConfig) -> Option<String> {
        let it = &self.resource;
        let is_ours =
            it.text("source-name") == SOURCE || self.has_tag(OWN_TAG) || self.has_tag(CTS_TAG);
        if !it.attributes["vcs-repo"].is_null() {
            Some("it is connected to a VCS repository".to_owned())
        } else if it.text("execution-mode") == "local" {
            Some("its execution mode is local, and must be remote or agent".to_owned())
        } else if !is_ours && it.related("current-configuration-version").is_some() {
            Some(format!(
                "it has a configuration that another tool uploaded (the tag {OWN_TAG} hands it over)"
            ))
        } else if !config.tags_denylist.is_empty() && !it.attributes["tag-names"].is_array() {
            Some("the service does not show its tags, which `tags_denylist` needs".to_owned())
        } else {
            objection_to_tags(config, |tag| self.has_tag(tag))
        }
    }
}

/// The workspaces that may have resources and whose tasks' names start with `prefix`, by those names.
pub async fn in_use(
    api: &HcpApi<'_>,
    config: &CloudConfig,
    prefix: &str,
) -> Result<Vec<String>, DriverError> {
    let start = escaped(&format!("{}{prefix}", config.prefix)).to_string();
    let path = format!("{}/workspaces?search%5Bname%5D={start}", organization(config));
    let all = api.list("list the workspaces", &path).await?;
    let used = all.iter().filter(|it| it.stated("resource-count") != Some(0));
    let names = used.filter_map(|it| it.text("name").strip_prefix(&config.prefix));
    Ok(names.filter(|name| name.starts_with(prefix)).map(str::to_owned).collect())
}

/// Checks the tags that a new workspace would get against the allow list and the deny list.
pub fn may_create(config: &CloudConfig, task: &Task) -> Result<(), DriverError> {
    let has = |tag: &str| wanted_tags(config).any(|it| it.eq_ignore_ascii_case(tag));
    objection_to_tags(config, has).map_or(Ok(()), |why| Err(refusal(&name(config, task), &why)))
}

fn objection_to_tags(config: &CloudConfig, has: impl Fn(&str) -> bool) -> Option<String> {
    if let Some(tag) = config.tags_denylist.iter().find(|tag| has(tag)) {
        return Some(format!("its tag {tag:?} is in `tags_denylist`"));
    }
    let allowed = &config.tags_allowlist;
    (!allowed.is_empty() && !allowed.iter().any(|tag| has(tag)))
        .then(|| format!("it has none of the tags in `tags_allowlist` ({})", allowed.join(", ")))
}

fn refusal(name: &str, why: &str) -> DriverError {
    DriverError::Service(format!(
        "cannot use the workspace {name}: {why}; change that, or give the task another name or \
         `workspaces.prefix`"
    ))
}

fn wanted_tags(config: &CloudConfig) -> impl Iterator<Item = &str> {
    config.tags.iter().map(String::as_str).filter(|tag| *tag != OWN_TAG).chain([OWN_TAG])
}

fn tag_list<'a>(tags: impl IntoIterator<Item = &'a str>) -> Value {
    let tag = |name| json!({ "type": "tags", "attributes": { "name": name } });
    json!({ "data": Vec::from_iter(tags.into_iter().map(tag)) })
}

fn organization(config: &CloudConfig) -> String {
    format!("organizations/{}", escaped(&config.organization))
}

/// The attributes that the task decides.
async fn settings(
    api: &HcpApi<'_>,
    config: &CloudConfig,
    task: &Task,
) -> Result<Value, DriverError> {
    let on_agents = |id: &str| json!({ "execution-mode": "agent", "agent-pool-id": id });
    let mut settings = match &task.cloud_workspace.agent_pool {
        None => json!({ "execution-mode": "remote" }),
        Some(AgentPool::Id(id)) => on_agents(id),
        Some(AgentPool::Name(name)) => on_agents(&pool_id(api, config, name).await?),
    };
    if let Some(version) = &task.cloud_workspace.terraform_version {
        settings["terraform-version"] = json!(version);
    }
    Ok(settings)
}

async fn pool_id(
    api: &HcpApi<'_>,
    config: &CloudConfig,
    name: &str,
) -> Result<String, DriverError> {
    let path = format!("{}/agent-pools?q={}", organization(config), escaped(name));
    let pools = api.list("list the agent pools", &path).await?;
    pools.into_iter().find(|pool| pool.text("name") == name).map(|pool| pool.id).ok_or_else(|| {
        DriverError::Service(format!(
            "{} has no agent pool named {name:?}; check the task's `agent_pool_name`",
            config.organization
        ))
    })
}
