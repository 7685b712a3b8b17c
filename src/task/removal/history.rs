//! Tells when a catalog has lost its data, has been put back to an earlier time, or is another one.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::missing::{Loss, Missing, Whereabouts, source};
use super::record::Protection;
use super::{RemovalRecord, RemovalStage};
use crate::task::{Digest, Inputs};

/// Where an answer stands in its catalog's history. It is all zero if the catalog does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Continuity {
    /// No later reader of the same query finds a lower one, unless the history breaks.
    pub position: u64,
    /// When this reader last saw the history break.
    pub broke_at: Option<Timestamp>,
}

impl Continuity {
    /// That of the reader's next answer.
    pub fn then(self, position: u64, now: Timestamp) -> Self {
        Self { position, broke_at: (position < self.position).then_some(now).or(self.broke_at) }
    }

    /// That of an answer which is made of two.
    pub fn join(self, other: Self) -> Self {
        let (position, broke_at) =
            (self.position.max(other.position), self.broke_at.max(other.broke_at));
        Self { position, broke_at }
    }
}

impl RemovalStage<'_> {
    /// A reader reports the breaks that it sees. Positions show one that came before it began.
    pub(super) fn follow_history(&self, inputs: &Inputs, record: &mut RemovalRecord) {
        if !self.policy.protect && self.policy.destroy_after.is_none() {
            return;
        }
        let all = Vec::from_iter(inputs.delivered.iter().map(|it| it.continuity()));
        let queries = Digest::of(self.watches).short();
        let (mut positions, mut broken) = (BTreeMap::<String, u64>::new(), Vec::new());
        for (place, (answer, now)) in inputs.answers.iter().zip(&all).enumerate() {
            let source = source(answer.variable, &answer.key_suffix).to_string();
            let seen = record.seen_breaks.as_ref().and_then(|seen| seen.get(place));
            if seen.is_some_and(|seen| now.broke_at > *seen) {
                broken.push(source.clone());
            }
            let position = positions.entry(source).or_default();
            *position = now.position.max(*position);
        }
        // A query that asks for less can have an earlier position.
        let is_comparable = record.queries == queries || self.applied.is_within(self.watches);
        if record.seen_breaks.is_none() && is_comparable {
            let back = positions.iter().filter(|(it, now)| record.positions.get(*it) > Some(now));
            broken.extend(back.map(|(source, _)| source.clone()));
        }
        if !broken.is_empty() {
            record.last_break = Some(self.now);
        }
        let broken = broken.into_iter().filter(|_| self.policy.protect);
        record.breaks.extend(broken.map(|source| (source, self.now)));
        record.seen_breaks = Some(all.iter().map(|it| it.broke_at).collect());
        (record.positions, record.queries) = (positions, queries);
    }

    /// A new address is mostly another way to the same data, as in a cluster whose members each ask
    /// their own agent. It is another catalog if a service or variable has gone whole with the move.
    pub(super) fn follow_locations(&self, losses: &[Loss], record: &mut RemovalRecord) {
        let Some(now) = self.locations.filter(|_| self.policy.protect) else { return };
        if record.locations.replace(now).is_none_or(|before| before == now) {
            return;
        }
        for loss in losses.iter().filter(|it| it.is_total && it.is_wanted) {
            let is_new = |it: &Missing| {
                let absence = record.known_absence(&it.id);
                absence.is_none_or(|it| it.protection == Some(Protection::Failing))
            };
            if loss.entries.iter().all(|it| it.whereabouts == Whereabouts::Gone)
                && loss.entries.iter().any(is_new)
            {
                record.breaks.insert(loss.source.to_string(), self.now);
                record.last_break = Some(self.now);
            }
        }
    }
}
