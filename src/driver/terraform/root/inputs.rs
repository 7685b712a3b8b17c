//! Has Terraform compute a root's inputs, as the output of a module that has no resources.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::Sidecar;
use crate::driver::terraform::backend::LOCAL_STATE;
use crate::driver::terraform::session::{RootLocation, Session};
use crate::driver::terraform::{Terraform, scratch, task_dir};
use crate::driver::{DriverError, Job, Transcript};
use crate::files::{self, blocking, cannot};
use crate::hcl2;
use crate::render::ROOT_INPUTS;

/// The file with the digest of the job whose inputs the sidecar has.
const MARKER: &str = "inputs";

pub async fn write(terraform: &Terraform, job: &Job, sidecar: &Sidecar) -> Result<(), DriverError> {
    let (marker, digest) = (sidecar.dir.join(MARKER), job.digest.to_string());
    if files::holds(&marker, digest.as_bytes()) && sidecar.dir.join(ROOT_INPUTS).exists() {
        return Ok(());
    }
    files::remove_if_present(&marker)?;
    let values = evaluate(terraform, job).await?;
    files::write_whole(&sidecar.dir.join(ROOT_INPUTS), values.as_bytes(), 0o600)?;
    Ok(files::write_whole(&marker, digest.as_bytes(), 0o600)?)
}

/// The text of a variable file, with a line for each input.
pub async fn evaluate(terraform: &Terraform, job: &Job) -> Result<String, DriverError> {
    let scratch = scratch::private_dir()?;
    let (dir, root) = (scratch.path().to_owned(), job.root.clone());
    blocking(move || task_dir::write(&dir, &root)).await?;
    // Nobody should take this for the run's own apply.
    let job = Job { transcript: Transcript::default(), is_trial: true, ..job.clone() };
    let session =
        Session::new(terraform, &job, RootLocation::Evaluation(scratch.path().to_owned()));
    session.evaluate().await.map_err(|error| match error {
        DriverError::Failed { diagnostics, may_have_changed, .. } => DriverError::Failed {
            command: "computing the inputs".to_owned(),
            diagnostics,
            may_have_changed,
        },
        error => error,
    })?;
    let file = scratch.path().join(LOCAL_STATE);
    let state = std::fs::read(&file).map_err(cannot("read", &file))?;
    let values = blocking(move || assignments(&state)).await;
    values.map_err(|source| DriverError::Unreadable { command: "apply", source })
}

fn assignments(state: &[u8]) -> serde_json::Result<String> {
    let state: Value = serde_json::from_slice(state)?;
    let json = state["outputs"]["inputs"]["value"].as_str().unwrap_or_default();
    let values: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
    Ok(values
        .iter()
        .map(|(name, value)| format!("{name} = {}\n", hcl2::from_json(value.get())))
        .collect())
}
