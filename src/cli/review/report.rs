//! What an inspection found, as text, as JSON and as an exit code.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::cli::exit::Code;
use crate::engine::Review;
use crate::task::{Changes, TaskName};

pub struct Entry<'a> {
    pub name: &'a TaskName,
    pub finding: Finding,
}

pub enum Finding {
    Planned(Review),
    Failed(String),
    Disabled,
}

/// In the order in which a reviewer should look at them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Failed,
    Held,
    Changed,
    Unchanged,
    Disabled,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Held => "would be held",
            Self::Changed => "would change",
            Self::Unchanged => "unchanged",
            Self::Disabled => "disabled",
        }
    }
}

impl Entry<'_> {
    pub fn status(&self) -> Status {
        match &self.finding {
            Finding::Failed(_) => Status::Failed,
            Finding::Planned(review) if review.hold.is_some() => Status::Held,
            Finding::Planned(review) if review.plan.changes_present => Status::Changed,
            Finding::Planned(_) => Status::Unchanged,
            Finding::Disabled => Status::Disabled,
        }
    }

    pub fn review(&self) -> Option<&Review> {
        match &self.finding {
            Finding::Planned(review) => Some(review),
            _ => None,
        }
    }

    /// If there are any.
    pub fn changes(&self) -> Option<Changes> {
        self.review().filter(|it| it.plan.changes_present).map(|it| it.plan.changes)
    }
}

/// "3 tasks: 1 failed, 2 unchanged."
pub fn summary(entries: &[Entry]) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    entries.iter().for_each(|entry| *counts.entry(entry.status()).or_default() += 1);
    let counts = Vec::from_iter(counts.iter().map(|(status, n)| format!("{n} {}", status.word())));
    match entries.len() {
        0 => "There are no tasks.".to_owned(),
        n => format!("{n} task{}: {}.", if n == 1 { "" } else { "s" }, counts.join(", ")),
    }
}

pub fn text(entries: &[Entry]) -> String {
    let section = |Entry { name, finding }: &Entry| match finding {
        Finding::Disabled => format!("==> Task '{name}' is disabled, and was not inspected\n\n"),
        Finding::Failed(error) => format!("==> Task '{name}' failed\n\n{}\n\n", error.trim()),
        Finding::Planned(Review { plan, hold, unjudged }) => {
            let hold =
                hold.iter().map(|why| format!("A guard would hold task '{name}': {why}.\n\n"));
            let link = plan.url.iter().map(|url| format!("The run is at {url}\n\n"));
            let remarks = String::from_iter(
                hold.chain(unjudged.map(|why| format!("{why}.\n\n"))).chain(link),
            );
            format!("==> Task '{name}'\n\n{}\n\n{remarks}", plan.text.trim())
        }
    };
    entries.iter().map(section).chain([summary(entries)]).collect()
}

pub fn json(entries: &[Entry]) -> Value {
    let (mut tasks, mut disabled) = (Vec::new(), Vec::new());
    for entry in entries {
        let (review, error) = match &entry.finding {
            Finding::Planned(review) => (Some(review), None),
            Finding::Failed(error) => (None, Some(error)),
            Finding::Disabled => {
                disabled.push(entry.name);
                continue;
            }
        };
        let Changes { add, change, destroy } = entry.changes().unwrap_or_default();
        tasks.push(json!({
            "name": entry.name,
            "changes_present": entry.changes().is_some(),
            "plan": review.map_or("", |review| &review.plan.text),
            "add": add,
            "change": change,
            "destroy": destroy,
            "error": error,
            "hold": review.and_then(|review| review.hold.as_ref()),
            "unjudged": review.and_then(|review| review.unjudged),
            "url": review.and_then(|review| review.plan.url.as_ref()),
        }));
    }
    json!({ "tasks": tasks, "disabled": disabled })
}

/// For `-detailed-exitcode`.
pub fn exit_code(entries: &[Entry]) -> Code {
    match entries.iter().map(Entry::status).min() {
        Some(Status::Failed) => Code::Failed,
        Some(Status::Held) => Code::WouldHold,
        Some(Status::Changed) => Code::WouldChange,
        Some(Status::Unchanged | Status::Disabled) | None => Code::Success,
    }
}
