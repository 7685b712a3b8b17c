//! Shortens what only people read, since Consul's servers keep all of KV in memory.

use std::borrow::Cow;
use std::sync::Arc;

use crate::store::fact::json;
use crate::task::{Hold, Outcome, Run};
use crate::words::both_ends;

const MAX_PLAN: usize = 256 << 10;
const MAX_OUTPUT: usize = 64 << 10;
const MAX_ERROR: usize = 4 << 10;
const MAX_DIFF: usize = 8 << 10;
const MAX_UNACCOUNTED: usize = 30;

pub fn hold(mut hold: Arc<Hold>) -> Arc<Hold> {
    if let Cow::Owned(text) = both_ends(&hold.plan.text, MAX_PLAN) {
        Arc::make_mut(&mut hold).plan.text = text;
    }
    hold
}

pub fn output(text: &str) -> Cow<'_, str> {
    both_ends(text, MAX_OUTPUT)
}

/// The counts of changed keys stay right, however few are listed.
pub fn run(mut run: Run) -> Run {
    if let Outcome::Failed { error: text }
    | Outcome::Held { reason: text, .. }
    | Outcome::Rejected { reason: text, .. } = &mut run.outcome
    {
        *text = both_ends(text, MAX_ERROR).into_owned();
    }
    run.unaccounted.truncate(MAX_UNACCOUNTED);
    for listed in [30, 10, 3, 0] {
        if json(&(&run.inputs, &run.entries)).len() <= MAX_DIFF {
            break;
        }
        run.inputs.truncate(listed);
        run.entries.truncate(listed);
    }
    run
}
