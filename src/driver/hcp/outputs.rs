//! What a workspace's current state has for the tasks that depend on it.

use std::time::{Duration, Instant};

use reqwest::StatusCode;

use super::transport::HcpApi;
use super::workspace::RemoteWorkspace;
use crate::driver::DriverError;
use crate::task::Outputs;

/// The service takes a while to read a new state, and answers 503 until it has.
const STATE_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn read(
    api: &HcpApi<'_>,
    workspace: &RemoteWorkspace,
) -> Result<Option<Outputs>, DriverError> {
    let what = format!("read the outputs of the workspace {}", workspace.name);
    let (path, since) = (workspace.path("/current-state-version-outputs"), Instant::now());
    let all = loop {
        match api.list(&what, &path).await {
            Err(error) if error.is_not_found() && !workspace.names_state() => return Ok(None),
            Err(error)
                if error.status == Some(StatusCode::SERVICE_UNAVAILABLE)
                    && since.elapsed() < STATE_TIMEOUT => {}
            result => break result?,
        }
    };
    let Some(mut output) = all.into_iter().find(|it| it.text("name") == "tfsync") else {
        return Ok(None);
    };
    // The list leaves sensitive values out.
    if output.attributes["value"].is_null() {
        output = api.get(&what, &format!("state-version-outputs/{}", output.id)).await?;
    }
    serde_json::from_value(output.attributes["value"].clone()).map(Some).map_err(|_| {
        DriverError::Service(format!("cannot {what}: `tfsync` is withheld, or is not tfsync's own"))
    })
}
