//! What a task retains, and why, as people are told.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Kept, RemovalRecord};
use crate::task::Digest;
use crate::words;

/// How many services a reason names for each of its grounds.
const MAX_NAMED: usize = 5;

/// The entries that stay as last applied, although the catalog no longer offers them.
#[derive(Debug, PartialEq)]
pub struct Retention {
    /// It changes with the entries, so an approval covers only those that a person has seen.
    pub id: String,
    pub reason: String,
    /// The keys of the entries.
    pub keys: Vec<String>,
    pub since: Timestamp,
    /// When the last wait ends. `None` if time alone does not end it.
    pub until: Option<Timestamp>,
    /// In lower case.
    services: BTreeSet<String>,
    pub(super) ids: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grounds {
    /// The text says which permission the token lacks.
    Hidden(String),
    Broken,
    Failing,
    Wiped,
    /// More than this percentage would go within the window.
    TooFast(usize),
}

impl Retention {
    pub(super) fn of(kept: &[Kept], record: &RemovalRecord) -> Option<Self> {
        let retained = Vec::from_iter(kept.iter().filter(|it| it.grounds.is_some()));
        let since = retained.iter().map(|it| record.absence(it.entry).since).min()?;
        let mut subjects = BTreeMap::<_, BTreeSet<_>>::new();
        for Kept { entry, grounds, .. } in &retained {
            let subject = match entry.instance() {
                Some(instance) => format!("{:?}", instance.name),
                None => format!("`{}`", entry.variable().name()),
            };
            subjects.entry(grounds.as_ref()?).or_default().insert(subject);
        }
        let reasons = subjects.into_iter().map(|(grounds, subjects)| grounds.describe(subjects));
        let instances = retained.iter().filter_map(|it| it.entry.instance());
        let mut ids = Vec::from_iter(retained.iter().map(|it| it.entry.id.clone()));
        ids.sort();
        Some(Self {
            id: format!("{:?}", Digest::of(&(&ids, since))),
            reason: Vec::from_iter(reasons).join("; "),
            keys: retained.iter().map(|it| it.entry.full_key()).collect(),
            since,
            until: retained.iter().try_fold(since, |last, it| Some(last.max(it.until?))),
            services: instances.map(|it| it.name.to_ascii_lowercase()).collect(),
            ids,
        })
    }

    pub fn concerns(&self, service: &str) -> bool {
        self.services.contains(&service.to_ascii_lowercase())
    }

    /// "retains 2 instances until …: why"
    pub fn describe(&self) -> String {
        let what = match self.services.is_empty() {
            true => words::count(self.keys.len(), "key"),
            false => words::count(self.keys.len(), "instance"),
        };
        let until = self.until.map(|time| format!(" until {time:.0}")).unwrap_or_default();
        format!("retains {what}{until}: {}", self.reason)
    }
}

impl Grounds {
    fn describe(&self, subjects: BTreeSet<String>) -> String {
        let more = subjects.len().saturating_sub(MAX_NAMED);
        let more = (more > 0).then(|| format!("{more} more"));
        let names = Vec::from_iter(subjects.into_iter().take(MAX_NAMED).chain(more)).join(", ");
        match self {
            Self::Hidden(why) => format!("part of {names} may only be hidden ({why})"),
            Self::Broken => {
                format!(
                    "the catalog has lost its data, has gone back in time or is another one, and lacks entries of {names}"
                )
            }
            Self::Failing => format!("every instance of {names} fails its checks"),
            Self::Wiped => format!("all instances of {names} went at once"),
            Self::TooFast(max) => {
                format!(
                    "{names} would lose more than max_percent, which is {max}, within the window"
                )
            }
        }
    }
}
