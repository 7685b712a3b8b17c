//! A real Nomad agent on loopback, in development mode. Its jobs run `sleep`.

use serde_json::{Value, json};

use super::{Http, Process, Signal, World, tools, until, until_some};

pub struct Nomad {
    process: Process,
    /// Sends the management token, if there is one.
    pub http: Http,
    world: World,
}

impl Nomad {
    /// A server and a client in one.
    pub fn start(world: &World) -> Self {
        let mut nomad = Self::launch(world, "nomad", "-dev", "");
        nomad.wait_for_client();
        nomad
    }

    pub fn with_acls(world: &World) -> Self {
        let mut nomad = Self::launch(world, "nomad", "-dev", "acl { enabled = true }");
        let token = nomad.call("POST", "/v1/acl/bootstrap", Value::Null);
        nomad.http = nomad.http.with_header("X-Nomad-Token", token["SecretID"].as_str().unwrap());
        nomad.wait_for_client();
        nomad
    }

    /// As `start`, and a second agent that is only a client, in the datacenter `far`. The server
    /// does not give up on it while it is frozen. Drop that client first.
    pub fn with_far_client(world: &World) -> (Self, Self) {
        let mut near = Self::launch(world, "nomad", "-dev", r#"server { heartbeat_grace = "1h" }"#);
        near.wait_for_client();
        // Outside development mode, only a drain ends its tasks.
        let extra = format!(
            r#"datacenter = "far"
            leave_on_interrupt = true
            plugin "raw_exec" {{ config {{ enabled = true }} }}
            client {{
              servers = ["127.0.0.1:{}"]
              network_interface = "lo"
              drain_on_shutdown {{ deadline = "10s", force = true }}
            }}"#,
            world.port("nomad-rpc")
        );
        let far = Self::launch(world, "far", "-client", &extra);
        until("both clients are ready", || {
            (0..2).all(|n| near.http.get("/v1/nodes").json[n]["Status"] == "ready")
        });
        (near, far)
    }

    /// A server that waits in vain for two others.
    pub fn without_leader(world: &World) -> Self {
        Self::launch(world, "nomad", "-server", "server { bootstrap_expect = 3 }")
    }

    fn launch(world: &World, name: &str, role: &str, extra: &str) -> Self {
        let [http, rpc, serf, nobody] =
            ["", "-rpc", "-serf", "-consul"].map(|end| world.port(&format!("{name}{end}")));
        let data = world.path(format!("{name}-data"));
        // Left on, the other fingerprinters would call Consul, Vault and clouds' metadata services.
        let config = format!(
            r#"disable_update_check = true
            data_dir = {data:?}
            bind_addr = "127.0.0.1"
            advertise {{ http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }}
            ports {{ http = {http}, rpc = {rpc}, serf = {serf} }}
            consul {{
              address = "127.0.0.1:{nobody}"
              auto_advertise = false
              server_auto_join = false
              client_auto_join = false
            }}
            client {{
              cpu_total_compute = 4000
              options = {{
                "fingerprint.allowlist" = "arch,cgroup,cpu,host,memory,network,nomad,signal,storage"
                "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
                "driver.allowlist" = "raw_exec"
              }}
            }}
            "#
        );
        world.write(format!("{name}.d/1-base.hcl"), config);
        world.write(format!("{name}.d/2-extra.hcl"), format!("{extra}\n"));
        let mut command = world.command(tools::NOMAD.path());
        command.args(["agent", role, "-log-level=warn", &format!("-config={name}.d")]);
        let mut process = world.spawn(name, &mut command);
        let http = Http::new(http);
        until("Nomad answers", || {
            assert_eq!(process.exit_code(), None, "Nomad has exited");
            http.get("/v1/agent/members").status != 0
        });
        Self { process, http, world: world.clone() }
    }

    fn wait_for_client(&mut self) {
        until("Nomad's client is ready", || {
            assert_eq!(self.process.exit_code(), None, "Nomad has exited");
            self.http.get("/v1/nodes").json[0]["Status"] == "ready"
        });
    }

    /// Makes the agent serve HTTPS with these settings. `http` is of no use afterwards.
    pub fn switch_to_tls(&self, settings: &str) {
        self.world.write("nomad.d/3-tls.hcl", format!("tls {{\nhttp = true\n{settings}\n}}\n"));
        self.process.signal(Signal::HUP);
        until("Nomad wants TLS", || self.http.get("/v1/status/leader").status == 400);
    }

    /// Makes the agent hang with its connections open, or go on.
    pub fn freeze(&self, is_frozen: bool) {
        self.process.signal(if is_frozen { Signal::STOP } else { Signal::CONT });
    }

    pub fn port(&self) -> u16 {
        self.world.port("nomad")
    }

    /// A `catalog` block for a Nomad on this port, with `extra`.
    pub fn block(port: u16, extra: &str) -> String {
        format!("catalog \"nomad\" {{\n  address = \"http://127.0.0.1:{port}\"\n  {extra}\n}}")
    }

    /// A request that must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.http.call(method, path, body).expect(200)
    }

    pub fn create_namespace(&self, name: &str) {
        self.call("POST", "/v1/namespace", json!({ "Name": name }));
    }

    /// Runs a job that registers one instance at `address`, and gives the registration.
    #[track_caller]
    pub fn run(&self, namespace: &str, service: &str, address: &str) -> Value {
        let services = json!([{
            "Name": service, "Provider": "nomad", "Address": address, "PortLabel": "http",
            "Tags": ["v1", "blue"],
        }]);
        self.submit(namespace, address, json!({ "Services": services }));
        until_some("the job registers", || self.find(namespace, service, address))
    }

    /// Submits a job whose one group has these `fields` too.
    #[track_caller]
    pub fn submit(&self, namespace: &str, id: &str, fields: Value) {
        let mut group = json!({
            "Name": "g",
            "Networks": [{ "DynamicPorts": [{ "Label": "http" }] }],
            "EphemeralDisk": { "SizeMB": 10 },
            "Tasks": [Self::task()],
        });
        group.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let job = json!({ "ID": id, "Namespace": namespace, "TaskGroups": [group] });
        self.call("POST", "/v1/jobs", json!({ "Job": job }));
    }

    /// The task `t`, which a job has unless it is given others.
    pub fn task() -> Value {
        json!({
            "Name": "t", "Driver": "raw_exec",
            "Config": { "command": "/bin/sleep", "args": ["600"] },
            "Resources": { "CPU": 20, "MemoryMB": 16 },
            "LogConfig": { "Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1 },
        })
    }

    /// Stops a job of [`Nomad::run`], and waits until its instance is gone.
    #[track_caller]
    pub fn stop(&self, namespace: &str, service: &str, address: &str) {
        self.call("DELETE", &format!("/v1/job/{address}?namespace={namespace}"), Value::Null);
        until("the job deregisters", || self.find(namespace, service, address).is_none());
    }

    fn find(&self, namespace: &str, service: &str, address: &str) -> Option<Value> {
        let path = format!("/v1/service/{service}?namespace={namespace}");
        let all = self.call("GET", &path, Value::Null);
        all.as_array().unwrap().iter().find(|one| one["Address"] == address).cloned()
    }
}

impl Drop for Nomad {
    /// Tasks run in sessions of their own, and only an orderly exit takes them along.
    fn drop(&mut self) {
        if self.process.exit_code().is_none() {
            self.freeze(false);
            self.process.signal(Signal::INT);
            self.process.wait();
        }
    }
}
