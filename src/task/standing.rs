//! Where each of a task's instances stands between the catalog and the last apply, and why.

use std::borrow::Cow;
use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::entry::shown_key;
use super::entry_changes::{DEREGISTERED, describe, value_changes};
use super::inputs::KeyDiff;
use super::{
    Absent, AbsentFate, AppliedEntries, Inputs, Instance, InstanceIdentity, Snapshot,
    WaitingChanges,
};

const ALTERED: &str = "it was applied with other values than these, which are not stored since one looks like a secret";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    Applied,
    Adding,
    Removing,
    Retained,
    Excluded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct InstanceStanding {
    pub key: String,
    /// As it is applied, or else as the catalog has it.
    #[serde(flatten)]
    pub identity: InstanceIdentity,
    pub state: InstanceState,
    /// For a person. Its wording may change.
    pub reason: String,
    /// Null if that is not on record.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
}

/// How many instances the last apply had, and how many wait for the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolCounts {
    pub applied: usize,
    pub adding: usize,
    pub removing: usize,
    pub changing: usize,
}

/// A task's instances at one moment.
#[derive(Clone, Copy)]
pub struct PoolComparison<'a> {
    pub applied: &'a AppliedEntries,
    /// The inputs of a later apply that has failed half-way.
    pub tried: Option<&'a Inputs>,
    pub now: &'a Inputs,
}

/// Why what differs has not been applied yet, and since when it differs.
pub struct PendingCause {
    pub reason: String,
    pub since: Option<Timestamp>,
}

/// The sources of an instance, in the order in which one stands for it.
#[derive(Clone, Copy, PartialEq)]
enum Sighting {
    Applied,
    Wanted,
    Tried,
    InCatalog,
}

type Sighted<'a> = (Cow<'a, str>, Sighting, &'a Instance);

impl PoolComparison<'_> {
    pub fn counts(self) -> PoolCounts {
        let applied = self.applied.inputs();
        let differing =
            [applied].into_iter().chain(self.tried).filter(|it| !it.has_data_of(self.now));
        let waiting = Vec::from_iter(differing.map(|it| WaitingChanges::between(it, self.now)));
        // The comparisons overlap, so the greatest counts and not their sum.
        let most = |part: fn(&KeyDiff) -> usize| {
            let all = waiting.iter().chain([&*self.now.findings().frozen]);
            all.filter_map(|it| it.diff.0.get("services")).map(part).max().unwrap_or(0)
        };
        let recorded: usize =
            applied.passed().filter_map(|it| Some(it.snapshot.data().instances()?.len())).sum();
        let (back, gone): (Vec<_>, Vec<_>) =
            self.applied.unrecorded_instances().partition(|key| self.now.instance(key).is_some());
        PoolCounts {
            applied: recorded + back.len() + gone.len(),
            adding: most(|it| it.added.count).saturating_sub(back.len()),
            removing: most(|it| it.removed.count) + gone.len(),
            changing: most(|it| it.changed.count).max(self.applied.altered_instances().len()),
        }
    }

    /// The applied instances that have left the catalog, and of which the store has only the keys.
    pub fn unrecorded_standings(
        self,
        pending: &PendingCause,
    ) -> impl Iterator<Item = InstanceStanding> {
        let gone =
            self.applied.unrecorded_instances().filter(move |key| self.now.instance(key).is_none());
        gone.map(|key| InstanceStanding {
            key: shown_key(key),
            identity: InstanceIdentity::default(),
            state: InstanceState::Removing,
            reason: format!("{DEREGISTERED}; {}", pending.reason),
            since: pending.since,
        })
    }

    /// In the order of their keys. With `search`, only those that it is the whole of a name of.
    pub fn standings(
        self,
        search: Option<&str>,
        pending: &PendingCause,
        mask: impl Fn(&str) -> String,
    ) -> Vec<InstanceStanding> {
        let mut all: Vec<Sighted> = match search {
            None => self.sightings().collect(),
            Some(text) => {
                let is_it = |(key, _, it): &Sighted| {
                    is_known_as(text, key, [&it.name, &it.id, &it.node, &it.address], it.port)
                };
                let keys = HashSet::<_>::from_iter(self.sightings().filter(is_it).map(|it| it.0));
                self.sightings().filter(|it| !keys.is_empty() && keys.contains(&it.0)).collect()
            }
        };
        all.sort_by(|one, other| one.0.cmp(&other.0));
        let (findings, exclusions) = (self.now.findings(), self.now.exclusions());
        let standing = |sightings: &[Sighted]| {
            let (key, _, instance) = &sightings[0];
            let seen = |kind| sightings.iter().rfind(|it| it.1 == kind).map(|it| it.2);
            let (left_out, absent) = (exclusions.get(&**key), findings.absent.get(&**key));
            let cause =
                || left_out.map_or(DEREGISTERED.to_owned(), |it| mask(&it.reason.to_string()));
            let waits = |what: &str| format!("{what}; {}", pending.reason);
            let (state, reason, since) =
                match (seen(Sighting::Applied), seen(Sighting::Wanted), absent) {
                    (_, Some(_), Some(Absent { fate: AbsentFate::Retained, since, .. })) => {
                        let why = findings.retention.as_ref().map_or("", |it| &it.reason);
                        (
                            InstanceState::Retained,
                            format!("{}; it is retained, since {why}", cause()),
                            Some(*since),
                        )
                    }
                    (_, Some(_), Some(Absent { fate: AbsentFate::Damped, since, until })) => {
                        let until = until.map(|it| format!(" until {it:.0}")).unwrap_or_default();
                        (
                            InstanceState::Removing,
                            format!("{}; its removal is damped by `delay`{until}", cause()),
                            Some(*since),
                        )
                    }
                    (Some(_), Some(_), _)
                        if self.tried.is_some() && seen(Sighting::Tried).is_none() =>
                    {
                        (
                            InstanceState::Adding,
                            waits("an apply that failed may have removed it"),
                            pending.since,
                        )
                    }
                    (None, None, _) if seen(Sighting::Tried).is_some() => (
                        InstanceState::Removing,
                        waits("an apply that failed may have added it"),
                        pending.since,
                    ),
                    (Some(_), Some(_), _) if self.applied.altered_instances().contains(&**key) => {
                        (InstanceState::Applied, waits(ALTERED), None)
                    }
                    (Some(old), Some(new), _) => {
                        // Under a freeze the catalog may have a newer value than the inputs.
                        let new = seen(Sighting::InCatalog)
                            .filter(|_| {
                                left_out.is_none() && findings.frozen.concern(Some(&new.name))
                            })
                            .unwrap_or(new);
                        let reason = match old.is_same_input(new) {
                            true => format!(
                                "it was {} at the last apply, and has not changed",
                                old.status.name()
                            ),
                            false => waits(&describe(&value_changes(
                                Some(json!(old)),
                                Some(json!(new)),
                                &mask,
                            ))),
                        };
                        (InstanceState::Applied, reason, None)
                    }
                    (Some(_), None, _) => (
                        InstanceState::Removing,
                        waits(&cause()),
                        absent.map(|it| it.since).or(pending.since),
                    ),
                    (None, None, _) if left_out.is_some() => {
                        (InstanceState::Excluded, cause(), None)
                    }
                    (None, ..) => {
                        (InstanceState::Adding, waits("the catalog offers it"), pending.since)
                    }
                };
            InstanceStanding {
                key: shown_key(key),
                identity: (*instance).into(),
                state,
                reason,
                since,
            }
        };
        all.chunk_by(|one, next| one.0 == next.0).map(standing).collect()
    }
}

impl<'a> PoolComparison<'a> {
    fn sightings(self) -> impl Iterator<Item = Sighted<'a>> {
        let of = |kind, suffix: &'a str, snapshot: &'a Snapshot| {
            let key = move |key: &'a String| {
                if suffix.is_empty() { Cow::from(key) } else { format!("{key}{suffix}").into() }
            };
            snapshot
                .data()
                .instances()
                .into_iter()
                .flatten()
                .map(move |(own, it)| (key(own), kind, &**it))
        };
        let taken = move |kind, inputs: &'a Inputs| {
            inputs.passed().flat_map(move |it| of(kind, &it.key_suffix, &it.snapshot))
        };
        let delivered = self
            .now
            .answers
            .iter()
            .zip(&self.now.delivered)
            .filter(|(it, _)| it.role.reaches_module());
        let delivered = delivered
            .flat_map(move |(answer, all)| of(Sighting::InCatalog, &answer.key_suffix, all));
        taken(Sighting::Applied, self.applied.inputs())
            .chain(taken(Sighting::Wanted, self.now))
            .chain(self.tried.into_iter().flat_map(move |it| taken(Sighting::Tried, it)))
            .chain(delivered)
    }
}

impl std::fmt::Display for InstanceState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl InstanceIdentity {
    pub fn is_known_as(&self, text: &str, key: &str) -> bool {
        is_known_as(text, key, [&self.service, &self.id, &self.node, &self.address], self.port)
    }
}

/// Whether `text` is the key, the service, the id, the node, the address, or the address with the port.
fn is_known_as(text: &str, key: &str, names: [&String; 4], port: i64) -> bool {
    let is_endpoint = || {
        let (host, given) = text.rsplit_once(':')?;
        Some(
            host.trim_matches(['[', ']']).eq_ignore_ascii_case(names[3])
                && given.parse() == Ok(port),
        )
    };
    key == text
        || names.iter().any(|it| it.eq_ignore_ascii_case(text))
        || is_endpoint() == Some(true)
}

impl std::ops::Add for PoolCounts {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        let Self { applied, adding, removing, changing } = self;
        Self {
            applied: applied + more.applied,
            adding: adding + more.adding,
            removing: removing + more.removing,
            changing: changing + more.changing,
        }
    }
}
