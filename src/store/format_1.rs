//! Turns the facts of format 1 into those of format 2, for both stores. It does no I/O, and the
//! same facts always give the same result.
//!
//! Format 1 kept tasks, machines and sets under one name each, and had the facts `digest`,
//! `applied` and `inputs` in place of revisions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::fact::{Fact, json};
use super::key::{KeyKind, StoreKey};
use super::object;
use crate::task::{
    ApplyResult, Completion, InputIndex, InputObjects, Marking, Outputs, Revision, RevisionContent,
    Revisions, TaskName,
};

/// For each name, the text of each of its facts.
pub type Format1Facts = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Debug, thiserror::Error)]
#[error("`{fact}` of '{name}' is unreadable")]
pub struct UnreadableFact {
    name: String,
    fact: &'static str,
}

#[derive(Deserialize)]
struct AppliedFact {
    time: Timestamp,
    module: String,
    version: Option<String>,
    instances: usize,
    has_state: bool,
    outputs: Option<Outputs>,
    marking: Option<Marking>,
}

pub fn convert(old: Format1Facts) -> Result<Vec<(StoreKey, Fact, String)>, UnreadableFact> {
    let mut converted = Vec::new();
    for (name, mut facts) in old {
        // tfsync neither wrote nor read anything under a name that is not valid.
        let Ok(name) = name.parse::<TaskName>() else { continue };
        // Whatever runs wrote under a machine's id is that machine's.
        let runs_as = if facts.contains_key("machine") { KeyKind::Machine } else { KeyKind::Task };
        for (fact, text) in revision_facts(&name, &facts)? {
            converted.push((runs_as.key(&name), fact, text));
        }
        for (kind, fact) in [
            (KeyKind::Task, Fact::Created),
            (KeyKind::Task, Fact::Switch),
            (KeyKind::Task, Fact::Baseline),
            (KeyKind::Task, Fact::Deleted),
            (runs_as, Fact::Hold),
            (KeyKind::Machine, Fact::Machine),
            (KeyKind::Set, Fact::Scale),
        ] {
            let text = facts.remove(&fact.to_string());
            converted.extend(text.map(|text| (kind.key(&name), fact, text)));
        }
    }
    Ok(converted)
}

/// The last apply becomes the one revision. It is current if its digest was still stored.
fn revision_facts(
    name: &TaskName,
    facts: &BTreeMap<String, String>,
) -> Result<Vec<(Fact, String)>, UnreadableFact> {
    let Some(applied) = read(name, facts, "applied")? else { return Ok(Vec::new()) };
    let AppliedFact { time, module, version, instances, has_state, outputs, marking } = applied;
    let desired = read(name, facts, "digest")?;
    let index = read::<InputIndex>(name, facts, "inputs")?.as_ref().and_then(object::pack);
    let inputs = InputObjects { index: index.as_ref().map(|it| it.address), entries: None };
    let module = crate::sensitive::redact_urls(&module).into_owned();
    let content =
        RevisionContent { desired, module, version, instances, inputs, ..Default::default() };
    let completion =
        Some(Completion { time, result: ApplyResult::Succeeded, has_state, state: None, marking });
    let revision = Revision { completion, ..Revision::new(content, None, time) };

    let mut converted = Vec::from_iter(desired.map(|_| (Fact::Current, json(&revision.id()))));
    converted.extend(index.map(|object| (Fact::Object(object.address), object.text)));
    converted.extend(outputs.map(|outputs| (Fact::Outputs, json(&outputs))));
    let mut revisions = Revisions::default();
    revisions.push(revision);
    converted.push((Fact::Revisions, json(&revisions)));
    Ok(converted)
}

fn read<T: DeserializeOwned>(
    name: &TaskName,
    facts: &BTreeMap<String, String>,
    fact: &'static str,
) -> Result<Option<T>, UnreadableFact> {
    let parsed = facts.get(fact).map(|text| serde_json::from_str(text)).transpose();
    parsed.map_err(|_| UnreadableFact { name: name.to_string(), fact })
}
