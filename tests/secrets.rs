//! Templates in providers, against real Vault and Consul, and the masking of what they give.

use serde_json::{Value, json};

use crate::support::{Config, Consul, Vault, World, task, until, until_eq};

/// Appends `$VALUE` to the file `seen`, and prints it.
const MODULE: &str = r#"
    variable "services" {}
    resource "terraform_data" "x" {
      triggers_replace = uuid()
      provisioner "local-exec" { command = "echo \"$VALUE\" | tee -a seen" }
    }"#;

/// A task `lb` whose `VALUE` is `template`.
fn config<'a>(world: &'a World, template: &str) -> Config<'a> {
    world.write("echo/main.tf", MODULE);
    register(world, 1);
    let provider =
        format!("terraform_provider \"local\" {{ task_env {{ VALUE = {template:?} }} }}");
    let lb = task("lb").module("./echo").with(r#"providers = ["local"]"#);
    let lb = lb.condition("services", r#"names = ["web"], catalog = "file""#);
    world.config().file_catalog("catalog.json").driver("log = true").text(provider).task(lb)
}

fn register(world: &World, port: u16) {
    let next = json!({ "service": { "name": "web", "port": port } });
    std::fs::rename(world.write("next", next.to_string()), world.path("catalog.json")).unwrap();
}

fn seen(world: &World) -> Vec<String> {
    world.read("sync-tasks/lb/seen").lines().map(str::to_owned).collect()
}

fn token(vault: &Vault, policy: &str) -> String {
    vault.write("sys/policy/app", json!({ "policy": policy }));
    let created = vault.write("auth/token/create", json!({ "policies": ["app"], "ttl": "1h" }));
    created["auth"]["client_token"].as_str().unwrap().to_owned()
}

#[test]
fn each_kind_of_template_reaches_terraform_and_no_log() {
    let world = World::new().with_local_provider();
    let (consul, vault) = (Consul::start(&world), Vault::start(&world));
    world.set_env("REGION", " from-env ");
    world.write("home/.vault-token", format!("{}\r\n", Vault::ROOT_TOKEN));
    consul.put_kv("app/key", "ZnJvbS1jb25zdWw=");
    vault.put("app", json!({ "a-b": "from-old" }));
    vault.put("app", json!({ "pem": "from-line-1\nfrom-line-2" }));
    vault.write("sys/mounts/one", json!({ "type": "kv" }));
    vault.write("one/app", json!({ "list": ["from-kv1"] }));
    let template = r#"{{ env `REGION` | trimSpace }} {{ key "app/key@dc1" | base64Decode }}
        {{- keyOrDefault "none" "+" }}{{ envOrDefault "NONE" "+" -}}
        {{ with secret "secret/app?version=1" }}{{ index .Data.data "a-b" }}{{ end }} {{ "" -}}
        {{ with $s := secret "one/app" }}{{ $s.Data.list | toJSON }}{{ end }} {{ "" -}}
        {{ (secret "secret/data/app").Data.data.pem }}"#;
    let config = config(&world, template).consul(&consul).text(vault.block(""));
    config.text("log_level = \"trace\"\nlog_format = \"json\"").write();

    let log = world.run(&["run"]).succeeds().says("(sensitive) (sensitive)").output();
    let first = r#"from-env from-consul++from-old ["from-kv1"] from-line-1"#;
    assert_eq!(seen(&world), [first, "from-line-2"]);
    assert!(!log.contains("from-") && !log.contains(Vault::ROOT_TOKEN), "{log}");
}

#[test]
fn a_variable_that_is_named_like_a_secret_is_masked_in_plans_and_output() {
    let world = World::new();
    register(&world, 1);
    let module = r#"
        variable "services" {}
        variable "db_password" {}
        resource "terraform_data" "x" {
          input = try(nonsensitive(var.db_password), var.db_password)
          provisioner "local-exec" { command = "echo got ${self.input}" }
        }"#;
    world.write("echo/main.tf", module);
    world.write("db.tfvars", r#"db_password = "hunter2""#);
    let lb = task("lb").module("./echo").with(r#"variable_files = ["db.tfvars"]"#);
    world.config().file_catalog("catalog.json").driver("log = true").task(lb).write();
    for command in ["inspect", "run"] {
        let output = world.run(&[command]).succeeds().says(r#""(sensitive)""#).output();
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_certificate_is_issued_once_for_all_runs_until_it_is_about_to_expire() {
    let world = World::new().with_local_provider();
    let vault = Vault::start(&world);
    world.set_env("VAULT_TOKEN", Vault::ROOT_TOKEN);
    vault.write("sys/mounts/pki", json!({ "type": "pki" }));
    vault.write("pki/root/generate/internal", json!({ "common_name": "ca", "ttl": "100h" }));
    vault.write("pki/roles/r", json!({ "allow_any_name": true, "key_type": "ec" }));
    let serial = |ttl| {
        format!(
            r#"{{{{ with secret "pki/issue/r" "common_name=a" "ttl={ttl}" }}}}{{{{ .Data.serial_number }}}}{{{{ end }}}}"#
        )
    };
    config(&world, &format!("{} {}", serial("1h"), serial("3s"))).text(vault.block("")).write();
    let daemon = world.start();
    daemon.settle("lb");
    let serials = |line: &String| {
        line.split_once(' ').map(|(long, short)| (long.to_owned(), short.to_owned())).unwrap()
    };
    let first = serials(&seen(&world)[0]);
    until("the short one is replaced", || {
        daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(200);
        serials(seen(&world).last().unwrap()).1 != first.1
    });
    assert!(seen(&world).iter().all(|it| serials(it).0 == first.0), "{:?}", seen(&world));
}

#[test]
fn an_issued_token_serves_until_it_is_revoked() {
    let world = World::new().with_local_provider();
    let vault = Vault::start(&world);
    world.set_env("VAULT_TOKEN", Vault::ROOT_TOKEN);
    let template = r#"{{ $path := "auth/token/create" }}{{ (secret $path "ttl=1h" "policies=default").Auth.ClientToken }}"#;
    config(&world, template).text(vault.block("")).write();
    let daemon = world.start();
    daemon.settle("lb");
    let run = || daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(200);
    run();
    vault.write("auth/token/revoke", json!({ "token": seen(&world)[0] }));
    run();
    let [first, second, third] = &seen(&world)[..] else { panic!("{:?}", seen(&world)) };
    assert!(first == second && second != third);
}

#[test]
fn the_next_run_uses_a_rotated_secret_and_token_file() {
    let world = World::new().with_local_provider();
    let vault = Vault::start(&world);
    let policy = r#"path "secret/data/app" { capabilities = ["read"] }"#;
    let first = token(&vault, policy);
    world.write("sink", &first);
    vault.put("app", json!({ "password": "first-value" }));
    let template = r#"{{ with secret "secret/app" }}{{ .Data.data.password }}{{ end }}"#;
    config(&world, template).text(vault.block(r#"vault_agent_token_file = "sink""#)).write();
    let daemon = world.start();
    daemon.settle("lb");

    world.write("sink", token(&vault, policy));
    vault.write("auth/token/revoke", json!({ "token": first }));
    vault.put("app", json!({ "password": "second-value" }));
    register(&world, 2);
    until_eq("both values were used", ["first-value", "second-value"], || seen(&world));
    assert!(!daemon.log().contains("-value"));
}

#[test]
fn a_wrapped_token_and_a_lease_are_renewed_and_a_revoked_lease_is_replaced() {
    let world = World::new().with_local_provider();
    let (consul, vault) = (Consul::with_acls(&world, "management"), Vault::start(&world));
    vault.write("sys/mounts/consul", json!({ "type": "consul" }));
    vault.write(
        "consul/config/access",
        json!({ "address": consul.address(), "token": "management" }),
    );
    vault.write("consul/roles/lb", json!({ "consul_policies": "global-management", "ttl": "24s" }));
    let policy = r#"path "consul/creds/lb" { capabilities = ["read"] }"#;
    vault.write("sys/policy/app", json!({ "policy": policy }));
    let wrapping = vault.http.with_header("X-Vault-Wrap-TTL", "5m");
    let body = json!({ "policies": ["app"], "ttl": "1h" });
    let wrapped = &wrapping.call("POST", "/v1/auth/token/create", body).expect(200)["wrap_info"];
    let block = vault.block(&format!("token = {}, unwrap_token = true", wrapped["token"]));
    let template = r#"{{ with secret "consul/creds/lb" }}{{ .LeaseID }}{{ end }}"#;
    config(&world, template).text(block).write();
    let daemon = world.start();
    daemon.settle("lb");

    let lease = json!({ "lease_id": seen(&world)[0] });
    let renewed =
        |path, body: &Value| vault.write(path, body.clone())["data"]["last_renewal"].is_string();
    let accessor = json!({ "accessor": wrapped["wrapped_accessor"] });
    until("the token is renewed", || renewed("auth/token/lookup-accessor", &accessor));
    until("the lease is renewed", || renewed("sys/leases/lookup", &lease));
    register(&world, 2);
    until_eq("the task ran again", 2, || seen(&world).len());
    vault.write("sys/leases/revoke", json!({ "lease_id": lease["lease_id"], "sync": true }));
    register(&world, 3);
    until_eq("the task ran again", 3, || seen(&world).len());
    let seen = seen(&world);
    assert!(seen[0] == seen[1] && seen[1] != seen[2], "{seen:?}");
}

#[test]
fn what_is_missing_fails_only_the_task_that_needs_it() {
    let world = World::new();
    let (consul, vault) = (Consul::start(&world), Vault::start(&world));
    world.set_env("VAULT_ADDR", vault.http.url(""));
    world.set_env("VAULT_TOKEN", Vault::ROOT_TOKEN);
    vault.put("app", json!({ "password": "unseen" }));
    let mut config = world.config().consul(&consul).task(task("fine"));
    for (name, template) in [
        ("a", r#"{{ key "none" }}"#),
        ("b", r#"{{ with secret "secret/none" }}{{ end }}"#),
        ("c", r#"{{ with secret "secret/app" }}{{ .Data.password }}{{ end }}"#),
    ] {
        let provider = format!("terraform_provider {name:?} {{ login {{ x = [{template:?}] }} }}");
        config = config.text(provider).task(task(name).with(&format!("providers = [{name:?}]")));
    }
    config.write();
    (world.run(&["run"]).fails())
        .says("`login` of provider `a`: Consul has no key")
        .says("Vault has nothing at that path")
        .says("it is under `.Data.data`");
    assert_eq!(world.runs("fine"), 1);
}

#[test]
fn a_template_that_cannot_work_is_a_configuration_error() {
    let world = World::new();
    let text = r#"working_dir = "{{ env \"DIR\" }}"
        terraform_provider "a" { x = "{{ with secret \"a\" }}{{ end }}" }
        terraform_provider "b" { x = "{{ env \"A\" | sha256Hex }}" }"#;
    world.write("tfsync.hcl", text);
    (world.run(&["run"]).exits(15))
        .says("evaluated only in `terraform_provider`")
        .says("Vault is not enabled")
        .says("`sha256Hex` is not supported")
        .says("tfsync.hcl:3:");
}
