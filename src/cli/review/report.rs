//! What an inspection found, as text, as JSON and as an exit code.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

use crate::cli::exit::Code;
use crate::engine::Review;
use crate::secrets::mask;
use crate::task::{Changes, TaskName};
use crate::words;

pub const REMOVED: &str = "Its resources stay, and no longer follow the catalog";

pub struct ReportEntry<'a> {
    pub kind: Kind,
    pub name: &'a TaskName,
    pub finding: Finding,
    /// How the task is less safe than in the base configuration.
    pub warnings: &'a [String],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Task,
    /// Its changes are counts of machines, not of resources.
    MachineSet,
}

pub enum Finding {
    Planned(Box<Review>),
    Failed(String),
    Disabled,
    /// Only the base configuration has it.
    Removed,
    /// Only the store has it. This describes what it has left.
    Orphaned(String),
}

/// In the order in which a reviewer should look at them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReviewResult {
    Failed,
    Held,
    Retaining,
    Removed,
    Changed,
    Unchanged,
    Disabled,
    Orphaned,
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::MachineSet => "machine set",
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Task => "Task",
            Self::MachineSet => "Machine set",
        }
    }
}

impl<E: Display> From<Result<Review, E>> for Finding {
    fn from(result: Result<Review, E>) -> Self {
        let failed = |error: E| Self::Failed(mask(&error.to_string()).into_owned());
        result.map_or_else(failed, |review| Self::Planned(review.into()))
    }
}

impl ReviewResult {
    pub fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Held => "would be held",
            Self::Retaining => "retaining",
            Self::Changed => "would change",
            Self::Unchanged => "unchanged",
            Self::Disabled => "disabled",
            Self::Removed => "removed",
            Self::Orphaned => "orphaned",
        }
    }
}

impl ReportEntry<'_> {
    pub fn status(&self) -> ReviewResult {
        match &self.finding {
            Finding::Failed(_) => ReviewResult::Failed,
            Finding::Planned(review) if review.hold.is_some() => ReviewResult::Held,
            Finding::Planned(review) if review.retained.is_some() => ReviewResult::Retaining,
            Finding::Planned(review) if review.plan.changes_present => ReviewResult::Changed,
            Finding::Planned(_) => ReviewResult::Unchanged,
            Finding::Disabled => ReviewResult::Disabled,
            Finding::Removed => ReviewResult::Removed,
            Finding::Orphaned(_) => ReviewResult::Orphaned,
        }
    }

    /// The name with its kind, for a place that has no heading to give the kind.
    pub fn label(&self) -> String {
        match self.kind {
            Kind::Task => self.name.to_string(),
            Kind::MachineSet => format!("machine set {}", self.name),
        }
    }

    pub fn review(&self) -> Option<&Review> {
        match &self.finding {
            Finding::Planned(review) => Some(review),
            _ => None,
        }
    }

    /// `None` unless the plan changes something.
    pub fn changes(&self) -> Option<Changes> {
        self.review().filter(|it| it.plan.changes_present).map(|it| it.plan.changes)
    }
}

/// "3 tasks: 1 failed, 2 unchanged."
pub fn summary(entries: &[ReportEntry]) -> String {
    let sentence = |kind: Kind| {
        let mut counts = BTreeMap::<ReviewResult, usize>::new();
        let own = entries.iter().filter(|entry| entry.kind == kind);
        own.for_each(|entry| *counts.entry(entry.status()).or_default() += 1);
        let total: usize = counts.values().sum();
        let counts = Vec::from_iter(counts.iter().map(|(it, n)| format!("{n} {}", it.word())));
        (total > 0).then(|| format!("{}: {}.", words::count(total, kind.noun()), counts.join(", ")))
    };
    match Vec::from_iter([Kind::Task, Kind::MachineSet].into_iter().filter_map(sentence)) {
        none if none.is_empty() => "There are no tasks.".to_owned(),
        sentences => sentences.join(" "),
    }
}

pub fn text(entries: &[ReportEntry]) -> String {
    let section = |ReportEntry { kind, name, finding, warnings }: &ReportEntry| {
        let heading = format!("==> {} '{name}'", kind.title());
        let found = match finding {
            Finding::Removed => format!("{heading} is removed. {REMOVED}.\n\n"),
            Finding::Orphaned(description) => format!("{heading} is {description}\n\n"),
            Finding::Disabled => format!("{heading} is disabled, and was not inspected\n\n"),
            Finding::Failed(error) => format!("{heading} failed\n\n{}\n\n", error.trim()),
            Finding::Planned(review) => {
                let Review { plan, hold, unjudged, retained, remark } = &**review;
                let held = |why| format!("A guard would hold {} '{name}': {why}.\n\n", kind.noun());
                let link = plan.url.iter().map(|url| format!("The run is at {url}\n\n"));
                let unjudged = unjudged.map(|why| format!("{why}.\n\n"));
                let retained = retained.iter().map(|what| format!("Task '{name}' {what}.\n\n"));
                let remarks = hold.iter().map(held).chain(retained).chain(unjudged).chain(link);
                let remarks = String::from_iter(remarks);
                let remark = remark.map(|it| format!(" {it}")).unwrap_or_default();
                format!("{heading}{remark}\n\n{}\n\n{remarks}", plan.text.trim())
            }
        };
        found
            + &String::from_iter(
                warnings.iter().map(|it| format!("Warning for task '{name}': {it}.\n\n")),
            )
    };
    entries.iter().map(section).chain([summary(entries)]).collect()
}

pub fn json(entries: &[ReportEntry]) -> Value {
    let (mut tasks, mut sets, mut disabled) = (Vec::new(), Vec::new(), Vec::new());
    let (mut removed, mut orphaned, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for entry in entries {
        warnings
            .extend(entry.warnings.iter().map(|it| json!({ "task": entry.name, "message": it })));
        let (review, error) = match &entry.finding {
            Finding::Planned(review) => (Some(review), None),
            Finding::Failed(error) => (None, Some(error)),
            unplanned => {
                let list = match unplanned {
                    Finding::Removed => &mut removed,
                    Finding::Orphaned(_) => &mut orphaned,
                    _ => &mut disabled,
                };
                list.push(entry.name);
                continue;
            }
        };
        let Changes { add, change, destroy } = entry.changes().unwrap_or_default();
        let list = if entry.kind == Kind::Task { &mut tasks } else { &mut sets };
        list.push(json!({
            "name": entry.name,
            "changes_present": entry.changes().is_some(),
            "plan": review.map_or("", |review| &review.plan.text),
            "add": add,
            "change": change,
            "destroy": destroy,
            "error": error,
            "hold": review.and_then(|review| review.hold.as_ref()),
            "retained": review.and_then(|review| review.retained.as_ref()),
            "unjudged": review.and_then(|review| review.unjudged),
            "remark": review.and_then(|review| review.remark),
            "url": review.and_then(|review| review.plan.url.as_ref()),
        }));
    }
    json!({ "tasks": tasks, "disabled": disabled, "machine_sets": sets, "removed": removed, "orphaned": orphaned, "warnings": warnings })
}

/// For `-detailed-exitcode`.
pub fn exit_code(entries: &[ReportEntry]) -> Code {
    match entries.iter().map(ReportEntry::status).min() {
        Some(ReviewResult::Failed) => Code::Failed,
        Some(ReviewResult::Held | ReviewResult::Retaining) => Code::WouldHold,
        Some(ReviewResult::Removed | ReviewResult::Changed) => Code::WouldChange,
        _ if entries.iter().any(|entry| !entry.warnings.is_empty()) => Code::WouldChange,
        Some(ReviewResult::Unchanged | ReviewResult::Disabled | ReviewResult::Orphaned) | None => {
            Code::Success
        }
    }
}
