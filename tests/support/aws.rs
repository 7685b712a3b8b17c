//! moto, a stand-in for AWS on loopback, and the real provider pointed at it.

use reqwest::blocking::RequestBuilder;

use super::{Http, Process, World, tools, until};

pub struct Aws {
    http: Http,
    _server: Process,
}

impl Aws {
    /// From now on the world has the provider, and every request of it goes to moto.
    pub fn start(world: &World) -> Self {
        let port = world.port("moto");
        let mut server = world.command(tools::MOTO.path());
        let server = world.spawn("moto", server.args(["-H", "127.0.0.1", "-p", &port.to_string()]));
        let http = Http::new(port);
        until("moto answers", || http.get("/moto-api/").status == 200);

        world.take_providers_from(&tools::mirror_of(tools::AWS_PROVIDER));
        world.set_env("AWS_EC2_METADATA_DISABLED", "true");
        world.set_env("AWS_ENDPOINT_URL", http.url(""));
        Self { http, _server: server }
    }

    /// The block for a task that uses this one of the provider's `endpoints`.
    pub fn provider(&self, endpoint: &str) -> String {
        format!(
            r#"terraform_provider "aws" {{
              region = "us-east-1"
              access_key = "test"
              secret_key = "test"
              skip_credentials_validation = true
              skip_metadata_api_check = true
              skip_requesting_account_id = true
              endpoints {{ {endpoint} = {:?} }}
            }}"#,
            self.http.url("")
        )
    }

    pub fn url(&self) -> String {
        self.http.url("")
    }

    pub fn request(&self, service: &str) -> RequestBuilder {
        self.request_to(service, "POST", "/")
    }

    pub fn request_to(&self, service: &str, method: &str, path: &str) -> RequestBuilder {
        // moto checks no signature, but finds the service in its scope.
        let scope =
            format!("AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request");
        self.http.request(method, path).header("Authorization", scope)
    }
}
