//! The log's line for each command, which has all that its entry in the audit trail has at first.

use axum::http::Method;

use crate::api::error_code::ErrorCode;
use crate::task::{AuditEntry, Caller};

/// A refused client chooses the path, and must not fill the log with it.
const MAX_PATH_CHARS: usize = 400;

pub fn command(
    entry: &AuditEntry,
    caller: &Caller,
    method: &Method,
    path: &str,
    refusal: Option<ErrorCode>,
) {
    let (AuditEntry { actor, action, task, hold, reason, .. }, path) =
        (entry, String::from_iter(path.chars().take(MAX_PATH_CHARS)));
    match refusal {
        None => {
            tracing::info!(%caller, %method, path, actor, action, task, hold, reason, "command allowed")
        }
        Some(code) => {
            tracing::info!(%caller, %method, path, %code, actor, action, task, hold, reason, "command refused")
        }
    }
}
