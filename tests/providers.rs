//! Provider settings against a real schema. The provider `hashicorp/vault` has a repeated block, a
//! nested block and a map within it, and sends them all to a server, which here writes them down.

mod cache;
#[cfg(target_os = "linux")]
mod warm;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use serde_json::{Value, json};

use crate::support::{World, task, tools};

/// For the recorder: a use of the provider `local`, by a relative path.
const USES_LOCAL: &str = r#"
terraform {
  required_providers {
    local = { source = "registry.terraform.io/hashicorp/local" }
  }
}
resource "local_file" "ids" {
  filename = "ids.txt"
  content  = join(",", [for it in var.services : it.id])
}
"#;

const MODULE: &str = r#"
terraform {
  required_providers {
    vault = { source = "hashicorp/vault" }
  }
}
variable "services" {}
data "vault_generic_secret" "read" { path = "secret/a" }
"#;

/// Reports a request's head in lower case and its body, and gives an answer that suits any.
fn answer(mut stream: &TcpStream, requests: &Sender<(String, Vec<u8>)>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let _ = requests.send((head, body));
    let reply = json!({ "auth": { "client_token": "t" }, "data": { "a": "b" } }).to_string();
    let length = reply.len();
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{reply}"
    )
}

#[test]
fn repeated_blocks_nested_blocks_and_maps_reach_a_real_provider() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(answer(&it, &sender))));

    let world = World::new();
    world.take_providers_from(&tools::mirror_of(tools::VAULT_PROVIDER));
    world.write("reader/main.tf", MODULE);
    world.write("catalog.hcl", r#"service { name = "web" }"#);
    let provider = format!(
        r#"terraform_provider "vault" {{
             address = "http://{address}"
             skip_child_token = true
             skip_get_vault_version = true
             headers {{ name = "X-First" value = "one" }}
             headers {{ name = "X-Second" value = "two" }}
             auth_login {{
               path = "auth/approle/login"
               parameters = {{ role_id = "hunter2 ${{x}}", secret_id = 7 }}
             }}
           }}"#
    );
    let reader = task("reader").module("./reader").with(r#"providers = ["vault"]"#);
    world.config().file_catalog("catalog.hcl").text(&provider).task(reader.clone()).write();
    world.run(&["run"]).succeeds();

    let is_login = |(head, _): &(String, _)| head.contains("/v1/auth/approle/login ");
    let (head, body) = requests.try_iter().find(is_login).unwrap();
    assert!(head.contains("x-first: one") && head.contains("x-second: two"), "{head}");
    let parameters: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(parameters, json!({ "role_id": "hunter2 ${x}", "secret_id": "7" }));
    let block = world.read("sync-tasks/reader/providers.nested.tf.json");
    assert!(block.contains("role_id") && !block.contains("hunter2"), "{block}");

    // A misspelt setting is refused, and does not leave the provider with its default.
    for (right, wrong) in [("skip_child_token", "skip_child"), ("auth_login", "auth_logn")] {
        let provider = provider.replace(right, wrong);
        world.config().file_catalog("catalog.hcl").text(provider).task(reader.clone()).write();
        world.run(&["run"]).fails().says(&format!("named \"{wrong}\""));
    }
}
