//! The routes of workspaces, their tags and variables, and agent pools.

use serde_json::{Value, json};

use super::ORGANIZATION;
use super::resources::{Resource, Resources};
use super::wire::{Answer, Attribute, NOT_FOUND, Refusal, Reply, Request, created, require};

const WORKSPACE: &[Attribute] = &[
    ("name", Value::is_string),
    ("description", Value::is_string),
    ("auto-apply", Value::is_boolean),
    ("allow-destroy-plan", Value::is_boolean),
    ("execution-mode", Value::is_string),
    ("agent-pool-id", Value::is_string),
    ("terraform-version", Value::is_string),
    ("working-directory", Value::is_string),
    ("source-name", Value::is_string),
    ("source-url", Value::is_string),
    ("setting-overwrites", Value::is_object),
    ("structured-run-output-enabled", Value::is_boolean),
];

const VARIABLE: &[Attribute] = &[
    ("key", Value::is_string),
    ("value", Value::is_string),
    ("description", Value::is_string),
    ("category", |value| value == "terraform" || value == "env"),
    ("hcl", Value::is_boolean),
    ("sensitive", Value::is_boolean),
];

pub fn route(all: &mut Resources, request: &Request) -> Reply {
    if let ["workspaces", id, ..] = request.path {
        all.find("workspaces", id).ok_or(NOT_FOUND)?;
    }
    match (request.method, request.path) {
        (_, ["organizations", name, ..]) if *name != ORGANIZATION => Err(NOT_FOUND),
        ("GET", ["organizations", name]) => {
            let data =
                json!({ "type": "organizations", "id": name, "attributes": { "name": name } });
            Ok(Answer::Document(200, json!({ "data": data })))
        }
        ("GET", ["organizations", _, "agent-pools"]) => {
            let pools = all.of_kind("agent-pools");
            request
                .list(all, pools.filter(|pool| pool.text("name").contains(request.parameter("q"))))
        }
        ("GET", ["organizations", _, "workspaces", name]) => {
            request.one(all, all.workspace(name).ok_or(NOT_FOUND)?)
        }
        ("GET", ["organizations", _, "workspaces"]) => {
            let wanted = request.parameter("search[name]");
            request
                .list(all, all.of_kind("workspaces").filter(|it| it.text("name").contains(wanted)))
        }
        ("POST", ["organizations", _, "workspaces"]) => create(all, request),
        ("GET", ["workspaces", id]) => request.one(all, &all[id]),
        ("PATCH", ["workspaces", id]) => {
            configure(all, id, request.attributes("workspaces", WORKSPACE)?)?;
            request.one(all, &all[id])
        }
        ("GET", ["workspaces", id, "relationships", "tags"]) => {
            let names = all[id].attributes["tag-names"].as_array().unwrap().iter().enumerate();
            let tags = names.map(|(index, name)| {
                json!({ "type": "tags", "id": format!("tag-{index}"), "attributes": { "name": name } })
            });
            Ok(Answer::Document(200, request.page(tags.collect())))
        }
        ("POST", ["workspaces", id, "relationships", "tags"]) => {
            require(request.body["data"].is_array(), "data must be a list of tags")?;
            tag(&mut all[id], &request.body["data"]).map(|()| Answer::Empty(204))
        }
        ("GET", ["workspaces", id, "vars"]) => request.list(all, all.owned("vars", id)),
        ("POST", ["workspaces", id, "vars"]) => create_variable(all, id, request),
        ("PATCH", ["workspaces", _, "vars", id]) => {
            let was_sensitive = all.find("vars", id).ok_or(NOT_FOUND)?.is("sensitive");
            let attributes = request.attributes("vars", VARIABLE)?;
            require(request.body["data"]["id"] == *id, "data.id must repeat the id")?;
            require(!was_sensitive || attributes["sensitive"] != false, "it must stay sensitive")?;
            all[id].set(attributes);
            request.one(all, &all[id])
        }
        ("DELETE", ["workspaces", _, "vars", id]) => {
            all.find("vars", id).ok_or(NOT_FOUND)?;
            all.remove(id);
            Ok(Answer::Empty(204))
        }
        _ => Err(Refusal::Misuse("no such route, or one that tfsync must never use".to_owned())),
    }
}

/// A workspace with the service's defaults.
pub fn add<'a>(all: &'a mut Resources, name: &str) -> &'a mut Resource {
    let defaults = json!({
        "name": name, "description": null, "auto-apply": false, "execution-mode": "remote",
        "locked": false, "vcs-repo": null, "tag-names": [], "terraform-version": "1.14.3",
        "working-directory": null, "source-name": null, "structured-run-output-enabled": true,
        "resource-count": 0,
    });
    let workspace = all.add("workspaces", "", defaults);
    for name in
        ["current-run", "current-configuration-version", "current-state-version", "agent-pool"]
    {
        workspace.relationships[name] = json!({ "data": null });
    }
    workspace
}

pub fn add_variable<'a>(all: &'a mut Resources, workspace: &str) -> &'a mut Resource {
    let defaults = json!({ "value": "", "description": null, "hcl": false, "sensitive": false });
    all.add("vars", workspace, defaults)
}

fn create(all: &mut Resources, request: &Request) -> Reply {
    let attributes = request.attributes("workspaces", WORKSPACE)?;
    let name = attributes["name"].as_str().unwrap_or_default();
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    require(!name.is_empty() && name.chars().all(fits), "the name is invalid")?;
    if all.workspace(name).is_some() {
        return Err(Refusal::Status(422, "Name has already been taken"));
    }
    let id = add(all, name).id.clone();
    let tags = &request.body["data"]["relationships"]["tags"]["data"];
    let made = configure(all, &id, attributes).and_then(|()| tag(&mut all[&id], tags));
    made.inspect_err(|_| all.remove(&id))?;
    created(&all[&id])
}

fn configure(all: &mut Resources, id: &str, attributes: Value) -> Result<(), Refusal> {
    let mut workspace = all[id].clone();
    let pool = attributes["agent-pool-id"].as_str().map(str::to_owned);
    workspace.set(attributes);
    match (workspace.text("execution-mode"), pool) {
        ("agent", Some(pool)) => {
            all.find("agent-pools", &pool).ok_or(Refusal::Status(422, "Agent pool not found"))?;
            workspace.relate("agent-pool", "agent-pools", &pool);
        }
        ("agent", None) => require(workspace.related("agent-pool").is_some(), "it needs a pool")?,
        ("remote" | "local", None) => workspace.relationships["agent-pool"]["data"] = Value::Null,
        _ => require(false, "the mode is unknown, or takes no pool")?,
    }
    all[id] = workspace;
    Ok(())
}

fn tag(workspace: &mut Resource, tags: &Value) -> Result<(), Refusal> {
    let names = workspace.attributes["tag-names"].as_array_mut().unwrap();
    for tag in tags.as_array().into_iter().flatten() {
        let name = &tag["attributes"]["name"];
        require(tag["type"] == "tags" && name.is_string(), "a tag needs its type and a name")?;
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    Ok(())
}

fn create_variable(all: &mut Resources, workspace: &str, request: &Request) -> Reply {
    let new = request.attributes("vars", VARIABLE)?;
    let identity = ["key", "category"];
    require(identity.iter().all(|key| new[key].is_string()), "it needs a key and a category")?;
    let same = |old: &Resource| identity.iter().all(|key| old.attributes[key] == new[key]);
    if all.owned("vars", workspace).any(same) {
        return Err(Refusal::Status(422, "Key has already been taken"));
    }
    created(add_variable(all, workspace).set(new))
}
