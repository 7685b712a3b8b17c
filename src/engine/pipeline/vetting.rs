//! Makes sure that what is missing after a start is gone, and not merely hidden from the token.
//!
//! A catalog's reader does that for each change that it sees, but has nothing to compare its first
//! answer with. So that answer is compared with the task's last apply, before the task may use it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};

use super::{Pipeline, Precedent};
use crate::files::blocking;
use crate::task::{GoneEntries, HiddenEntries};

/// The clones of a pipeline share it, and so do those that replace it.
#[derive(Default)]
pub(super) struct Vetting {
    /// One check at a time.
    turn: Mutex<()>,
    pub state: watch::Sender<VettingState>,
}

#[derive(Clone, Default)]
pub(super) enum VettingState {
    #[default]
    Done,
    Due(Arc<Precedent>),
    Hidden {
        precedent: Arc<Precedent>,
        entries: Arc<HiddenEntries>,
        since: Timestamp,
    },
}

impl Pipeline {
    /// Gives no inputs until `vet` has compared the catalog with `precedent`.
    pub fn expect(&self, precedent: &Arc<Precedent>) {
        let can_hide = self.subscriptions.iter().any(|it| self.catalogs.can_hide(&it.query));
        let is_due = can_hide && self.policy.protect && precedent.is_stored();
        let due = is_due.then(|| VettingState::Due(precedent.clone()));
        self.vetting.state.send_replace(due.unwrap_or_default());
    }

    /// Takes what is hidden to be gone, as a person has decided.
    pub fn forget_hidden(&self) {
        if self.hidden().is_some() {
            self.vetting.state.send_replace(VettingState::Done);
        }
    }

    /// It does nothing until every catalog has answered, and nothing once all is accounted for.
    pub async fn vet(&self) {
        let _turn = self.vetting.turn.lock().await;
        let (precedent, known, since) = match self.vetting.state.borrow().clone() {
            VettingState::Done => return,
            VettingState::Due(precedent) => (precedent, None, Timestamp::now()),
            VettingState::Hidden { precedent, entries, since } => (precedent, Some(entries), since),
        };
        let (pipeline, last, before) = (self.clone(), precedent.clone(), known.clone());
        let gone = blocking(move || {
            let now = pipeline.screened(&last).ok()?;
            let wanted = |id: &str| before.as_ref().is_none_or(|it| it.ids.contains(id));
            Some(last.entries(&now).gone(&now, &pipeline.watches, wanted))
        });
        let Some(gone) = gone.await else { return };

        let (mut ids, mut reason) = (BTreeSet::new(), None);
        for GoneEntries { answer, data, ids: own } in gone {
            let one = &self.subscriptions[answer];
            // The permission may have come back since the answer was read, so it is read again.
            let confirm = async {
                self.catalogs.confirm_gone(&one.query, &data).await?;
                one.watch.refresh().await
            };
            if let Err(error) = confirm.await {
                ids.extend(own);
                reason.get_or_insert(error.to_string());
            }
        }
        let state = reason.map(|reason| {
            let entries = Arc::new(HiddenEntries { ids, reason });
            VettingState::Hidden { precedent, entries, since }
        });
        // A person may have let them go meanwhile.
        if known.is_none() || self.hidden().is_some() {
            self.vetting.state.send_replace(state.unwrap_or_default());
        }
    }

    pub(super) fn hidden(&self) -> Option<(Arc<HiddenEntries>, Timestamp)> {
        match &*self.vetting.state.borrow() {
            VettingState::Hidden { entries, since, .. } => Some((entries.clone(), *since)),
            _ => None,
        }
    }
}
