//! The routes of configuration versions, runs, plans and outputs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::resources::{Resource, Resources};
use super::wire::{Answer, Attribute, NOT_FOUND, Refusal, Reply, Request, created, require};
use super::{Service, State, worker};

const VERSIONS: &str = "configuration-versions";
const OUTPUTS: &str = "state-version-outputs";

const VERSION: &[Attribute] =
    &[("auto-queue-runs", Value::is_boolean), ("speculative", Value::is_boolean)];

const RUN: &[Attribute] = &[
    ("message", Value::is_string),
    ("auto-apply", Value::is_boolean),
    ("plan-only", Value::is_boolean),
    ("is-destroy", Value::is_boolean),
    ("refresh", Value::is_boolean),
    ("allow-empty-apply", Value::is_boolean),
    ("terraform-version", Value::is_string),
    ("variables", |list| {
        let fits = |one: &Value| one["key"].is_string() && one["value"].is_string();
        list.as_array().is_some_and(|list| list.iter().all(fits))
    }),
];

pub fn route(service: &Arc<Service>, state: &mut State, request: &Request) -> Reply {
    let all = &mut state.all;
    if let [kind, id, ..] = request.path {
        all.find(kind, id).ok_or(NOT_FOUND)?;
    }
    match (request.method, request.path) {
        ("POST", ["workspaces", id, VERSIONS]) => create_version(service, all, id, request),
        ("GET", ["workspaces", id, VERSIONS]) => request.list(all, all.owned(VERSIONS, id).rev()),
        ("GET", [VERSIONS, id]) => {
            // An upload is taken in later: here, after the first look at it.
            let answer = request.one(all, &all[id]);
            if all[id].private["received"] == true && all[id].text("status") == "pending" {
                let version = all[id].set(json!({ "status": "uploaded" })).clone();
                if !version.is("speculative") {
                    all[&version.owner].relate("current-configuration-version", VERSIONS, id);
                }
            }
            answer
        }
        ("POST", ["runs"]) => {
            let id = create_run(service, all, request)?;
            state.workers.push(worker::start(service, &id));
            created(&state.all[&id])
        }
        ("GET", ["workspaces", id, "runs"]) => {
            request.list(all, all.owned("runs", id).rev().filter(|run| is_listed(run, request)))
        }
        ("GET", ["runs" | "plans" | "applies" | "state-versions", id]) => {
            request.one(all, &all[id])
        }
        ("GET", ["runs", id, phase @ ("plan" | "apply")]) => {
            request.one(all, &all[&all[id].related(phase).ok_or(NOT_FOUND)?])
        }
        ("POST", ["runs", id, "actions", verb @ ("apply" | "discard" | "cancel")]) => {
            let allowed = ask(&mut all[id], verb);
            allowed
                .then_some(Answer::Empty(202))
                .ok_or(Refusal::Status(409, "transition not allowed"))
        }
        ("GET", ["plans", id, "json-output"]) => plan_json(service, &all[id]),
        ("GET", ["runs", id, "plan", "json-output"]) => {
            plan_json(service, &all[&all[id].related("plan").unwrap()])
        }
        ("GET", ["workspaces", id, "current-state-version"]) => {
            request.one(all, &all[&all[id].related("current-state-version").ok_or(NOT_FOUND)?])
        }
        ("GET", ["workspaces", id, "current-state-version-outputs"]) => {
            let version = all[id].related("current-state-version").ok_or(NOT_FOUND)?;
            request.list(all, all.owned(OUTPUTS, &version))
        }
        ("GET", ["state-versions", id, "outputs"]) => request.list(all, all.owned(OUTPUTS, id)),
        ("GET", [OUTPUTS, id]) => {
            // The only route that gives a sensitive output's value.
            let mut data = all[id].shown();
            data["attributes"] = all[id].attributes.clone();
            Ok(Answer::Document(200, json!({ "data": data })))
        }
        _ => Err(Refusal::Misuse("no such route, or one that tfsync must never use".to_owned())),
    }
}

/// What can be done to a run with this status.
pub fn actions(status: &str) -> Value {
    let confirmable = matches!(status, "planned" | "policy_checked");
    json!({
        "is-confirmable": confirmable,
        "is-discardable": confirmable || matches!(status, "pending" | "policy_override"),
        "is-cancelable": matches!(status, "planning" | "applying"),
        "is-force-cancelable": false,
    })
}

pub fn is_final(run: &Resource) -> bool {
    ["applied", "planned_and_finished", "errored", "discarded", "canceled", "policy_soft_failed"]
        .contains(&run.text("status"))
}

/// Leaves `verb` for the run's worker, if its status allows that.
pub fn ask(run: &mut Resource, verb: &str) -> bool {
    let actions = &run.attributes["actions"];
    let allowed = match verb {
        "apply" => actions["is-confirmable"] == true,
        "discard" => actions["is-discardable"] == true,
        "cancel" => actions["is-cancelable"] == true,
        _ => run.text("status") == "policy_override",
    };
    if allowed && run.private["asked"].is_null() {
        run.private["asked"] = json!(verb);
    }
    allowed
}

/// Plan-only runs are listed only on request.
fn is_listed(run: &Resource, request: &Request) -> bool {
    let operation = match (run.is("plan-only"), run.is("is-destroy")) {
        (true, _) => "plan_only",
        (_, true) => "destroy",
        _ => "plan_and_apply",
    };
    let passes = |filter: &str, value: &str, default: bool| match request.parameter(filter) {
        "" => default,
        list => list.split(',').any(|one| one == value),
    };
    passes("filter[operation]", operation, !run.is("plan-only"))
        && passes("filter[status]", run.text("status"), true)
        && passes("filter[status_group]", if is_final(run) { "final" } else { "non_final" }, true)
        && run.text("message").contains(request.parameter("search[basic]"))
}

fn create_version(service: &Service, all: &mut Resources, id: &str, request: &Request) -> Reply {
    let attributes = request.attributes(VERSIONS, VERSION)?;
    require(attributes["auto-queue-runs"] == false, "the upload would start a run of its own")?;
    let defaults = json!({ "status": "pending", "source": "tfe-api", "speculative": false });
    let mut version = all.add(VERSIONS, id, defaults).set(attributes).clone();
    let url = service.archive_url(&version.id, "upload");
    created(version.set(json!({ "upload-url": url })))
}

fn create_run(
    service: &Service,
    all: &mut Resources,
    request: &Request,
) -> Result<String, Refusal> {
    let attributes = request.attributes("runs", RUN)?;
    let workspace = request.related("workspace", "workspaces")?.unwrap_or_default();
    let workspace = all.find("workspaces", workspace).ok_or(NOT_FOUND)?.clone();
    let version = request.related("configuration-version", VERSIONS)?.map(str::to_owned);
    let version = version.or(workspace.related("current-configuration-version"));
    let version = all.find(VERSIONS, &version.unwrap_or_default()).ok_or(NOT_FOUND)?.clone();
    require(version.owner == workspace.id, "the configuration is another workspace's")?;
    require(version.text("status") == "uploaded", "the configuration is still being processed")?;

    let defaults = json!({
        "status": "pending", "actions": actions("pending"), "has-changes": false, "source": "tfe-api",
        "message": "Queued manually via the Terraform Enterprise API", "is-destroy": false,
        "auto-apply": workspace.is("auto-apply"), "plan-only": version.is("speculative"),
    });
    let run = all.add("runs", &workspace.id, defaults).set(attributes).clone();
    let id = run.id.clone();
    if version.is("speculative") && !run.is("plan-only") {
        all.remove(&id);
        require(false, "a speculative configuration can only be planned")?;
    }
    for (name, kind) in [("plan", "plans"), ("apply", "applies")] {
        let phase = all.add(kind, &workspace.id, json!({ "status": "pending" }));
        let phase_id = phase.id.clone();
        phase.set(json!({ "log-read-url": service.archive_url(&phase_id, "log") }));
        all[&id].relate(name, kind, &phase_id);
    }
    all[&id].relate("workspace", "workspaces", &workspace.id);
    all[&id].relate("configuration-version", VERSIONS, &version.id);
    // A run keeps the variables that its workspace had when it was made.
    let variables = all.owned("vars", &workspace.id).map(|one| one.attributes.clone()).collect();
    all[&id].private["variables"] = variables;
    Ok(id)
}

fn plan_json(service: &Service, plan: &Resource) -> Reply {
    Ok(match plan.text("status") {
        "finished" => Answer::Redirect(service.archive_url(&plan.id, "plan.json")),
        _ => Answer::Empty(204),
    })
}
