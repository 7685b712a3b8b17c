//! Members of the cluster `lab`. The member `a` has the file `a.hcl` and the working directory `a`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Config, Consul, Daemon, World, until, until_some};

/// Short, so that a death is soon noticed, but with room for a loaded machine to renew.
pub const SESSION_TTL: &str = "5s";
pub(super) const SHORT_SESSIONS: &str = "session_ttl_min = \"1s\"\n";

/// From a task's name to its owner's id.
pub type Owners = BTreeMap<String, String>;

impl Consul {
    /// Where the cluster keeps its keys.
    pub const CLUSTER: &str = "consul-terraform-sync/lab";

    /// An agent that allows the members' short sessions.
    pub fn for_cluster(world: &World) -> Self {
        Self::start_with(world, "consul", SHORT_SESSIONS, None)
    }

    /// The same with ACLs, and a token that has `rules`.
    pub fn for_cluster_with_token(world: &World, rules: &str) -> (Self, String) {
        let consul = Self::start_with(world, "consul", SHORT_SESSIONS, Some("management"));
        consul.put("/v1/acl/policy", json!({ "Name": "member", "Rules": rules }));
        let token = consul.put("/v1/acl/token", json!({ "Policies": [{ "Name": "member" }] }));
        (consul, token["SecretID"].as_str().unwrap().to_owned())
    }

    /// Who holds each task's lock, whatever the members believe.
    pub fn owners(&self) -> Owners {
        let prefix = format!("{}/live/locks/", Self::CLUSTER);
        let held = self.entries(&prefix).into_iter().filter(|entry| entry.is_locked);
        held.map(|entry| (entry.key[prefix.len()..].to_owned(), entry.value)).collect()
    }

    /// Ends the session that holds the task's lock, as its TTL would.
    pub fn end_session_of(&self, task: &str) {
        let lock =
            self.http.get(&format!("/v1/kv/{}/live/locks/{task}", Self::CLUSTER)).expect(200);
        let session = lock[0]["Session"].as_str().unwrap();
        self.put(&format!("/v1/session/destroy/{session}"), Value::Null);
    }

    /// Waits until that many tasks are owned, by all of these members and no other.
    #[track_caller]
    pub fn expect_owners(&self, tasks: usize, members: &[&str]) -> Owners {
        let members = BTreeSet::from_iter(members.iter().copied());
        until_some(&format!("{members:?} own {tasks} tasks"), || {
            let owners = self.owners();
            let working = BTreeSet::from_iter(owners.values().map(String::as_str));
            (owners.len() == tasks && working == members).then_some(owners)
        })
    }
}

impl Config<'_> {
    /// Writes `ID.hcl`, as a member of the cluster. The `consul` block is the caller's to add.
    pub fn write_member(self, id: &str) {
        self.write_member_with(id, SESSION_TTL);
    }

    pub fn write_member_with(self, id: &str, session_ttl: &str) {
        self.text(format!(
            "id = {id:?}\n\
             working_dir = {id:?}\n\
             high_availability {{\n  cluster {{\n    name = \"lab\"\n    \
             storage \"consul\" {{ session_ttl = {session_ttl:?} }}\n  }}\n}}"
        ))
        .write_to(&format!("{id}.hcl"));
    }
}

impl World {
    /// Starts a member, and waits until it has joined.
    #[track_caller]
    pub fn start_member(&self, id: &str) -> Daemon {
        let daemon = self.start_with(&format!("{id}.hcl"), &[]);
        until(&format!("{id} has joined"), || daemon.members().iter().any(|member| member == id));
        daemon
    }
}

impl Daemon {
    /// The ids of the members that it knows of, sorted.
    pub fn members(&self) -> Vec<String> {
        let status = self.get("/v1/status/cluster").json;
        let members = status["members"].as_array().into_iter().flatten();
        let ids = BTreeSet::from_iter(members.filter_map(|member| member["id"].as_str()));
        ids.into_iter().map(str::to_owned).collect()
    }
}
