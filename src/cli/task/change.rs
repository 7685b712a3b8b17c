//! `task create`, `enable`, `disable` and `delete`. What a person approves is what is applied: the
//! daemon refuses a plan whose inputs have moved, and the person is shown the new one.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::ErrorCode;
use crate::cli::client::{ApiClient, ClientError, ConnectionFlags};
use crate::cli::dialogue::{ApprovalFlags, Problem, UnableTo, connect, detail, heading};
use crate::cli::output::complain;
use crate::config::task_file::{self, TaskFile};
use crate::sensitive::{self, MASK};
use crate::task::TaskName;

pub async fn create(
    path: Option<&Path>,
    approval: ApprovalFlags,
    connection: &ConnectionFlags,
) -> Result<(), Problem> {
    let missing = || Problem::usage("no task file provided", "Name one with -task-file.");
    let (file, warnings) =
        task_file::read(path.ok_or_else(missing)?).unable_to("read task file")?;
    warnings.iter().for_each(|warning| complain(&format!("{warning}\n")));
    let body = request(&file)?;
    let shown = without_secrets(&body);
    let (name, client) = (&file.name, &connect(connection)?);
    let change =
        PlannedCall { client, name, method: Method::POST, path: "/v1/tasks".to_owned(), body };

    loop {
        heading(&format!("Inspecting changes to resource if creating task '{name}'...\n"));
        let (plan, answer) = change.inspect("run").await?;
        detail(&format!("Request ID: {}\nRequest Payload:\n{shown:#}\n\n", request_id(&answer)));
        detail(&format!("Plan:\n{}\n\n", plan.plan.trim_end()));
        if !change.ask(approval, "Creating")? {
            return Ok(());
        }
        heading(&format!("Creating and running task '{name}'..."));
        detail("This can take a while. Ending this command does not stop it.\n\n");
        let applied = change.apply(&plan, approval).await.unable_to(format!("create '{name}'"))?;
        if let Some(answer) = applied {
            heading(&format!("Task '{name}' created"));
            detail(&format!("Request ID: '{}'", request_id(&answer)));
            return Ok(());
        }
    }
}

pub async fn enable(
    client: &ApiClient,
    name: &TaskName,
    approval: ApprovalFlags,
) -> Result<(), Problem> {
    let (path, body) = (format!("/v1/tasks/{name}"), json!({"enabled": true}));
    let change = PlannedCall { client, name, method: Method::PATCH, path, body };
    let action = format!("enable '{name}'");
    loop {
        heading(&format!("Inspecting changes to resource if enabling '{name}'...\n"));
        let (plan, _) = change.inspect("inspect").await?;
        detail(&format!("{}\n\n", plan.plan.trim()));
        if !plan.changes_present {
            change.send("").await.unable_to(&action)?;
            break;
        }
        if !change.ask(approval, "Enabling")? {
            return Ok(());
        }
        heading(&format!("Enabling and running '{name}'...\n"));
        if change.apply(&plan, approval).await.unable_to(&action)?.is_some() {
            break;
        }
    }
    heading(&format!("'{name}' enable complete!"));
    Ok(())
}

pub async fn disable(client: &ApiClient, name: &TaskName) -> Result<(), Problem> {
    heading(&format!("Waiting to disable '{name}'...\n"));
    let (path, body) = (format!("/v1/tasks/{name}"), json!({"enabled": false}));
    client.call(Method::PATCH, &path, Some(&body)).await.unable_to(format!("disable '{name}'"))?;
    heading(&format!("'{name}' disable complete!"));
    Ok(())
}

pub async fn delete(
    client: &ApiClient,
    name: &TaskName,
    approval: ApprovalFlags,
) -> Result<(), Problem> {
    let kept = "Its infrastructure and its Terraform state stay. A run in progress ends first.";
    if !approval.ask(&format!("Do you want to delete '{name}'?"), kept)? {
        heading(&format!("Cancelled deleting task '{name}'"));
        return Ok(());
    }
    heading(&format!("Marking task '{name}' for deletion...\n"));
    let path = format!("/v1/tasks/{name}");
    client.call(Method::DELETE, &path, None).await.unable_to(format!("delete '{name}'"))?;
    heading(&format!("Task '{name}' has been marked for deletion and goes once it is idle."));
    Ok(())
}

pub async fn destroy(
    client: &ApiClient,
    name: &TaskName,
    approval: ApprovalFlags,
) -> Result<(), Problem> {
    let path = format!("/v1/tasks/{name}?destroy=true");
    let change = PlannedCall { client, name, method: Method::DELETE, path, body: Value::Null };
    loop {
        heading(&format!("Inspecting changes to resource if destroying '{name}'...\n"));
        let (plan, _) = change.inspect("inspect").await?;
        detail(&format!("{}\n\n", plan.plan.trim()));
        if !change.ask(approval, "Deleting")? {
            return Ok(());
        }
        heading(&format!("Destroying the resources of '{name}'...\n"));
        if change.apply(&plan, approval).await.unable_to(format!("destroy '{name}'"))?.is_some() {
            heading(&format!("Task '{name}' has been destroyed and deleted."));
            return Ok(());
        }
    }
}

/// The body that creates the task.
fn request(file: &TaskFile) -> Result<Value, Problem> {
    let mut task = Value::Object(file.task.clone());
    let names = Vec::from_iter(file.from_files.iter().map(|(name, _)| name.as_str()));
    for name in &names {
        task["variables"][name] = file.from_files.source(name).map(|it| it.text.clone()).into();
    }
    if !names.is_empty() {
        let written = task["hidden_variables"].as_array().into_iter().flatten().cloned();
        let from_files = names.into_iter().map(Value::from);
        task["hidden_variables"] = written.chain(from_files).collect();
    }
    Ok(json!({"task": task}))
}

/// For printing: any variable may be a secret, whether it comes from a file or not, and so may
/// a hook's URL or arguments.
fn without_secrets(body: &Value) -> Value {
    let mut body = sensitive::redact("", body);
    if let Some(Value::Object(hooks)) = body["task"].get_mut("hook") {
        hooks.values_mut().for_each(|value| *value = MASK.into());
    }
    if let Some(Value::Object(variables)) = body["task"].get_mut("variables") {
        variables.values_mut().for_each(|value| *value = MASK.into());
    }
    body
}

fn request_id(answer: &Value) -> &str {
    answer["request_id"].as_str().unwrap_or_default()
}

/// A request that is sent first to be planned, and then to be applied.
struct PlannedCall<'a> {
    client: &'a ApiClient,
    name: &'a TaskName,
    method: Method,
    path: String,
    body: Value,
}

#[derive(Deserialize)]
struct InspectionReply {
    changes_present: bool,
    plan: String,
    /// The digest of the plan's inputs. A CTS daemon gives none.
    digest: Option<String>,
}

impl PlannedCall<'_> {
    async fn send(&self, query: &str) -> Result<Value, ClientError> {
        let query = if self.path.contains('?') { &query.replacen('?', "&", 1) } else { query };
        let path = format!("{}{query}", self.path);
        self.client
            .call(self.method.clone(), &path, Some(&self.body).filter(|body| !body.is_null()))
            .await
    }

    /// The plan, which the answer has under `key`, and the answer.
    async fn inspect(&self, key: &str) -> Result<(InspectionReply, Value), Problem> {
        let action = format!("generate plan for '{}'", self.name);
        let answer = self.send("?run=inspect").await.unable_to(&action)?;
        Ok((InspectionReply::deserialize(&answer[key]).unable_to(&action)?, answer))
    }

    fn ask(&self, approval: ApprovalFlags, doing: &str) -> Result<bool, Problem> {
        let approved = approval.ask(
            &format!("{doing} the task will perform the actions described above."),
            &format!("Do you want to perform these actions for '{}'?", self.name),
        )?;
        if !approved {
            heading(&format!("Cancelled {} task '{}'", doing.to_lowercase(), self.name));
        }
        Ok(approved)
    }

    /// The answer, or `None` if the plan is out of date. `-auto-approve` approves any plan, so a
    /// catalog that never rests cannot hold up a script.
    async fn apply(
        &self,
        plan: &InspectionReply,
        approval: ApprovalFlags,
    ) -> Result<Option<Value>, ClientError> {
        let Some(digest) = plan.digest.as_ref().filter(|_| !approval.auto_approve) else {
            return self.send("?run=now").await.map(Some);
        };
        let digest = utf8_percent_encode(digest, NON_ALPHANUMERIC);
        match self.send(&format!("?run=now&digest={digest}")).await {
            Err(ClientError::Refused { code: ErrorCode::InputsMoved, message, .. }) => {
                heading("The catalog has moved since that plan, so nothing was applied.");
                detail(&format!("{message}\n\n"));
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }
}
