//! `machine list`, and how sets and holds are put into words.

use clap::Args;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::MachineSetStatus;
use crate::cli::client::{ApiClient, ClientError};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::hold::Approvable;
use crate::cli::output::{condition_note, note, table};
use crate::machines::{HoldStatus, MachineStatus, NodeCondition};
use crate::task::TaskName;
use crate::words::count;

#[derive(Args)]
pub struct FilterArgs {
    /// Only this set
    #[arg(long, value_name = "SET")]
    set: Option<TaskName>,
    /// Only the containers on this machine
    #[arg(long, value_name = "ID")]
    host: Option<TaskName>,
    /// Only the containers of this type
    #[arg(long, value_name = "TYPE")]
    container_type: Option<String>,
}

impl Approvable for HoldStatus {
    const SUBJECT: &str = "Machine set";
    const ROUTE: &str = "/v1/machine-sets";
    const OUTCOME: &str = "approved";

    async fn current(client: &ApiClient, name: &TaskName, action: &str) -> Result<Self, Problem> {
        let set = set(client, name).await.unable_to(action)?;
        let status = MachineSetStatus::deserialize(&set).unable_to(action)?;
        status.set.hold.ok_or("The set is not held.").unable_to(action)
    }

    fn id(&self) -> &str {
        &self.id
    }

    fn reason(&self) -> &str {
        &self.reason
    }

    fn details(&self) -> String {
        let new = self.proposal.create.saturating_sub(self.proposal.replace.len());
        let create = (new > 0).then(|| format!("+ create {}", count(new, "machine")));
        let replace =
            self.proposal.replace.iter().map(|id| format!("+ create a successor to {id}"));
        let retire =
            self.proposal.retire.iter().map(|it| format!("- destroy {}: {}", it.id, it.reason));
        let lines = Vec::from_iter(create.into_iter().chain(replace).chain(retire));
        format!("Hold {}\n\n{}", self.id, lines.join("\n"))
    }
}

pub async fn list(filter: &FilterArgs, viewer: &Viewer) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, "list the machines");
    let sets = match &filter.set {
        // A name that is misspelt must not pass for a set with no machines.
        Some(name) => json!([set(&client, name).await.unable_to(action)?]),
        None => client.get("/v1/machine-sets").await.unable_to(action)?["machine_sets"].clone(),
    };
    let answer = client.get(&format!("/v1/machines{}", filter.query())).await.unable_to(action)?;
    let machines = Vec::<MachineStatus>::deserialize(&answer["machines"]).unable_to(action)?;
    let statuses = Vec::<MachineSetStatus>::deserialize(&sets).unable_to(action)?;
    let text = match statuses.is_empty() {
        false => format!("{}\n\n{}", set_table(&statuses), machine_table(&machines)),
        true => "There are no machine sets.".to_owned(),
    };
    viewer.show(&json!({"machine_sets": sets, "machines": answer["machines"]}), &text);
    Ok(())
}

async fn set(client: &ApiClient, name: &TaskName) -> Result<Value, ClientError> {
    Ok(client.get(&format!("/v1/machine-sets/{name}")).await?["machine_set"].clone())
}

impl FilterArgs {
    fn query(&self) -> String {
        let all = [
            ("set", self.set.as_ref().map(TaskName::as_str)),
            ("host", self.host.as_ref().map(TaskName::as_str)),
            ("container_type", self.container_type.as_deref()),
        ];
        let given = all.into_iter().filter_map(|(key, value)| {
            Some(format!("{key}={}", utf8_percent_encode(value?, NON_ALPHANUMERIC)))
        });
        let query = Vec::from_iter(given).join("&");
        if query.is_empty() { query } else { format!("?{query}") }
    }
}

fn set_table(sets: &[MachineSetStatus]) -> String {
    let rows = sets.iter().map(|MachineSetStatus { set, conditions }| {
        let replicas = set.replicas.map(|count| count.to_string()).unwrap_or_default();
        let notes = Vec::from_iter(conditions.iter().map(condition_note));
        [set.name.clone(), or_dash(&replicas), set.alive.to_string(), notes.join("; ")]
    });
    table(["SET", "REPLICAS", "ALIVE", "NOTE"], rows)
}

fn machine_table(machines: &[MachineStatus]) -> String {
    let now = Timestamp::now();
    let rows = machines.iter().map(|it| {
        let node = match it.node_condition {
            NodeCondition::Unknown => String::new(),
            NodeCondition::NoNode => "(no node)".to_owned(),
            NodeCondition::SeveralNodes => format!("(several) {}", it.nodes.join(", ")),
            NodeCondition::Joined => it.nodes.join(", "),
            NodeCondition::Empty => format!("(empty) {}", it.nodes.join(", ")),
        };
        let notes = [
            Some(note(&it.message)).filter(|message| !message.is_empty()),
            it.reason.map(|reason| reason.to_string()),
            it.replaces.as_ref().filter(|_| it.reason.is_none()).map(|id| format!("replaces {id}")),
        ];
        [
            it.id.clone(),
            it.set.clone(),
            it.life.to_string(),
            it.status.clone(),
            or_dash(it.instance_id.as_deref().unwrap_or_default()),
            or_dash(&note(&node)),
            or_dash(it.host.as_deref().unwrap_or_default()),
            age(now.duration_since(it.created).as_secs()),
            Vec::from_iter(notes.into_iter().flatten()).join("; "),
        ]
    });
    table(["ID", "SET", "LIFE", "STATUS", "INSTANCE", "NODE", "HOST", "AGE", "NOTE"], rows)
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.to_owned()
}

fn age(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{}s", seconds.max(0)),
        60..3600 => format!("{}m", seconds / 60),
        3600..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
