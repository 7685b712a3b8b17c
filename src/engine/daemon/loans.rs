//! Lends the scheduler's slots to runs that are not a task's, so that one limit holds for them all
//! and a stop waits for them too.

use tokio::sync::oneshot;

use super::{Daemon, Handle, Stopped};
use crate::engine::scheduler::Event;

/// Dropping it gives the slot back.
pub struct Slot(Handle);

impl Handle {
    /// Waits in line, behind every task that is due.
    pub async fn slot(&self) -> Result<Slot, Stopped> {
        let (borrower, slot) = oneshot::channel();
        self.send(move |daemon| {
            daemon.borrowers.push_back(borrower);
            daemon.lend();
        })?;
        slot.await.map_err(|_| Stopped)
    }
}

impl Daemon {
    pub(super) fn lend(&mut self) {
        while let Some(borrower) = self.borrowers.pop_front_if(|_| self.scheduler.lend()) {
            _ = borrower.send(Slot(self.handle()));
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        _ = self.0.send(|daemon| daemon.tell(Event::Returned));
    }
}
