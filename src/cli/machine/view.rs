//! `machine list`, and how sets and holds are put into words.

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Filter;
use crate::cli::client::{Client, ClientError};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::hold::Hold;
use crate::cli::output::{cell, note, table};
use crate::machines::{MachineStatus, NodeCondition};
use crate::task::{Reason, TaskName};
use crate::words::count;

#[derive(Deserialize)]
pub struct SetHold {
    id: String,
    reason: String,
    create: usize,
    replace: Vec<String>,
    retire: Vec<Retirement>,
}

#[derive(Deserialize)]
struct Retirement {
    id: String,
    reason: Reason,
}

impl Hold for SetHold {
    const SUBJECT: &str = "Machine set";
    const ROUTE: &str = "/v1/machine-sets";
    const OUTCOME: &str = "approved";

    async fn current(client: &Client, name: &TaskName, action: &str) -> Result<Self, Problem> {
        let set = set(client, name).await.unable_to(action)?;
        let hold = Option::deserialize(&set["hold"]).unable_to(action)?;
        hold.ok_or("The set is not held.").unable_to(action)
    }

    fn id(&self) -> &str {
        &self.id
    }

    fn reason(&self) -> &str {
        &self.reason
    }

    fn details(&self) -> String {
        let new = self.create.saturating_sub(self.replace.len());
        let create = (new > 0).then(|| format!("+ create {}", count(new, "machine")));
        let replace = self.replace.iter().map(|id| format!("+ create a successor to {id}"));
        let retire = self.retire.iter().map(|it| format!("- destroy {}: {}", it.id, it.reason));
        let lines = Vec::from_iter(create.into_iter().chain(replace).chain(retire));
        format!("Hold {}\n\n{}", self.id, lines.join("\n"))
    }
}

pub async fn list(filter: &Filter, viewer: &Viewer) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, "list the machines");
    let sets = match &filter.set {
        // A name that is misspelt must not pass for a set with no machines.
        Some(name) => json!([set(&client, name).await.unable_to(action)?]),
        None => client.get("/v1/machine-sets").await.unable_to(action)?["machine_sets"].clone(),
    };
    let answer = client.get(&format!("/v1/machines{}", filter.query())).await.unable_to(action)?;
    let machines = Vec::<MachineStatus>::deserialize(&answer["machines"]).unable_to(action)?;
    let text = match sets.as_array().filter(|sets| !sets.is_empty()) {
        Some(sets) => format!("{}\n\n{}", set_table(sets), machine_table(&machines)),
        None => "There are no machine sets.".to_owned(),
    };
    viewer.show(&json!({"machine_sets": sets, "machines": answer["machines"]}), &text);
    Ok(())
}

async fn set(client: &Client, name: &TaskName) -> Result<Value, ClientError> {
    Ok(client.get(&format!("/v1/machine-sets/{name}")).await?["machine_set"].clone())
}

impl Filter {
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

fn set_table(sets: &[Value]) -> String {
    let rows = sets.iter().map(|set| {
        let [name, replicas, alive] = ["name", "replicas", "alive"].map(|key| cell(&set[key]));
        [name, or_dash(&replicas), alive, concerns(set).join("; ")]
    });
    table(["SET", "REPLICAS", "ALIVE", "NOTE"], rows)
}

/// What in a set's status needs a person's eye.
pub fn concerns(set: &Value) -> Vec<String> {
    let say = |word, why: &Value| why.as_str().map(|why| format!("{word}: {}", note(why)));
    let all = [
        (set["configured"] == false).then(|| "no longer in the configuration".to_owned()),
        say("held", &set["hold"]["reason"]),
        say("stale", &set["stale"]["reason"]),
        say("failed", &set["error"]),
    ];
    all.into_iter().flatten().collect()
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
