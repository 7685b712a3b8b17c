//! The services and checks that an allocation's job declares. Only they tell a service without
//! checks from one whose checks have no result yet.

use serde::Deserialize;

/// An allocation as the servers have it, cut down to its services.
#[derive(Default, Deserialize)]
#[serde(from = "SentAllocation")]
pub struct DeclaredServices(pub Vec<DeclaredService>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeclaredService {
    /// The task, or `group-NAME`, as a registration's id has it.
    #[serde(skip)]
    pub owner: String,
    /// It may have variables, as may a check's name.
    pub name: String,
    /// The task that its checks' results name, if any.
    pub task_name: String,
    pub address: String,
    pub port_label: String,
    checks: Option<Vec<DeclaredCheck>>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeclaredCheck {
    pub name: String,
    pub port_label: String,
    r#type: String,
    path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SentAllocation {
    task_group: String,
    job: SentJob,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SentJob {
    task_groups: Vec<GroupOrTask>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupOrTask {
    name: String,
    services: Option<Vec<DeclaredService>>,
    tasks: Option<Vec<Self>>,
}

impl From<SentAllocation> for DeclaredServices {
    fn from(SentAllocation { task_group, job }: SentAllocation) -> Self {
        let Some(group) = job.task_groups.into_iter().find(|group| group.name == task_group) else {
            return Self::default();
        };
        let tasks = group.tasks.into_iter().flatten().map(|task| (task.name, task.services));
        let owners = [(format!("group-{task_group}"), group.services)].into_iter().chain(tasks);
        let services = owners.flat_map(|(owner, services)| {
            let services = services.into_iter().flatten();
            services.map(move |service| DeclaredService { owner: owner.clone(), ..service })
        });
        Self(services.collect())
    }
}

impl DeclaredService {
    pub fn checks(&self) -> &[DeclaredCheck] {
        self.checks.as_deref().unwrap_or_default()
    }
}

/// Whether filling in the variables of `template` can give `text`.
pub fn can_become(template: &str, text: &str) -> bool {
    let parts = literal_parts(template);
    let [first, middle @ .., last] = &parts[..] else { return template == text };
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let after = |rest| middle.iter().try_fold(rest, |rest: &str, it| Some(rest.split_once(it)?.1));
    inner.and_then(after).is_some()
}

/// The text around the variables.
pub fn literal_parts(mut template: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = template.split_once("${")
        && let Some((_, after)) = rest.split_once('}')
    {
        parts.push(before);
        template = after;
    }
    parts.push(template);
    parts
}
