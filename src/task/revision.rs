//! Revisions: what each apply had, and what it left.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Caller, Digest, ExpectedState, Footprint, Outputs, StateRecord};

/// How many of the newest revisions are kept, besides the pinned ones.
const KEPT: usize = 5;
/// How often the inputs of an apply that was cut short may fail to apply again. After that they
/// no longer hold back newer ones.
const MAX_FAILED_REPLAYS: u8 = 3;

/// One apply or destroy. It is recorded before Terraform starts, and holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub content: RevisionContent,
    /// `None` for an apply that was recorded in format 1.
    pub caller: Option<Caller>,
    pub start_time: Timestamp,
    /// `None` while Terraform runs, and for good if tfsync was killed or lost its lease.
    pub completion: Option<Completion>,
    /// If it was cut short, the resources that it was creating and that its state lacked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccounted: Vec<String>,
    /// If it was cut short, how often its inputs have failed to apply again.
    #[serde(default)]
    pub failed_replays: u8,
    /// Whether it repeats the inputs of an apply that was cut short.
    #[serde(default)]
    pub is_replay: bool,
    /// If a freeze let it through as a removal, what it was to touch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<Footprint>,
}

/// What an apply had. A digest is `None` if format 1 did not record it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RevisionContent {
    pub is_destroy: bool,
    /// The digest of all that the run depended on.
    pub desired: Option<Digest>,
    /// The digest of the task's definition.
    pub spec: Option<Digest>,
    /// The module's source, without any credential.
    pub module: String,
    pub version: Option<String>,
    /// The digest of the module's source and version, and of a local module's files.
    pub module_digest: Option<Digest>,
    pub instances: usize,
    pub inputs: InputObjects,
}

/// The addresses of the objects in the store that hold a revision's inputs. An empty object is not
/// stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputObjects {
    /// An `InputIndex`.
    pub index: Option<Digest>,
    /// A `LastApply`.
    pub entries: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub time: Timestamp,
    pub result: ApplyResult,
    /// Whether the task is known to have had a state afterwards.
    pub has_state: bool,
    /// `None` if the driver could not read the state.
    pub state: Option<StateRecord>,
    /// `None` if it applied a plan that an earlier run had made.
    pub marking: Option<Marking>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyResult {
    /// Nothing was changed: Terraform failed before that, or the plan was stale or waits for a person.
    NotApplied,
    /// Terraform ended with an error, perhaps after it had changed something.
    Failed,
    /// Terraform had begun to change things, and ended without saving its state.
    CutShort,
    /// Terraform succeeded, but the firewall's commit or the `after_apply` hooks have not yet.
    Applied,
    /// The whole run succeeded.
    Succeeded,
}

/// How an apply marked its sensitive values. A run that would do the same needs no trial plans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marking {
    /// The digest of the secrets and their marks.
    pub digest: Digest,
    /// The values that the module could not take as sensitive.
    pub unmarked: BTreeSet<String>,
}

/// What a run needs to know of the last apply in which Terraform succeeded.
#[derive(Clone, Debug)]
pub struct Applied {
    pub time: Timestamp,
    pub instances: usize,
    pub marking: Option<Marking>,
    /// They are recorded only if another task takes them, and apart from the revision.
    pub outputs: Option<Arc<Outputs>>,
}

/// The revisions of one task or machine, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revisions(Vec<Revision>);

impl Revision {
    pub fn new(content: RevisionContent, caller: Option<Caller>, start_time: Timestamp) -> Self {
        let (completion, unaccounted, failed_replays, is_replay, removal) = Default::default();
        Self {
            content,
            caller,
            start_time,
            completion,
            unaccounted,
            failed_replays,
            is_replay,
            removal,
        }
    }

    /// Two applies that had the same content have the same id.
    pub fn id(&self) -> Digest {
        Digest::of(&self.content)
    }

    /// Says whether its inputs are now given up. `is_final` gives them up at once.
    pub fn count_failed_replay(&mut self, is_final: bool) -> bool {
        self.failed_replays = if is_final { MAX_FAILED_REPLAYS } else { self.failed_replays + 1 };
        self.failed_replays >= MAX_FAILED_REPLAYS
    }

    pub fn result(&self) -> Option<ApplyResult> {
        self.completion.as_ref().map(|completion| completion.result)
    }
}

impl Revisions {
    pub fn push(&mut self, revision: Revision) {
        self.0.push(revision);
        self.prune();
    }

    /// Completes the newest revision, and gives it. `None` if none is waiting for that.
    pub fn complete(&mut self, completion: Completion) -> Option<&mut Revision> {
        self.0.last_mut().filter(|it| it.completion.is_none())?.completion = Some(completion);
        self.prune();
        self.0.last_mut()
    }

    /// A retry that has ended takes the place of the failure before it, so that retries push
    /// nothing out.
    fn prune(&mut self) {
        if let [.., before, retry] = &self.0[..]
            && matches!(before.result(), Some(ApplyResult::Failed | ApplyResult::NotApplied))
            && retry.completion.is_some()
            && before.content == retry.content
        {
            self.0.remove(self.0.len() - 2);
        }
        let (pinned, first_kept) = (self.pinned(), self.0.len().saturating_sub(KEPT));
        let all = std::mem::take(&mut self.0).into_iter().enumerate();
        let kept = all.filter(|(place, _)| *place >= first_kept || pinned.contains(place));
        self.0 = kept.map(|(_, revision)| revision).collect();
    }

    pub fn newest(&self) -> Option<&Revision> {
        self.0.last()
    }

    /// Whether an apply has begun whose end nobody has recorded.
    pub fn is_unfinished(&self) -> bool {
        self.newest().is_some_and(|revision| revision.completion.is_none())
    }

    /// The newest completion. Each one has the state that the task must have from then on.
    pub fn last_completion(&self) -> Option<&Completion> {
        self.0[self.last_completed()?].completion.as_ref()
    }

    pub fn last_completion_mut(&mut self) -> Option<&mut Completion> {
        self.0.iter_mut().rev().find_map(|revision| revision.completion.as_mut())
    }

    pub fn expected_state(&self) -> Option<ExpectedState> {
        let Completion { time, state, .. } = self.last_completion().filter(|it| it.has_state)?;
        let time = state.as_ref().and_then(|state| state.time).unwrap_or(*time);
        Some(ExpectedState { time, record: state.clone() })
    }

    /// Whether anything that was applied may still exist.
    pub fn may_have_resources(&self) -> bool {
        self.to_replay().is_some()
            || self.expected_state().is_some_and(|state| state.resource_count() != Some(0))
    }

    /// The apply that may have made what its state lacks, and whose inputs are to be applied again.
    pub fn to_replay(&self) -> Option<&Revision> {
        Some(&self.0[self.first_cut_short()?])
    }

    pub fn to_replay_mut(&mut self) -> Option<&mut Revision> {
        let place = self.first_cut_short()?;
        Some(&mut self.0[place])
    }

    pub fn newest_mut(&mut self) -> Option<&mut Revision> {
        self.0.last_mut()
    }

    /// The desired digest of the newest revision, if that has this id.
    pub fn desired(&self, id: Digest) -> Option<Digest> {
        self.0.last().filter(|revision| revision.id() == id)?.content.desired
    }

    pub fn applied(&self, outputs: Option<Arc<Outputs>>) -> Option<Applied> {
        let Revision { content, completion, .. } = &self.0[self.last_applied()?];
        let Completion { time, marking, .. } = completion.clone()?;
        Some(Applied { time, instances: content.instances, marking, outputs })
    }

    /// The inputs that Terraform last applied, even if a hook or a commit failed afterwards.
    pub fn applied_inputs(&self) -> InputObjects {
        self.last_applied().map(|place| self.0[place].content.inputs).unwrap_or_default()
    }

    /// The inputs of the last apply whose whole run succeeded.
    pub fn succeeded_inputs(&self) -> InputObjects {
        self.last_succeeded().map(|place| self.0[place].content.inputs).unwrap_or_default()
    }

    /// The objects that the store must keep, which are those of the pinned revisions.
    pub fn objects(&self) -> Vec<Digest> {
        let mut objects = Vec::new();
        for Revision { content, completion, .. } in self.pinned().iter().map(|it| &self.0[*it]) {
            let resources = completion.as_ref().and_then(|it| it.state.as_ref()?.resources);
            let all = [content.inputs.index, content.inputs.entries, resources];
            for address in all.into_iter().flatten() {
                if !objects.contains(&address) {
                    objects.push(address);
                }
            }
        }
        objects
    }

    /// The places of the revisions that say what the infrastructure may be like.
    fn pinned(&self) -> Vec<usize> {
        let (newest, applied) = (self.0.len().checked_sub(1), self.last_applied());
        let all =
            [newest, self.last_completed(), applied, self.last_succeeded(), self.first_cut_short()];
        all.into_iter().flatten().collect()
    }

    fn last_completed(&self) -> Option<usize> {
        self.0.iter().rposition(|revision| revision.completion.is_some())
    }

    fn first_cut_short(&self) -> Option<usize> {
        (self.last_applied().unwrap_or(0)..self.0.len()).find(|place| {
            let revision = &self.0[*place];
            matches!(revision.result(), None | Some(ApplyResult::CutShort))
                && !(revision.is_replay || revision.content.is_destroy)
                && revision.failed_replays < MAX_FAILED_REPLAYS
        })
    }

    fn last_applied(&self) -> Option<usize> {
        self.last_with(&[ApplyResult::Applied, ApplyResult::Succeeded])
    }

    fn last_succeeded(&self) -> Option<usize> {
        self.last_with(&[ApplyResult::Succeeded])
    }

    fn last_with(&self, results: &[ApplyResult]) -> Option<usize> {
        self.0.iter().rposition(|revision| {
            !revision.content.is_destroy
                && revision.result().is_some_and(|it| results.contains(&it))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::ApplyResult::{Failed, Succeeded};
    use super::*;

    fn revision(instances: usize, result: Option<ApplyResult>) -> Revision {
        let (time, index) = (Timestamp::UNIX_EPOCH, Some(Digest::of(&instances)));
        let inputs = InputObjects { index, entries: None };
        let completion =
            |result| Completion { time, result, has_state: true, state: None, marking: None };
        let content = RevisionContent { instances, inputs, ..RevisionContent::default() };
        Revision { completion: result.map(completion), ..Revision::new(content, None, time) }
    }

    fn instances(revisions: &Revisions) -> Vec<usize> {
        revisions.0.iter().map(|it| it.content.instances).collect()
    }

    #[test]
    fn failures_push_out_neither_what_was_applied_nor_what_was_cut_short() {
        let mut revisions = Revisions::default();
        let first = [Some(Succeeded), Some(Succeeded), Some(ApplyResult::Applied), None, None];
        for (number, result) in first.into_iter().chain([Some(Failed); 95]).enumerate() {
            revisions.push(revision(number, result));
        }
        assert_eq!(instances(&revisions), [1, 2, 3, 95, 96, 97, 98, 99]);
        assert_eq!(revisions.objects(), [99, 2, 1, 3].map(|it| Digest::of(&it)));
        assert_eq!(revisions.applied(None).unwrap().instances, 2);
        assert_eq!(revisions.applied_inputs().index, Some(Digest::of(&2)));
        assert_eq!(revisions.succeeded_inputs().index, Some(Digest::of(&1)));

        revisions.push(revision(100, Some(Succeeded)));
        assert_eq!(instances(&revisions), [96, 97, 98, 99, 100]);
        assert_eq!(revisions.objects(), [Digest::of(&100)]);
    }

    #[test]
    fn a_retry_replaces_a_failure_but_not_an_apply_that_was_cut_short() {
        let mut revisions = Revisions::default();
        for result in [None, Some(Failed), Some(Failed), Some(Succeeded)] {
            revisions.push(revision(1, result));
        }
        let results = Vec::from_iter(revisions.0.iter().map(Revision::result));
        assert_eq!(results, [None, Some(Succeeded)]);
    }

    #[test]
    fn a_retry_that_is_cut_short_does_not_hide_the_state_that_a_failure_left() {
        let mut revisions = Revisions::default();
        revisions.push(revision(1, Some(Failed)));
        (0..2 * KEPT).for_each(|_| revisions.push(revision(1, None)));
        assert!(revisions.expected_state().is_some());
    }

    #[test]
    fn inputs_are_replayed_until_anything_is_applied_or_they_have_failed_too_often() {
        let mut revisions = Revisions::default();
        revisions.push(revision(1, Some(ApplyResult::CutShort)));
        revisions.push(Revision { is_replay: true, ..revision(1, None) });
        revisions.push(revision(2, None));
        assert_eq!(revisions.to_replay().unwrap().content.instances, 1);
        revisions.to_replay_mut().unwrap().failed_replays = MAX_FAILED_REPLAYS;
        assert_eq!(revisions.to_replay().unwrap().content.instances, 2);
        revisions.push(revision(2, Some(Succeeded)));
        assert_eq!(revisions.to_replay(), None);
    }

    #[test]
    fn a_destroy_does_not_count_as_the_last_apply() {
        let (mut revisions, mut destroy) = (Revisions::default(), revision(0, Some(Succeeded)));
        destroy.content.is_destroy = true;
        revisions.push(revision(3, Some(Succeeded)));
        revisions.push(destroy);
        assert_eq!(revisions.applied(None).unwrap().instances, 3);
    }
}
