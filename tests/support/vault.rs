//! A real Vault server in development mode, on loopback. `secret/` is KV version 2.

use serde_json::{Value, json};

use super::{Http, Process, World, tools, until};

pub struct Vault {
    _process: Process,
    /// Sends the root token.
    pub http: Http,
}

impl Vault {
    pub const ROOT_TOKEN: &str = "the-root-token";

    pub fn start(world: &World) -> Self {
        let port = world.port("vault");
        let mut command = world.command(tools::VAULT.path());
        command.args(["server", "-dev", "-dev-no-store-token"]);
        command.arg(format!("-dev-root-token-id={}", Self::ROOT_TOKEN));
        command.arg(format!("-dev-listen-address=127.0.0.1:{port}"));
        let process = world.spawn("vault", &mut command);
        let http = Http::new(port).with_header("X-Vault-Token", Self::ROOT_TOKEN);
        until("Vault is up", || http.get("/v1/secret/config").status == 200);
        Self { _process: process, http }
    }

    /// A `vault` block with the server's address and `extra`.
    pub fn block(&self, extra: &str) -> String {
        format!("vault {{\n  address = {:?}\n  {extra}\n}}", self.http.url(""))
    }

    /// Writes to what follows `/v1/`.
    #[track_caller]
    pub fn write(&self, path: &str, body: Value) -> Value {
        let reply = self.http.call("POST", &format!("/v1/{path}"), body);
        assert!(matches!(reply.status, 200 | 204), "{path}: {}", reply.text);
        reply.json
    }

    /// Writes a new version of `secret/NAME`.
    pub fn put(&self, name: &str, data: Value) {
        self.write(&format!("secret/data/{name}"), json!({ "data": data }));
    }
}
