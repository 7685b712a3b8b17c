//! What the page shows of tasks, also through a proxy and in a small window.

use serde_json::{Value, json};

use super::{opened, sync};
use crate::support::{Browser, Process, World, task};

#[test]
fn what_is_applied_is_told_apart_from_what_waits() {
    let world = World::new();
    let many = Vec::from_iter((0..30).map(|it| format!("w{it}")));
    world.list_web(&Vec::from_iter(many.iter().map(String::as_str)));
    let nightly = task("nightly")
        .condition("schedule", r#"cron = "@yearly""#)
        .with(r#"module_input "services" { names = ["web"] }"#);
    let (daemon, browser) =
        opened(&world, [task("lb").with("guard { max_shrink_percent = 10 }"), nightly]);
    sync(&daemon, 200);
    daemon.call("POST", "/v1/tasks/nightly/run", Value::Null).expect(200);
    browser.click("[data-task=lb]");
    browser.click("#run [data-key='more:services'] summary");
    browser.expect("#run details .keys", "w9");

    world.list_web(&["w0", "new"]);
    let waiting = "30 instances applied, 1 to add, 29 to remove";
    browser.expect("#hold", "A plan waits");
    browser.expect("#pool", waiting);
    let choice = json!({ "id": daemon.status("lb")["hold"]["id"], "reason": "not today" });
    daemon.call("POST", "/v1/tasks/lb/reject", choice).expect(200);
    browser.expect("#run", "not today");
    browser.expect("#run pre", "terraform_data");
    browser.expect("#pool", waiting);
    browser.click("[data-key=disable]");
    browser.expect("#instances", "the task is disabled");
    browser.expect("#pool", waiting);
    browser.click("[data-task=nightly]");
    browser.expect("#notes", "The next cron time is in ");
    browser.expect("[data-task=nightly]", "30 +1 −29");
}

/// Serves the daemon over TLS, under `/sync/`. Gives the page's address.
fn proxy(world: &World, daemon: &str) -> (Process, String) {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    world.write("cert.pem", pair.cert.pem());
    world.write("key.pem", pair.signing_key.serialize_pem());
    let port = world.port("nginx");
    let nginx = world.start_nginx(&format!(
        "server {{
          listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
          location /sync/ {{ proxy_pass {daemon}/; proxy_set_header Host $http_host; }}
        }}"
    ));
    (nginx, format!("https://127.0.0.1:{port}/sync/ui"))
}

#[test]
fn a_phone_behind_tls_and_a_prefix_reads_long_names_explains_and_approves() {
    let world = World::new();
    let parent = "production-eu-west-1-internal-load-balancer";
    let list = |ids: &[&str]| {
        let one =
            |id: &&str| json!({ "name": "shop", "id": id, "address": format!("10.0.2.{id}") });
        world.list_services(ids.iter().map(one).chain([json!({ "name": "bank" })]).collect());
    };
    list(&["1", "2", "3"]);
    let pools = task(parent)
        .services(&["shop", "bank"])
        .with("for_each = \"service\"\nguard { max_shrink_percent = 10 }");
    let config = world.config().file_catalog("catalog").text(r#"api_token = "open-sesame-0123""#);
    config.task(task("other").with("enabled = false")).task(pools).write();
    let daemon = world.start();
    let child = format!("{parent}-shop");
    world.expect(&child, &["1", "2", "3"]);
    list(&["2", "3"]);
    let (_nginx, url) = proxy(&world, &daemon.http.url(""));
    let browser = Browser::open(&world, &url);
    browser.expect("#login", "API token");
    browser.press(&format!("open-sesame-0123{}", Browser::ENTER));
    browser.expect("#groups", "1held");
    assert_eq!(
        browser.eval("[...document.querySelectorAll('#tasks a')].map(it => it.dataset.task)"),
        json!([parent, child, format!("{parent}-bank"), "other"])
    );

    for (width, height) in [(1280, 800), (844, 390), (390, 720)] {
        browser.resize(width, height);
        browser.click("#to-tasks");
        browser.expect("#tasks", &child);
        assert_eq!(browser.cut_off(), json!([]), "the list at {width}");
        browser.click(&format!("[data-task={child}]"));
        browser.expect("#hold pre", "terraform_data");
        browser.expect("#instances", "10.0.2.1");
        assert_eq!(browser.cut_off(), json!([]), "the task at {width}");
    }
    browser.click("[data-key=approve]");
    world.expect(&child, &["2", "3"]);
    browser.click("#search-text");
    browser.press(&format!("10.0.2.1{}", Browser::ENTER));
    browser.expect("#listing .badge", "excluded");
    assert_eq!(browser.cut_off(), json!([]));
    browser.click("#listing tbody tr:last-child a");
    browser.expect("#run", "3 came");
}
