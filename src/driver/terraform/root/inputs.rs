//! Has Terraform compute a root's inputs, as the output of a module that changes nothing.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use super::Sidecar;
use crate::driver::source::{blocks, is_loaded_values, is_terraform};
use crate::driver::terraform::backend::LOCAL_STATE;
use crate::driver::terraform::scratch::Scratch;
use crate::driver::terraform::session::{RootLocation, Session};
use crate::driver::terraform::{DATA_DIR, Terraform, task_dir};
use crate::driver::{DriverError, Job, Transcript};
use crate::files::{self, blocking, cannot};
use crate::render::{ROOT_INPUTS, file_names};
use crate::sensitive::scalars;
use crate::task::Outputs;
use crate::{hcl2, secrets};

pub async fn write(terraform: &Terraform, job: &Job, sidecar: &Sidecar) -> Result<(), DriverError> {
    let values = evaluate(terraform, job).await?;
    Ok(files::write_whole(&sidecar.dir.join(ROOT_INPUTS), values.as_bytes(), 0o600)?)
}

/// The text of a variable file, with a line for each input.
pub async fn evaluate(terraform: &Terraform, job: &Job) -> Result<String, DriverError> {
    // A function that reads a file finds the root's.
    let scratch = Scratch::mirror(job.task.run_dir(), |name| {
        let name = name.to_string_lossy();
        is_terraform(&name)
            || is_loaded_values(&name)
            || [DATA_DIR, LOCAL_STATE].iter().any(|own| name.starts_with(own))
            || file_names().any(|own| Path::new(own).starts_with(&*name))
    })?;
    let (dir, root) = (scratch.dir().to_owned(), job.root.clone());
    blocking(move || task_dir::write(&dir, &root)).await?;
    if !job.root.marks.is_empty() && terraform.is_at_least(1, 4) {
        files::write_transient(
            &scratch.dir().join("marks.tf"),
            marks_probe(job).as_bytes(),
            0o600,
        )?;
    }
    // Nobody should take this for the run's own apply.
    let job = Job { transcript: Transcript::default(), is_trial: true, ..job.clone() };
    let session = Session::new(terraform, &job, RootLocation::Evaluation(scratch.dir().to_owned()));
    session.evaluate().await.map_err(|error| match error {
        DriverError::Failed { diagnostics, may_have_changed, .. } => DriverError::Failed {
            command: "computing the inputs".to_owned(),
            diagnostics,
            may_have_changed,
        },
        error => error,
    })?;
    let file = scratch.dir().join(LOCAL_STATE);
    let state = std::fs::read(&file).map_err(cannot("read", &file))?;
    let values = blocking(move || assignments(&state)).await;
    values.map_err(|source| DriverError::Unreadable { command: "apply", source })
}

/// A resource whose state shows which parts of the inputs Terraform has computed from a secret.
fn marks_probe(job: &Job) -> String {
    let may_have_secret =
        |source: &str| ["var", Outputs::VARIABLE].iter().any(|it| source.contains(it));
    let inputs = job.task.expressions.iter().flatten();
    let names = inputs.filter(|(_, source)| source.as_str().is_some_and(may_have_secret));
    let entries = String::from_iter(names.map(|(name, _)| format!("\"{name}\" = local.{name}, ")));
    format!("resource \"terraform_data\" \"marks\" {{ triggers_replace = {{ {entries}}} }}\n")
}

/// The text of each part that the state of `marks_probe` calls sensitive.
fn secrets_in_probe(state: &Value) -> Vec<String> {
    let probe = &state["resources"][0]["instances"][0];
    let part = |path: &Value| {
        let mut steps = blocks(path).iter().skip(1).map(|step| &step["value"]);
        steps.try_fold(&probe["attributes"]["triggers_replace"]["value"], |value, step| match step
            .get("value")
            .unwrap_or(step)
        {
            Value::String(key) => value.get(key),
            index => value.get(usize::try_from(index.as_u64()?).ok()?),
        })
    };
    let paths = probe["sensitive_attributes"].as_array().into_iter().flatten();
    paths.filter_map(part).flat_map(scalars).collect()
}

/// A variable file can carry no marks, so from now on what was marked is masked as text.
fn assignments(state: &[u8]) -> serde_json::Result<String> {
    let state: Value = serde_json::from_slice(state)?;
    secrets::remember_all(secrets_in_probe(&state));
    let json = state["outputs"]["inputs"]["value"].as_str().unwrap_or_default();
    let values: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
    Ok(values
        .iter()
        .map(|(name, value)| format!("{name} = {}\n", hcl2::from_json(value.get())))
        .collect())
}
