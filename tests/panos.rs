//! The PAN-OS commit. The firewall is a stand-in that speaks the few requests of its XML API, and
//! `hashicorp/local` stands in for the provider.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::Query;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::support::{World, task};

type Form = HashMap<String, String>;

#[derive(Default)]
struct Firewall {
    requests: Vec<Form>,
    refuses: bool,
}

impl Firewall {
    fn answer(&mut self, body: &str) -> String {
        let uri = format!("/?{body}").parse().unwrap();
        let Query(form) = Query::<Form>::try_from_uri(&uri).unwrap();
        let is_commit = |form: &Form| form["type"] == "commit";
        // A firewall starts no second job for the same changes, even if the first has failed.
        if is_commit(&form) && self.requests.iter().any(is_commit) {
            self.requests.push(form);
            return r#"<response status="success" code="13"/>"#.to_owned();
        }
        let result = match &*form["type"] {
            "keygen" => "<key>the-api-key</key>",
            "commit" => "<job>7</job>",
            _ if form["cmd"].contains("<all>") => {
                "<job><id>7</id><type>Commit</type><user>a&lt;b</user></job>"
            }
            _ if !form["cmd"].contains("<id>7</id>") => "<system/>",
            _ if self.refuses => "<job><result>FAIL</result><details>bad rule</details></job>",
            _ if self.requests.last() != Some(&form) => "<job><progress>50</progress></job>",
            _ => "<job><result>OK</result><progress>100</progress></job>",
        };
        self.requests.push(form);
        format!(r#"<response status="success"><result>{result}</result></response>"#)
    }
}

#[test]
fn an_apply_is_committed_and_stays_due_until_the_commit_succeeds() {
    let world = World::new().with_local_provider();
    let (runtime, port) = (Runtime::new().unwrap(), world.port("firewall"));
    let firewall = Arc::new(Mutex::new(Firewall { refuses: true, ..Firewall::default() }));
    let shared = firewall.clone();
    let api = axum::routing::post(async move |body: String| shared.lock().unwrap().answer(&body));
    let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
    runtime.spawn(axum::serve(listener, axum::Router::new().route("/api", api)).into_future());

    world.set_env("FIREWALL_PASSWORD", "p&ss word");
    world.set_env("PANOS_PROTOCOL", "http");
    world.write("catalog.json", r#"{ "service": { "name": "web" } }"#);
    let provider = format!(
        r#"terraform_provider "panos" {{
          auto_commit = true
          task_env {{
            PANOS_HOSTNAME = "127.0.0.1", PANOS_PORT = "{port}", PANOS_USERNAME = "a<b"
            PANOS_PASSWORD = "{{{{ env \"FIREWALL_PASSWORD\" }}}}"
          }}
        }}"#
    );
    (world.config().file_catalog("catalog.json").text(provider))
        .driver(r#"required_providers { panos = { source = "hashicorp/local" } }"#)
        .task(task("fw").with(r#"providers = ["panos"]"#))
        .write();

    world.run(&["run"]).fails().says("the PAN-OS commit failed: job 7: bad rule");
    let refused = std::mem::take(&mut *firewall.lock().unwrap()).requests;
    assert_eq!(refused.iter().filter(|form| form["type"] == "commit").count(), 5);

    world.start().settle("fw");
    let requests = &firewall.lock().unwrap().requests;
    let kinds = Vec::from_iter(requests.iter().map(|form| &form["type"]));
    assert_eq!(kinds, ["keygen", "op", "commit", "op", "op"]);
    assert_eq!(requests[0]["password"], "p&ss word");
    assert_eq!(requests[2]["key"], "the-api-key");
    assert!(requests[2]["cmd"].contains("<partial><admin><member>a&lt;b</member>"));
}

#[test]
fn auto_commit_needs_a_user_name_and_a_single_task() {
    let world = World::new();
    let using = |name| task(name).with(r#"providers = ["panos"]"#);
    let provider = r#"terraform_provider "panos" { auto_commit = true }"#;
    world.config().file_catalog("catalog").text(provider).task(using("a")).task(using("b")).write();
    world.run(&["run"]).exits(15).says("task `a` lists it too").says("needs a `username`");
}
