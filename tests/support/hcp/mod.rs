//! A stand-in for HCP Terraform, written from the API's documentation, since the service cannot run here.
//!
//! It keeps an organization's resources, and runs real Terraform on each upload with a state of its
//! own. A request that the documentation does not allow fails the test when the stand-in is dropped.

mod archive;
mod resources;
mod runs;
mod server;
mod wire;
mod worker;
mod workspaces;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{World, tools, until_some};
use resources::Resources;
pub use server::Fault;
use server::Planned;

pub const ORGANIZATION: &str = "acme";
pub const TOKEN: &str = "stand.atlasv1.in-team-token";
/// A part of every upload and log URL, which are secrets in themselves.
pub const URL_SECRET: &str = "c2lnbmVkLXVybA";

pub struct Hcp {
    service: Arc<Service>,
    runtime: Option<Runtime>,
}

struct Service {
    world: World,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    all: Resources,
    faults: Vec<Planned>,
    complaints: Vec<String>,
    workers: Vec<JoinHandle<()>>,
    stopped: bool,
}

impl Service {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.world.port("hcp"))
    }

    /// Where the second port keeps `what` of a resource.
    fn archive_url(&self, id: &str, what: &str) -> String {
        let port = self.world.port("hcp-archive");
        format!("http://127.0.0.1:{port}/v1/object/{URL_SECRET}/{id}/{what}")
    }
}

impl Hcp {
    /// Also puts the token in the world's `TFC_TOKEN`.
    pub fn start(world: &World) -> Self {
        // Installed now, so that no run's time goes on it.
        tools::TERRAFORM.path();
        world.set_env("TFC_TOKEN", TOKEN);
        let service = Arc::new(Service { world: world.clone(), state: Mutex::default() });
        Self { runtime: Some(server::start(&service)), service }
    }

    /// The keys of a `driver` block that lead here.
    pub(super) fn settings(&self) -> String {
        format!("hostname = {:?}\n  organization = {ORGANIZATION:?}", self.service.url())
    }

    /// Gives the pool's id.
    pub fn add_pool(&self, name: &str) -> String {
        self.service.state().all.add("agent-pools", "", json!({ "name": name })).id.clone()
    }

    /// A workspace that somebody else made.
    pub fn add_workspace(&self, name: &str, attributes: Value) {
        workspaces::add(&mut self.service.state().all, name).set(attributes);
    }

    /// An upload that the `terraform` command made.
    pub fn add_foreign_upload(&self, workspace: &str) {
        let all = &mut self.service.state().all;
        let workspace = all.workspace(workspace).unwrap().id.clone();
        let attributes =
            json!({ "source": "terraform", "status": "uploaded", "speculative": false });
        let id = all.add("configuration-versions", &workspace, attributes).id.clone();
        all[&workspace].relate("current-configuration-version", "configuration-versions", &id);
    }

    pub fn add_variable(&self, workspace: &str, category: &str, key: &str, value: &str) {
        let all = &mut self.service.state().all;
        let workspace = all.workspace(workspace).unwrap().id.clone();
        let attributes = json!({ "key": key, "value": value, "category": category, "hcl": true });
        workspaces::add_variable(all, &workspace).set(attributes);
    }

    /// Changes a workspace's settings, as a person would.
    pub fn edit_workspace(&self, name: &str, attributes: Value) {
        let all = &mut self.service.state().all;
        let id = all.workspace(name).unwrap().id.clone();
        all[&id].set(attributes);
    }

    /// From now on, every plan with changes fails a policy that a person may override.
    pub fn add_failing_policy(&self, workspace: &str) {
        let all = &mut self.service.state().all;
        let id = all.workspace(workspace).unwrap().id.clone();
        all[&id].private["policy"] = json!(true);
    }

    /// From now on, every run ends after its plan, whatever that would change.
    pub fn skip_applies(&self, workspace: &str) {
        let all = &mut self.service.state().all;
        let id = all.workspace(workspace).unwrap().id.clone();
        all[&id].private["skips_applies"] = json!(true);
    }

    /// The workspace's attributes; `Null` if there is none.
    pub fn workspace(&self, name: &str) -> Value {
        let state = self.service.state();
        state.all.workspace(name).map(|one| one.attributes.clone()).unwrap_or_default()
    }

    /// The attributes of each variable, with the values that the API would hide.
    pub fn variables(&self, workspace: &str) -> Vec<Value> {
        self.owned("vars", workspace)
    }

    /// The `id` and attributes of each run, oldest first.
    pub fn runs(&self, workspace: &str) -> Vec<Value> {
        self.owned("runs", workspace)
    }

    /// Waits until the workspace's newest run has this status, and gives its id.
    #[track_caller]
    pub fn expect_run(&self, workspace: &str, status: &str) -> String {
        until_some(&format!("the last run of {workspace} is {status}"), || {
            let run = self.runs(workspace).pop().filter(|run| run["status"] == status)?;
            run["id"].as_str().map(str::to_owned)
        })
    }

    /// The run's page in the service.
    pub fn link(&self, workspace: &str, run: &str) -> String {
        format!("{}/app/{ORGANIZATION}/workspaces/{workspace}/runs/{run}", self.service.url())
    }

    /// Does `apply`, `discard`, `cancel` or `override` to a run, as a person would.
    #[track_caller]
    pub fn decide(&self, run: &str, verb: &str) {
        let allowed = runs::ask(&mut self.service.state().all[run], verb);
        assert!(allowed, "{run} is in no state for `{verb}`");
    }

    /// The name and text of every file that has been uploaded.
    pub fn uploaded(&self) -> Vec<(String, String)> {
        let state = self.service.state();
        let versions = state.all.of_kind("configuration-versions");
        versions.flat_map(|version| archive::files(&self.service, &version.id)).collect()
    }

    /// Spoils the next `times` requests that match `pattern`, such as `POST runs` or `GET runs/*`.
    pub fn inject(&self, pattern: &str, fault: Fault, times: usize) {
        self.service.state().faults.push(Planned { pattern: pattern.to_owned(), fault, times });
    }

    /// How many of the injected faults have yet to strike. Those on a request that polls strike only
    /// while there is something to poll for, so hold the run up and wait for this to come to 0.
    pub fn faults_left(&self) -> usize {
        self.service.state().faults.iter().filter(|one| one.times > 0).count()
    }

    pub fn heal(&self) {
        self.service.state().faults.clear();
    }

    fn owned(&self, kind: &str, workspace: &str) -> Vec<Value> {
        let state = self.service.state();
        let Some(workspace) = state.all.workspace(workspace) else { return Vec::new() };
        let flat = state.all.owned(kind, &workspace.id).map(|one| {
            let mut attributes = one.attributes.clone();
            attributes["id"] = json!(one.id);
            attributes
        });
        flat.collect()
    }
}

impl Drop for Hcp {
    fn drop(&mut self) {
        drop(self.runtime.take());
        self.service.state().stopped = true;
        let workers = std::mem::take(&mut self.service.state().workers);
        let crashed = workers.into_iter().filter_map(|worker| worker.join().err()).count();
        let complaints = self.service.state().complaints.join("\n");
        self.service.world.write("hcp-complaints.log", &complaints);
        if !thread::panicking() {
            assert_eq!(crashed, 0, "a run crashed the stand-in");
            assert!(complaints.is_empty(), "the API was misused:\n{complaints}");
        }
    }
}
