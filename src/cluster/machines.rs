//! This member's part in keeping the machines. One member keeps them all: whichever first takes
//! their lock, for as long as it has the newest definitions of the sets.

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::engine::daemon::{Handle, Ownership};
use crate::machines::Fleet;

/// The sets' place among the tasks of a configuration. No task can have this name.
pub const ALL_SETS: &str = "machine sets";
const RETRY: std::time::Duration = std::time::Duration::from_secs(1);

/// It lasts from when this member has the lock until its last run for a machine has ended.
pub struct MachineDuty {
    leave: CancellationToken,
    task: JoinHandle<()>,
}

impl MachineDuty {
    pub fn begin(
        fleet: Fleet,
        daemon: Handle,
        ownership: Ownership,
        leave: CancellationToken,
    ) -> Self {
        let told = leave.clone();
        let task = tokio::spawn(async move {
            let Ok(engine) = daemon.engine().await else { return };
            match fleet.keep(engine, ownership, told).await {
                Ok(keeping) => keeping.await,
                Err(error) => {
                    tracing::warn!(%error, "cannot take the machines over yet");
                    tokio::time::sleep(RETRY).await;
                }
            }
        });
        Self { leave, task }
    }

    pub fn leave(&self) {
        self.leave.cancel();
    }

    /// Safe to cancel; it must not be called again once it has returned.
    pub async fn ended(&mut self) {
        _ = (&mut self.task).await;
    }
}
