//! A stand-in for as much of HCP Terraform as Terraform's `remote` backend needs to keep state.

use std::collections::BTreeMap;
use std::future::IntoFuture;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::World;

/// Each workspace's state, which is empty until one is written.
type States = BTreeMap<String, Vec<u8>>;

pub struct RemoteBackend {
    states: Arc<Mutex<States>>,
    _runtime: Runtime,
}

impl RemoteBackend {
    /// From now on the world's Terraform finds it as the host `remote.test`.
    pub fn start(world: &World) -> Self {
        let (runtime, states) = (Runtime::new().unwrap(), Arc::<Mutex<States>>::default());
        let address = format!("127.0.0.1:{}", world.port("remote"));
        let listener = runtime.block_on(tokio::net::TcpListener::bind(&address)).unwrap();
        let (url, shared) = (format!("http://{address}"), states.clone());
        let host = format!(
            "host \"remote.test\" {{ services = {{ \"tfe.v2.1\" = \"{url}/api/v2/\" }} }}\n\
             credentials \"remote.test\" {{ token = \"test\" }}\n"
        );
        world.write("terraformrc", world.read("terraformrc") + &host);
        let serve = async move |method: Method, uri: Uri, body: String| {
            let body = serde_json::from_str(&body).unwrap_or_default();
            let answer = answer(&mut shared.lock().unwrap(), &url, &method, uri.path(), &body);
            let (status, answer) = match answer {
                Some(answer) => (StatusCode::OK, answer),
                // Terraform first offers to upload a state apart, and knows this refusal.
                None if method == Method::POST => {
                    let title = "param is missing or the value is empty: state";
                    (StatusCode::BAD_REQUEST, json!({ "errors": [{ "title": title }] }))
                }
                None => (StatusCode::NOT_FOUND, Value::Null),
            };
            (status, [("TFP-API-Version", "2.6")], answer.to_string())
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        Self { states, _runtime: runtime }
    }

    pub fn workspaces(&self) -> Vec<String> {
        self.states.lock().unwrap().keys().cloned().collect()
    }
}

fn answer(
    states: &mut States,
    url: &str,
    method: &Method,
    path: &str,
    body: &Value,
) -> Option<Value> {
    let data = |kind: &str, id: &str, attributes: Value| json!({ "type": kind, "id": id, "attributes": attributes });
    let workspace = |name: &str| {
        data(
            "workspaces",
            name,
            json!({ "name": name, "execution-mode": "local", "terraform-version": "latest" }),
        )
    };
    let version = |name: &str| {
        data(
            "state-versions",
            name,
            json!({ "hosted-state-download-url": format!("{url}/api/v2/state/{name}") }),
        )
    };
    let (steps, given) = (Vec::from_iter(path.split('/').skip(3)), &body["data"]["attributes"]);
    let found = match (method.as_str(), &steps[..]) {
        (_, ["ping"]) => Value::Null,
        (_, ["state", name]) => return serde_json::from_slice(states.get(*name)?).ok(),
        (_, [_, _, "entitlement-set"]) => {
            data("entitlement-sets", "all", json!({ "operations": false }))
        }
        ("GET", [_, _, "workspaces"]) => states.keys().map(|name| workspace(name)).collect(),
        ("POST", [_, _, "workspaces"]) => {
            states.insert(given["name"].as_str()?.to_owned(), Vec::new());
            workspace(given["name"].as_str()?)
        }
        (
            _,
            [_, _, "workspaces", name] | ["workspaces", name] | ["workspaces", name, "actions", _],
        ) => states.get(*name).map(|_| workspace(name))?,
        (_, [_, name, "current-state-version"]) => {
            states.get(*name).filter(|it| !it.is_empty()).map(|_| version(name))?
        }
        ("POST", [_, name, "state-versions"]) => {
            states
                .insert((*name).to_owned(), BASE64_STANDARD.decode(given["state"].as_str()?).ok()?);
            version(name)
        }
        _ => return None,
    };
    Some(
        json!({ "data": found, "meta": { "pagination": { "current-page": 1, "total-pages": 1 } } }),
    )
}
