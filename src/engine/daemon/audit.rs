//! Writes the audit trail.

use std::time::Duration;

use super::Handle;
use crate::task::AuditEntry;

/// How long a command waits for its entry. The log has it in any case, and an outage of the store
/// must not keep anybody from cancelling a run.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

impl Handle {
    /// Says whether the store has the entry now.
    pub async fn audit(&self, entry: &AuditEntry) -> bool {
        let Ok(engine) = self.engine().await else { return false };
        let (store, entry) = (engine.runner.store, entry.clone());
        let write = tokio::spawn(async move {
            let written = store.audit(&entry).await;
            written.inspect_err(|error| tracing::error!(%error, action = entry.action, "the audit trail lacks a command")).is_ok()
        });
        matches!(tokio::time::timeout(WRITE_TIMEOUT, write).await, Ok(Ok(true)))
    }
}
