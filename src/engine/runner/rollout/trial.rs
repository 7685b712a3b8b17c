//! The rules of a rollout: which child may have a new edition, and what its run says of that edition.

use crate::task::TrialStep;

/// How much a child's run with a new edition can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    Sound,
    /// It was failing or held before, so a failure may not be the edition's.
    Troubled,
    /// It has no instances, or the edition is not new to it.
    Irrelevant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutGate {
    /// The child would be the first to try the edition.
    Untried,
    Open,
    /// Another child is trying it, or has failed with it.
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrialEnd {
    Applied,
    Held,
    Failed,
    /// By a freeze, so another child may take its place.
    PutOff,
}

impl Fitness {
    /// `others` are the steps that the child's siblings have reached with the edition.
    pub fn gate(self, others: &[TrialStep]) -> RolloutGate {
        let has = |step| others.contains(&step);
        if has(TrialStep::Failed) {
            RolloutGate::Closed
        } else if has(TrialStep::Proved) {
            RolloutGate::Open
        } else if has(TrialStep::Trying) || has(TrialStep::Inconclusive) && self != Self::Sound {
            RolloutGate::Closed
        } else {
            RolloutGate::Untried
        }
    }

    /// `is_first` is whether no sibling had proved the edition.
    pub fn step_after(self, end: TrialEnd, is_first: bool) -> Option<TrialStep> {
        match (self, end) {
            (Self::Sound, TrialEnd::Failed) => Some(TrialStep::Failed),
            (Self::Irrelevant, _) | (_, TrialEnd::PutOff) => None,
            _ if !is_first => None,
            (_, TrialEnd::Applied) => Some(TrialStep::Proved),
            (Self::Sound, TrialEnd::Held) => Some(TrialStep::Trying),
            (Self::Troubled, _) => Some(TrialStep::Inconclusive),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fitness::{Sound, Troubled};
    use super::*;

    /// How many of the children get an edition, if each run with it ends in this way.
    fn reached(children: &[Fitness], end: TrialEnd) -> usize {
        let mut steps = Vec::new();
        let tries = |child: &&Fitness| {
            let gate = child.gate(&steps);
            let is_let_in = gate != RolloutGate::Closed;
            steps.extend(child.step_after(end, gate != RolloutGate::Open).filter(|_| is_let_in));
            is_let_in
        };
        children.iter().filter(tries).count()
    }

    #[test]
    fn a_bad_edition_reaches_at_most_one_troubled_child_and_one_sound_one() {
        for (children, count) in [
            ([Sound, Sound, Troubled, Sound], 1),
            ([Troubled, Troubled, Troubled, Troubled], 1),
            ([Troubled, Troubled, Sound, Sound], 2),
        ] {
            assert_eq!(reached(&children, TrialEnd::Failed), count, "{children:?}");
            assert_eq!(reached(&children, TrialEnd::Held), count, "{children:?}");
            assert_eq!(reached(&children, TrialEnd::Applied), children.len());
        }
    }
}
