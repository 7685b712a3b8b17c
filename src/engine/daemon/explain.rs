//! Says of each instance whether it is in a task's pool, since when, and why. The loop only hands
//! out what it has, and the work is done outside it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{CommandError, Handle, TaskStatus};
use crate::engine::Phase;
use crate::engine::pipeline::Precedent;
use crate::files::blocking;
use crate::secrets::mask;
use crate::task::{
    ChangeKind, DEREGISTERED, EntryChange, Inputs, InstanceStanding, InstanceState, JournalEntry,
    Outcome, PendingCause, PoolComparison, PoolCounts, TaskName,
};
use crate::words::one_line;

/// Of one instance's history, and of the error that its change waits behind.
const MAX_EVENTS: usize = 100;
const MAX_ERROR_CHARS: usize = 300;

/// A task's inputs beside those of its last apply.
pub struct PoolView {
    inputs: Inputs,
    precedent: Arc<Precedent>,
    counts: OnceLock<PoolCounts>,
}

/// One instance of one task.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    #[schema(value_type = String)]
    pub task: TaskName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub parent: Option<TaskName>,
    #[serde(flatten)]
    pub standing: InstanceStanding,
    /// What applies have done with it, newest first. It is there only in the answer to a search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<InstanceEvent>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct InstanceEvent {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub change: ChangeKind,
    pub reason: String,
    #[schema(value_type = String, format = "uuid")]
    pub run: Uuid,
}

impl PoolView {
    pub(super) fn new(inputs: Inputs, precedent: Arc<Precedent>) -> Self {
        Self { inputs, precedent, counts: OnceLock::new() }
    }

    pub fn counts(&self) -> PoolCounts {
        *self.counts.get_or_init(|| self.comparison().counts())
    }

    fn comparison(&self) -> PoolComparison<'_> {
        self.precedent.compared_with(&self.inputs)
    }
}

impl Handle {
    /// The instances of those of `tasks` that this process runs. With `search`, only those that are
    /// or were known by that text, each with its history.
    pub async fn explain(
        &self,
        mut tasks: Vec<TaskStatus>,
        search: Option<String>,
    ) -> Result<Vec<Explanation>, CommandError> {
        tasks.retain(|it| it.is_own && it.task.for_each.is_none());
        let store = self.engine().await?.runner.store;
        let search = Arc::new(search);
        let (text, mut journals) = (search.clone(), BTreeSet::new());
        let found = blocking(move || {
            let standings = |it: &TaskStatus| {
                it.pool.as_ref().map(|pool| {
                    pool.comparison().standings(text.as_deref(), &it.pending_cause(), masked)
                })
            };
            Vec::from_iter(tasks.into_iter().map(|it| (standings(&it).unwrap_or_default(), it)))
        });
        let found = found.await;
        if let Some(text) = search.as_deref() {
            // The journal has an address apart from its port.
            let host = text
                .rsplit_once(':')
                .filter(|it| it.1.parse::<u16>().is_ok())
                .map_or(text, |it| it.0.trim_matches(['[', ']']));
            journals = store.search_journals(host).await?;
        }
        let concerned = found.into_iter().filter(|(own, it)| {
            search.is_none() || !own.is_empty() || journals.contains(it.task.name.as_str())
        });
        let mut all = Vec::new();
        for (standings, status) in Vec::from_iter(concerned) {
            let (journal, search) = (store.journal(&status.task.name).await?, search.clone());
            all.append(
                &mut blocking(move || {
                    with_history(&status, standings, &journal, search.as_deref())
                })
                .await,
            );
        }
        Ok(all)
    }
}

fn masked(text: &str) -> String {
    mask(text).into_owned()
}

fn with_history(
    status: &TaskStatus,
    mut standings: Vec<InstanceStanding>,
    journal: &[JournalEntry],
    search: Option<&str>,
) -> Vec<Explanation> {
    let mut histories = HashMap::<&str, Vec<(&JournalEntry, &EntryChange)>>::new();
    for entry in journal {
        entry.changes.iter().for_each(|it| histories.entry(&it.key).or_default().push((entry, it)));
    }
    let pending = status.pending_cause();
    for mut standing in
        status.pool.iter().flat_map(|it| it.comparison().unrecorded_standings(&pending))
    {
        let mut history = histories.get(&*standing.key).into_iter().flatten();
        standing.identity = history.find_map(|(_, it)| it.instance.clone()).unwrap_or_default();
        if search.is_none_or(|text| standing.identity.is_known_as(text, &standing.key)) {
            standings.push(standing);
        }
    }
    standings.sort_by(|one, other| one.key.cmp(&other.key));
    if let Some(text) = search {
        let is_listed =
            |key: &str| standings.binary_search_by(|it| it.key.as_str().cmp(key)).is_ok();
        let former = histories
            .iter()
            .filter(|(key, _)| !is_listed(key))
            .filter_map(|(key, history)| former_standing(key, history, text, status));
        let former = Vec::from_iter(former);
        standings.extend(former);
        standings.sort_by(|one, other| one.key.cmp(&other.key));
    }
    let explanation = |mut standing: InstanceStanding| {
        let history = histories.get(&*standing.key).map_or(&[][..], Vec::as_slice);
        let last_move = history.iter().find(|(_, it)| it.change != ChangeKind::Changed);
        standing.since = standing.since.or(
            match (standing.state, last_move.map(|(entry, it)| (it.change, entry.time))) {
                (InstanceState::Applied, Some((ChangeKind::Added, time)))
                | (InstanceState::Excluded, Some((ChangeKind::Removed, time))) => Some(time),
                _ => None,
            },
        );
        let event = |(entry, it): &(&JournalEntry, &EntryChange)| InstanceEvent {
            time: entry.time,
            change: it.change,
            reason: masked(&it.reason),
            run: entry.run,
        };
        let history = search.map(|_| history.iter().take(MAX_EVENTS).map(event).collect());
        Explanation {
            task: status.task.name.clone(),
            parent: status.task.parent().cloned(),
            standing,
            history,
        }
    };
    standings.into_iter().map(explanation).collect()
}

/// For an instance that only the journal knows by `text`: it has left the catalog, or has another address now.
fn former_standing(
    key: &str,
    history: &[(&JournalEntry, &EntryChange)],
    text: &str,
    status: &TaskStatus,
) -> Option<InstanceStanding> {
    let place = history
        .iter()
        .position(|(_, it)| it.instance.as_ref().is_some_and(|it| it.is_known_as(text, key)))?;
    let (identity, (newest, last)) = (history[place].1.instance.clone()?, history[0]);
    let (state, reason, since) = match (place.checked_sub(1).map(|it| history[it]), last.change) {
        (Some((entry, next)), _) if history[place].1.change != ChangeKind::Removed => {
            (InstanceState::Excluded, masked(&next.reason), entry.time)
        }
        (Some(_), _) => {
            let (entry, removal) = history[place];
            let reason =
                format!("{}; it has come back with another address", masked(&removal.reason));
            (InstanceState::Excluded, reason, entry.time)
        }
        (_, ChangeKind::Removed) if status.pool.is_some() && last.reason != DEREGISTERED => {
            let reason = format!(
                "it was removed because {}; later it was deregistered",
                masked(&last.reason)
            );
            (InstanceState::Excluded, reason, newest.time)
        }
        (_, ChangeKind::Removed) => (InstanceState::Excluded, masked(&last.reason), newest.time),
        _ if status.pool.is_none() => (
            InstanceState::Applied,
            "the last apply had it, and the catalog has not answered since the start".to_owned(),
            newest.time,
        ),
        _ => (InstanceState::Excluded, "the task no longer has it".to_owned(), newest.time),
    };
    Some(InstanceStanding { key: key.to_owned(), identity, state, reason, since: Some(since) })
}

impl TaskStatus {
    /// Why what is said of its instances may not be so.
    pub fn doubt(&self) -> Option<String> {
        let name = &self.task.name;
        match (&self.stale, self.runs.first().map(|it| &it.outcome)) {
            (Some(it), _) => {
                Some(format!("task '{name}' has been stale since {:.0}: {}", it.since, it.reason))
            }
            (_, Some(Outcome::Failed { .. })) => Some(format!(
                "the last run of task '{name}' failed, and may have made some of its changes"
            )),
            _ => None,
        }
    }

    pub fn next_cron_time(&self) -> Option<Timestamp> {
        let schedule = self.task.schedule.as_ref().filter(|_| self.task.enabled)?;
        Some(schedule.next_after(&ZonedDateTime::now())?.timestamp())
    }

    fn pending_cause(&self) -> PendingCause {
        let last = self.runs.first().map(|it| &it.outcome);
        let reason = match (self.phase, &self.frozen, &self.hold, last) {
            _ if !self.task.enabled => "the task is disabled".to_owned(),
            (_, Some(frozen), ..)
                if !frozen.freeze.allows_removals()
                    || frozen.waiting.concern(None)
                    || frozen.obstacle.is_some() =>
            {
                format!("the task is {}", frozen.freeze.describe())
            }
            (_, _, Some(hold), _) => {
                format!("the task is held: {}", one_line(&hold.reason, MAX_ERROR_CHARS))
            }
            (.., Some(Outcome::Failed { error })) => {
                format!("the task's last run failed: {}", one_line(error, MAX_ERROR_CHARS))
            }
            (Phase::Running, ..) => "the task is running".to_owned(),
            (Phase::Buffering, ..) => "the task waits for its buffer period".to_owned(),
            (Phase::Queued, ..) if let Some(other) = self.waiting_for.first() => {
                format!("the task waits for task '{other}'")
            }
            (Phase::Queued, ..) => "the task waits for its turn".to_owned(),
            (.., Some(Outcome::Rejected { .. })) => "the task's plan was rejected".to_owned(),
            _ if let Some(time) = self.next_cron_time() => {
                format!("the task waits for its next cron time, {time:.0}")
            }
            _ => "this change starts no run, and waits for the next".to_owned(),
        };
        PendingCause { reason, since: self.changed_at }
    }
}
