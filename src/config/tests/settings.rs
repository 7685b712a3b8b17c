//! Everything outside the tasks: files, merging, Consul, catalogs and the driver.

use serde_json::json;

use super::*;
use crate::task::Secret;

fn consul(text: &str, env: &[(&str, &str)]) -> ConsulConfig {
    *terraform(&load_files(&[("conf/a.hcl", text)], env).unwrap().config).consul
}

#[test]
fn the_defaults_are_those_of_cts() {
    let config = loaded("client_type = \"x\"").config;
    assert_eq!((config.api.port, config.max_parallel_tasks), (8558, 4));
    assert!(config.working_dir.is_absolute() && config.working_dir.ends_with("sync-tasks"));
    assert_eq!(config.catalogs.keys().collect::<Vec<_>>(), ["consul"]);
    assert_eq!(
        json!(terraform(&config).backend.arguments),
        json!({"address": "localhost:8500", "gzip": true, "path": "consul-terraform-sync/terraform"})
    );
}

#[test]
fn later_files_win_key_by_key_and_tasks_add_up() {
    let first = r#"PORT = "9000" log_level = "err"
        driver "terraform" { log = "t" backend "s3" { bucket = "a" key = "k" } }
        task { name = "one" module = "m" }"#;
    let second = r#"{"port": 9001, "log_level": null, "task": {"name": "two", "module": "m"},
        "driver": {"terraform": {"backend": {"s3": {"bucket": "b"}}}}}"#;
    let files =
        [("conf/b.json", second), ("conf/a.hcl", first), ("conf/c.json", ""), ("conf/d.txt", "?")];
    let Loaded { config, warnings, .. } = load_files(&files, &[]).unwrap();
    assert!(warnings.is_empty(), "{warnings:?}");
    assert_eq!((config.api.port, config.log.level), (9001, tracing::Level::ERROR));
    assert!(terraform(&config).log);
    assert_eq!(json!(terraform(&config).backend.arguments), json!({"bucket": "b", "key": "k"}));
    assert_eq!(
        config.tasks.iter().map(|task| task.name.as_str()).collect::<Vec<_>>(),
        ["one", "two"]
    );
}

#[test]
fn reading_no_file_is_an_error() {
    assert!(refusal("\n").contains("no configuration in [conf]"));
}

#[test]
fn the_environment_fills_only_absent_keys() {
    let env = [
        ("CONSUL_HTTP_ADDR", " env:1 "),
        ("CONSUL_TOKEN", ""),
        ("CONSUL_HTTP_TOKEN", "env"),
        ("CONSUL_HTTP_AUTH", "u:p:q"),
        ("CONSUL_CACERT", "/ca.pem"),
    ];
    let config = consul("consul { token = \"file\" }", &env);
    assert_eq!(config.endpoint, Endpoint::Url("http://env:1".into()));
    assert_eq!(config.token, Some(Token::Value(Secret::new("file"))));
    assert_eq!(config.auth.unwrap().password.expose(), "p:q");
    assert_eq!(config.tls.ca, Some("/ca.pem".into()));
    assert_eq!(consul("consul {}", &env).token, Some(Token::Value(Secret::new("env"))));
    let with_file = [env[2], ("CONSUL_HTTP_TOKEN_FILE", "/t")];
    assert_eq!(consul("consul {}", &with_file).token, Some(Token::File("/t".into())));
}

#[test]
fn any_tls_key_turns_tls_on_for_the_backend_too() {
    let text = r#"consul { address = "c:1" kv_path = "x/" tls { ca_cert = "/ca" } }
        driver "terraform" { backend "consul" { gzip = false } }"#;
    let backend = terraform(&loaded(text).config).backend;
    assert_eq!(
        terraform(&loaded(text).config).consul.endpoint,
        Endpoint::Url("https://c:1".into())
    );
    assert_eq!(
        json!(backend.arguments),
        json!({"address": "c:1", "gzip": false, "path": "x/terraform", "scheme": "https", "ca_file": "/ca"})
    );
    let socket = consul(r#"consul { address = "unix:///run/c" }"#, &[]);
    assert_eq!(socket.endpoint, Endpoint::Unix("/run/c".into()));
}

#[test]
fn a_task_reads_consul_or_else_the_only_catalog() {
    let file = "catalog \"file\" { path = \"c\" }\n";
    let chosen = |top: &str, key: &str| {
        let task = task(&format!("condition \"services\" {{ names = \"web\" {key} }}"));
        let config = loaded(&format!("{file}{top}{task}")).config;
        (config.tasks[0].inputs[0].feeds[0].query.catalog.clone(), terraform(&config).backend.kind)
    };
    assert_eq!(chosen("", ""), ("file".into(), "local".into()));
    assert_eq!(chosen("consul {}", ""), ("consul".into(), "consul".into()));
    assert_eq!(chosen("consul {}", "catalog = [\"file\"]"), ("file".into(), "consul".into()));
}

#[test]
fn the_driver_says_which_binary_to_install() {
    let text = r#"driver "terraform" { distribution = "OpenTofu" version = "~> 1.9" path = ""
        install_sources = ["conda", "releases"] releases_url = "https://mirror.example/" }"#;
    let expected = InstallConfig {
        distribution: Distribution::OpenTofu,
        path: None,
        version: Some("~> 1.9".parse().unwrap()),
        sources: vec![InstallSource::Conda, InstallSource::Releases],
        releases_url: Some("https://mirror.example".into()),
        releases_key: None,
    };
    assert_eq!(terraform(&loaded(text).config).install, expected);
}

fn terraform(config: &Config) -> TerraformConfig {
    let DriverConfig::Terraform(terraform) = &config.driver else { panic!() };
    terraform.clone()
}

#[test]
fn slashes_around_consuls_address_and_path_do_not_reach_the_backend() {
    for path in ["/x/", "/x/terraform"] {
        let config =
            loaded(&format!("consul {{ address = \"http://c:1/\" kv_path = {path:?} }}")).config;
        let arguments = terraform(&config).backend.arguments;
        assert_eq!([&arguments["address"], &arguments["path"]], ["http://c:1", "x/terraform"]);
    }
}

#[test]
fn a_list_of_one_stands_for_its_item_and_an_hcl_file_may_hold_json() {
    let plain = r#"port = 9 buffer_period { min = "3s" }
        task { name = "t" module = "m" enabled = false condition "services" { regexp = "^web" } }"#;
    let listed = r#"{"port": [9], "buffer_period": [{"min": ["3s"]}], "task": [{"name": ["t"], "module": "m",
        "enabled": [false], "condition": {"services": [{"regexp": ["^web"]}]}}]}"#;
    let [plain, listed] = [plain, listed].map(|text| {
        let config = loaded(text).config;
        (config.api.port, config.tasks[0].buffer, json!(config.tasks[0].spec))
    });
    assert_eq!(plain, listed);
    assert!(refusal("port = [1, 2]").contains("expected a whole number"));
}
