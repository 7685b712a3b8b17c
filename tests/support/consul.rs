//! A real Consul agent on loopback: in development mode, a server that keeps its data, or a client.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::cluster::SHORT_SESSIONS;
use super::{Http, Process, Reply, World, tools, until};

/// The node of an instance that names none. No agent runs there, so nothing undoes a registration.
const NODE: &str = "n1";

pub struct Consul {
    process: Option<Process>,
    /// Sends the management token, if there is one.
    pub http: Http,
    name: String,
    /// The flags that make it a development agent, a server or a client.
    role: Vec<String>,
    /// A client's own server, which stops and starts with it.
    server: Option<Box<Self>>,
    world: World,
}

/// A key of the KV store.
#[derive(Debug)]
pub struct Entry {
    pub key: String,
    /// Unpacked, if it is gzip.
    pub value: String,
    pub is_locked: bool,
}

impl Consul {
    pub fn start(world: &World) -> Self {
        Self::start_with(world, "consul", "", None)
    }

    /// With ACLs that deny by default, and `token` as the management token.
    pub fn with_acls(world: &World, token: &str) -> Self {
        Self::start_with(world, "consul", "", Some(token))
    }

    /// `name` tells the agents of one world apart; `extra` is more of Consul's configuration.
    pub fn start_with(world: &World, name: &str, extra: &str, token: Option<&str>) -> Self {
        let mut consul = Self::configure(world, name, extra, token);
        consul.restart();
        consul
    }

    /// A client agent in front of a server, as Consul is normally deployed.
    pub fn client(world: &World) -> Self {
        Self::client_with(world, "", "", None)
    }

    /// With more configuration for either, and with ACLs if there is a management `token`. The
    /// client then caches what a token may do for longer than any test lasts.
    pub fn client_with(world: &World, client: &str, server: &str, token: Option<&str>) -> Self {
        let server = Self::configure(world, "server", server, token);
        let extra = format!(
            "retry_join = [\"127.0.0.1:{}\"]\nretry_interval = \"1s\"\n\
             acl {{ token_ttl = \"1h\", role_ttl = \"1h\", policy_ttl = \"1h\" }}\n{client}",
            world.port("server-serf")
        );
        let mut client = Self {
            role: vec!["-node=client".into(), "-data-dir=client".into()],
            server: Some(Box::new(server)),
            ..Self::configure(world, "consul", &extra, token)
        };
        client.restart();
        client
    }

    /// A client agent and its server, which can then be stopped apart. They allow short sessions.
    pub fn client_and_server(world: &World) -> (Self, Self) {
        let mut client = Self::client_with(world, "", SHORT_SESSIONS, None);
        let server = *client.server.take().unwrap();
        (client, server)
    }

    /// A cluster whose servers keep their data when they are killed.
    pub fn servers<const N: usize>(world: &World) -> [Self; N] {
        let first = world.port("server0-serf");
        let mut servers = std::array::from_fn(|index| {
            let name = format!("server{index}");
            let mut extra =
                format!("bootstrap_expect = {N}\nperformance {{ raft_multiplier = 1 }}\n");
            extra += SHORT_SESSIONS;
            if index > 0 {
                extra +=
                    &format!("retry_join = [\"127.0.0.1:{first}\"]\nretry_interval = \"1s\"\n");
            }
            let role = vec!["-server".into(), format!("-node={name}"), format!("-data-dir={name}")];
            let mut server = Self { role, ..Self::configure(world, &name, &extra, None) };
            server.launch();
            server
        });
        servers.iter_mut().for_each(Self::wait_for_leader);
        servers
    }

    fn configure(world: &World, name: &str, extra: &str, token: Option<&str>) -> Self {
        let port = world.port(name);
        let [serf, server] = ["serf", "server"].map(|kind| world.port(&format!("{name}-{kind}")));
        let mut http = Http::new(port);
        let mut config = format!(
            "disable_update_check = true\n\
             ports {{ http = {port}, serf_lan = {serf}, server = {server}, \
                      dns = -1, serf_wan = -1, grpc = -1 }}\n"
        );
        if let Some(token) = token {
            http = http.with_header("X-Consul-Token", token);
            config += &format!(
                "primary_datacenter = \"dc1\"\n\
                 acl {{ enabled = true, default_policy = \"deny\", \
                        tokens {{ master = {token:?}, agent = {token:?} }} }}\n"
            );
        }
        world.write(format!("{name}.d/1-base.hcl"), config);
        world.write(format!("{name}.d/2-extra.hcl"), extra);
        let role = vec!["-dev".into(), "-node=n0".into()];
        let (name, world) = (name.to_owned(), world.clone());
        Self { process: None, http, name, role, server: None, world }
    }

    /// Kills the agent. In development mode its data is lost.
    pub fn stop(&mut self) {
        self.process = None;
        self.server.iter_mut().for_each(|server| server.stop());
    }

    /// Starts the agent again on the same ports, and waits until there is a leader.
    pub fn restart(&mut self) {
        self.stop();
        self.server.iter_mut().for_each(|server| server.restart());
        self.launch();
        self.wait_for_leader();
    }

    fn launch(&mut self) {
        let mut command = self.world.command(tools::CONSUL.path());
        command.args(["agent", "-bind=127.0.0.1", "-log-level=warn"]).args(&self.role);
        command.arg(format!("-config-dir={}.d", self.name));
        self.process = Some(self.world.spawn(&self.name, &mut command));
    }

    fn wait_for_leader(&mut self) {
        let process = self.process.as_mut().unwrap();
        // The leader registers each agent's node, and a client's comes after its server's.
        let last_node = usize::from(self.server.is_some());
        until("Consul is up", || {
            assert_eq!(process.exit_code(), None, "Consul has exited");
            self.http.get("/v1/catalog/nodes").json[last_node].is_object()
        });
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.world.port(&self.name))
    }

    /// A write that must succeed.
    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Value {
        self.http.call("PUT", path, body).expect(200)
    }

    /// Registers a passing instance on the node `n1` (192.0.2.1), port 80.
    #[track_caller]
    pub fn register(&self, service: &str, id: &str) {
        self.register_with(service, id, json!({}));
    }

    /// Lays `fields` over the body of `/v1/catalog/register`, for example
    /// `{"Node": "n2", "Service": {"Tags": ["v1"]}, "Check": {"Status": "critical"}}`.
    #[track_caller]
    pub fn register_with(&self, service: &str, id: &str, fields: Value) {
        let mut body = json!({
            "Node": NODE,
            "Address": "192.0.2.1",
            "Service": { "Service": service, "ID": id, "Port": 80 },
            "Check": check(id, "passing"),
        });
        overlay(&mut body, fields);
        self.put("/v1/catalog/register", body);
    }

    /// Sets the check of an instance on `n1`.
    #[track_caller]
    pub fn set_health(&self, id: &str, status: &str) {
        let body = json!({
            "Node": NODE, "Address": "192.0.2.1", "SkipNodeUpdate": true, "Check": check(id, status),
        });
        self.put("/v1/catalog/register", body);
    }

    /// Removes an instance from `n1`.
    #[track_caller]
    pub fn deregister(&self, id: &str) {
        self.put("/v1/catalog/deregister", json!({ "Node": NODE, "ServiceID": id }));
    }

    #[track_caller]
    pub fn put_kv(&self, key: &str, value: impl AsRef<[u8]>) {
        let request = self.http.request("PUT", &format!("/v1/kv/{key}"));
        Reply::to(request.body(value.as_ref().to_vec())).expect(200);
    }

    pub fn get_kv(&self, key: &str) -> Option<String> {
        let reply = self.http.get(&format!("/v1/kv/{key}?raw"));
        assert!(matches!(reply.status, 200 | 404), "cannot read {key}: {}", reply.text);
        (reply.status == 200).then_some(reply.text)
    }

    /// Every key under `prefix`; none while Consul cannot answer.
    pub fn entries(&self, prefix: &str) -> Vec<Entry> {
        let reply = self.http.get(&format!("/v1/kv/{prefix}?recurse"));
        let entry = |entry: &Value| {
            let value = BASE64_STANDARD.decode(entry["Value"].as_str().unwrap_or_default());
            Entry {
                key: entry["Key"].as_str().unwrap().to_owned(),
                value: text_of(&value.unwrap()),
                is_locked: entry["Session"].is_string(),
            }
        };
        reply.json.as_array().into_iter().flatten().map(entry).collect()
    }

    #[track_caller]
    pub fn delete_kv(&self, key: &str) {
        self.http.call("DELETE", &format!("/v1/kv/{key}"), Value::Null).expect(200);
    }
}

fn text_of(value: &[u8]) -> String {
    std::io::read_to_string(GzDecoder::new(value))
        .unwrap_or_else(|_| String::from_utf8_lossy(value).into_owned())
}

fn check(id: &str, status: &str) -> Value {
    json!({ "CheckID": format!("check-{id}"), "Name": "up", "Status": status, "ServiceID": id })
}

fn overlay(base: &mut Value, top: Value) {
    match top {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, value)| overlay(&mut base[key], value));
        }
        other => *base = other,
    }
}
