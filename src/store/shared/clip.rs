//! Shortens what only people read, since Consul's servers keep all of KV in memory.

use std::borrow::Cow;
use std::sync::Arc;

use crate::store::fact::json;
use crate::task::{Hold, Outcome, Run};

const MAX_PLAN: usize = 256 << 10;
const MAX_OUTPUT: usize = 64 << 10;
const MAX_ERROR: usize = 4 << 10;
const MAX_DIFF: usize = 8 << 10;
const MAX_UNACCOUNTED: usize = 30;

pub fn hold(mut hold: Arc<Hold>) -> Arc<Hold> {
    if let Cow::Owned(text) = ends(&hold.plan.text, MAX_PLAN) {
        Arc::make_mut(&mut hold).plan.text = text;
    }
    hold
}

pub fn output(text: &str) -> Cow<'_, str> {
    ends(text, MAX_OUTPUT)
}

/// The counts of changed keys stay right, however few are listed.
pub fn run(mut run: Run) -> Run {
    if let Outcome::Failed { error: text } | Outcome::Held { reason: text, .. } = &mut run.outcome {
        *text = ends(text, MAX_ERROR).into_owned();
    }
    run.unaccounted.truncate(MAX_UNACCOUNTED);
    for listed in [30, 10, 3, 0] {
        if json(&run.inputs).len() <= MAX_DIFF {
            break;
        }
        for diff in run.inputs.0.values_mut() {
            for keys in [&mut diff.added, &mut diff.removed, &mut diff.changed] {
                keys.keys.truncate(listed);
            }
        }
    }
    run
}

/// Terraform ends with its summary or its error, so the middle goes.
fn ends(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(max / 2), text.ceil_char_boundary(text.len() - max / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}
