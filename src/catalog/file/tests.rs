//! The file catalog through the interface that the engine uses, on real files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::catalog::{Catalogs, Watch};
use crate::config::CatalogConfig;
use crate::task::{Data, Query, Selector, Subject};

struct Fixture {
    dir: TempDir,
    catalogs: Catalogs,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        Self::at("c", files)
    }

    /// A catalog whose `path` is `path`. The files are in the directory `c`.
    fn at(path: &str, files: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("c")).unwrap();
        let config = CatalogConfig::File { path: dir.path().join(path) };
        let catalogs = Catalogs::new(&[("file".to_owned(), config)].into()).unwrap();
        let fixture = Self { dir, catalogs };
        files.iter().for_each(|(name, text)| fixture.write(name, text));
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("c").join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    async fn web(&self) -> Watch {
        let watch = self.catalogs.watch(&web());
        watch.refresh().await.unwrap();
        watch
    }

    async fn ask(&self, query: Query) -> Value {
        let watch = self.catalogs.watch(&query);
        watch.refresh().await.unwrap();
        match watch.current().snapshot.unwrap().data() {
            Data::Services(instances) => json!(instances),
            Data::CatalogServices(tags) => json!(tags),
            Data::Kv(pairs) => {
                pairs.iter().map(|(key, value)| (key, str::from_utf8(value).unwrap())).collect()
            }
            Data::Nodes(nodes) => nodes.keys().cloned().collect(),
            Data::Occupied(names) => json!(names),
        }
    }

    /// Why there is no first answer, with paths cut down to names.
    async fn refusal(&self) -> String {
        let watch = self.catalogs.watch(&web());
        let error = watch.refresh().await.unwrap_err().to_string();
        assert!(watch.current().snapshot.is_none());
        error.replace(self.path("").to_str().unwrap(), "")
    }
}

fn query(subject: Subject) -> Query {
    Query::new("file", subject)
}

fn web() -> Query {
    query(Subject::Services { select: Selector::Names(vec!["web".into()]), filter: None })
}

fn service(id: &str) -> String {
    format!("service {{ name = \"web\", id = {id:?} }}")
}

fn ids(watch: &Watch) -> Vec<String> {
    let snapshot = watch.current().snapshot.unwrap();
    let Data::Services(instances) = snapshot.data() else { panic!("not services") };
    instances.values().map(|instance| instance.id.clone()).collect()
}

/// The next answer that differs, which nobody has asked for.
async fn next_ids(watch: &mut Watch, now: &[&str]) -> Vec<String> {
    while ids(watch) == now {
        tokio::time::timeout(Duration::from_secs(120), watch.changed()).await.unwrap();
    }
    ids(watch)
}

fn keys(answer: &Value) -> Vec<&str> {
    answer.as_object().unwrap().keys().map(String::as_str).collect()
}

#[tokio::test]
async fn an_instance_has_its_own_attributes_and_those_of_its_node() {
    let definition = r#"{"Service": {
        "Name": "web", "ID": "w", "Port": "80", "Tags": ["b", "a"], "Meta": {"Build": 7}, "Node": "n",
        "EnableTagOverride": true, "Weights": {"Passing": 2}, "Checks": [{"TTL": "5s"}], "Kind": null
    }}"#;
    let nodes = r#"nodes = [{
        name = "n", id = "i", address = "192.0.2.1", datacenter = "east"
        meta { rack = "r1" }
        tagged_addresses = { wan = "198.51.100.1" }
    }]"#;
    let fixture = Fixture::new(&[("web.JSON", definition), ("nodes.hcl", nodes)]);
    let expected = json!({ "w.n.east": {
        "id": "w", "name": "web", "kind": "", "address": "192.0.2.1", "port": 80,
        "meta": { "Build": "7" }, "tags": ["a", "b"], "namespace": "", "status": "passing",
        "node": "n", "node_id": "i", "node_address": "192.0.2.1", "node_datacenter": "east",
        "node_tagged_addresses": { "wan": "198.51.100.1" }, "node_meta": { "rack": "r1" },
    }});
    assert_eq!(fixture.ask(web()).await, expected);
}

#[tokio::test]
async fn queries_select_as_they_do_in_consul() {
    let text = r#"
        services { name = "web", tags = ["x"] }
        services { name = "web", id = "down", status = "Warning", tags = ["y", "x"], node = "n" }
        services { name = "web", id = "far", port = 80.0, datacenter = "west" }
        services { name = "web2", namespace = "team" }
        nodes { name = "n", meta = { rack = "r1" } }
        kv { "/d/a" = "1", dx = true, e = "", d { b { c = 2 } } }"#;
    let fixture = Fixture::new(&[("all.hcl", text)]);
    let any_health = fixture.ask(web()).await;
    assert_eq!(keys(&any_health), ["down.n.dc1", "far.local.west", "web.local.dc1"]);
    assert_eq!(any_health["down.n.dc1"]["status"], "warning");
    let west = Query { datacenter: Some("west".into()), ..web() };
    assert_eq!(keys(&fixture.ask(west).await), ["far.local.west"]);
    let select = Selector::Regexp("^w".parse().unwrap());
    let team = Query {
        namespace: Some("team".into()),
        ..query(Subject::Services { select, filter: None })
    };
    assert_eq!(keys(&fixture.ask(team).await), ["web2.local.team.dc1"]);

    let names =
        |node_meta| query(Subject::CatalogServices { regexp: "web".parse().unwrap(), node_meta });
    assert_eq!(fixture.ask(names([].into())).await, json!({ "web": ["x", "y"], "web2": [] }));
    let rack = [("rack".into(), "r1".into())].into();
    assert_eq!(fixture.ask(names(rack)).await, json!({ "web": ["x", "y"] }));

    let occupied = |aside: &str| query(Subject::Occupied { aside: vec![aside.into()] });
    assert_eq!(fixture.ask(occupied("web2")).await, json!(["n"]));
    assert_eq!(fixture.ask(occupied("WEB")).await, json!([]));

    let kv = |path: &str, recurse| query(Subject::Kv { path: path.into(), recurse });
    assert_eq!(fixture.ask(kv("d", true)).await, json!({ "d/a": "1", "d/b/c": "2", "dx": "true" }));
    assert_eq!(fixture.ask(kv("d/a", false)).await, json!({ "d/a": "1" }));
    assert_eq!(fixture.ask(kv("d", false)).await, json!({}));
}

#[tokio::test]
async fn instances_with_one_key_each_occupy_their_node() {
    let text = r#"nodes = [{ name = "b" }, { name = "a.b" }]
        service { name = "web", id = "web.a", node = "b" }
        service { name = "web", id = "web", node = "a.b" }"#;
    let occupied = query(Subject::Occupied { aside: Vec::new() });
    assert_eq!(Fixture::new(&[("a.hcl", text)]).ask(occupied).await, json!(["a.b", "b"]));
}

#[tokio::test]
async fn a_mistake_gives_its_place_and_no_first_answer() {
    let two_nodes = r#"nodes = [{ name = "n", datacenter = "a" }, { name = "n", datacenter = "b" }]
        service { name = "web", node = "n" }"#;
    let cases = [
        ("service {\n adress = \"x\" }", "b.hcl:2: unknown key `adress`; did you mean `address`?"),
        (
            "service { name = \"api\" }\nsrvice { name = \"web\" }",
            "b.hcl:2: unknown key `srvice`; did you mean `service`?",
        ),
        ("service { name = \"api\" }\nkvs { a = 1 }", "b.hcl:2: unknown key `kvs`"),
        ("service { name = \"api\" }\nport = 80", "b.hcl:2: unknown key `port`"),
        (
            "service { name = \"api\" }\nweb { service { name = \"web\" } }",
            "b.hcl:2: unknown key `web`",
        ),
        ("{\"services\": null, \"error\": 500}", "b.hcl:1: unknown key `error`"),
        ("{\"services\": [], \"errors\": [1]}", "b.hcl:1: unknown key `errors`"),
        ("{\"error\": \"timeout\"}", "b.hcl:1: unknown key `error`"),
        ("service { name = \"a\" ports = [{ port = 1 }] }", "one has `default = true`"),
        ("name = \"web\"", "b.hcl:1: unknown key `name`; the keys here are service, services,"),
        ("service { port = 1 }", "b.hcl:1: this service has no `name`"),
        ("service { name = \"w\", port = 65536 }", "`port` must be a whole number"),
        ("service { name = \"w\", port = 80.5 }", "`port` must be a whole number"),
        ("service { name = \" \" }", "this service has no `name`"),
        ("service { name = \"w\", status = \"up\" }", "`status` must be passing,"),
        ("service { name = \"w\",\n Name = \"x\" }", "b.hcl:2: `name` is also defined at b.hcl:1"),
        ("services = [\"web\"]", "expected keys in braces, not a string"),
        ("kv { version = 1.10 }", "expected a string, not a number; put text in double quotes"),
        ("kv { \"a/b\" = 1\n a { b = 2 } }", "b.hcl:2: the key \"a/b\" is also defined at b.hcl:1"),
        (&service("a"), "b.hcl:1: the instance \"a.local.dc1\" is also defined at a.hcl:1"),
        (two_nodes, "b.hcl:2: several datacenters have a node \"n\""),
        ("service {", "b.hcl:1: this `{` has no `}`"),
        (" \n", "b.hcl is empty"),
    ];
    let refusals = cases.map(|(text, expected)| async move {
        let error = Fixture::new(&[("a.hcl", &service("a")), ("b.hcl", text)]).refusal().await;
        assert!(error.contains(expected), "{text}: {error}");
    });
    futures_util::future::join_all(refusals).await;
}

#[tokio::test]
async fn a_missing_path_is_not_an_empty_catalog() {
    assert!(Fixture::at("c/typo", &[]).refusal().await.contains("typo does not exist"));
    assert_eq!(Fixture::new(&[]).ask(web()).await, json!({}));
}

#[tokio::test]
async fn files_past_the_limits_are_refused() {
    for (mebibytes, expected) in [(17, "limit of 16777216 bytes"), (65, "limit of 64 MiB")] {
        let fixture = Fixture::new(&[]);
        fs::File::create(fixture.path("big.json")).unwrap().set_len(mebibytes << 20).unwrap();
        assert!(fixture.refusal().await.contains(expected));
    }
}

#[tokio::test]
async fn a_catalog_with_too_many_definitions_stays_as_it_was_until_it_has_fewer() {
    let fixture = Fixture::new(&[("a.hcl", &service("a"))]);
    let watch = fixture.web().await;
    let keys =
        String::from_iter((0..super::limits::MAX_DEFINITIONS).map(|key| format!("k{key}=1 ")));
    fixture.write("b.hcl", &format!("kv {{ {keys} }}"));
    fixture.write("a.hcl", &service("a2"));
    assert!(watch.refresh().await.unwrap_err().to_string().contains("limit of 500000 instances"));
    assert_eq!(ids(&watch), ["a"]);

    fixture.write("b.hcl", "services = []");
    watch.refresh().await.unwrap();
    assert_eq!(ids(&watch), ["a2"]);
}

#[test]
fn a_regexp_is_answered_again_only_if_a_matching_service_may_have_changed() {
    use super::contents::Contents;
    use super::definitions::FileDefinitions;
    use crate::config::syntax::{Format, parse};

    let select = Selector::Regexp("^web".parse().unwrap());
    let query = query(Subject::Services { select, filter: None });
    let mut contents = Contents::default();
    for (text, differs) in [
        (r#"services = [{ name = "web" }]"#, true),
        (r#"services = [{ name = "web" }, { name = "Web" }, { name = "db" }]"#, false),
        (r#"services = [{ name = "web" }], nodes { name = "local", id = "i" }"#, true),
        (r#"services = [{ name = "db" }]"#, true),
        ("services = []", false),
    ] {
        let file = FileDefinitions::read(&parse(Format::Hcl, "a.hcl", text).unwrap()).unwrap();
        let next = contents.join([&file].into_iter()).unwrap();
        assert_eq!(next.may_differ_from(contents.generation(), &query), differs, "{text}");
        assert_eq!(next.answer(&query) != contents.answer(&query), differs, "{text}");
        contents = next;
    }
    // A query that missed a generation cannot tell what changed in it.
    assert!(contents.may_differ_from(contents.generation() - 2, &query));
}

#[tokio::test]
async fn hidden_files_backups_and_subdirectories_are_not_read() {
    let junk = [".a.hcl", ".#a.hcl", "#a.hcl#", "a.hcl~", "a.hcl.swp", "README.md"]
        .map(|name| (name, "{"));
    let fixture = Fixture::new(&junk);
    fixture.write("a.hcl", &service("a"));
    fs::create_dir(fixture.path("old.json")).unwrap();
    assert_eq!(ids(&fixture.web().await), ["a"]);
}

#[tokio::test]
async fn a_broken_file_keeps_its_content_while_the_others_go_on() {
    let fixture = Fixture::new(&[("a.hcl", &service("a")), ("b.hcl", &service("b"))]);
    let watch = fixture.web().await;
    for (broken, other) in [("", "c"), ("service { name", "d")] {
        fixture.write("a.hcl", broken);
        fixture.write("b.hcl", &service(other));
        watch.refresh().await.unwrap_err();
        assert_eq!(ids(&watch), ["a", other]);
        assert!(watch.current().stale.unwrap().reason.contains("a.hcl"));
    }
    fixture.write("a.hcl", "services = []");
    watch.refresh().await.unwrap();
    assert_eq!(ids(&watch), ["d"]);
    assert!(watch.current().stale.is_none());
}

#[tokio::test]
async fn a_file_renamed_with_a_mistake_keeps_its_content() {
    let fixture = Fixture::new(&[("a.hcl", &service("a"))]);
    let watch = fixture.web().await;
    fixture.write("b.hcl", "service {");
    fs::remove_file(fixture.path("a.hcl")).unwrap();
    watch.refresh().await.unwrap_err();
    assert_eq!(ids(&watch), ["a"]);

    fixture.write("b.hcl", &service("a"));
    watch.refresh().await.unwrap();
    assert_eq!(ids(&watch), ["a"]);
}

#[tokio::test]
async fn a_deleted_file_takes_its_services_but_a_saved_one_never_goes_missing() {
    let fixture = Fixture::new(&[("a.hcl", &service("a")), ("b.hcl", &service("b"))]);
    let mut watch = fixture.web().await;
    fs::rename(fixture.path("a.hcl"), fixture.path("a.hcl~")).unwrap();
    fixture.write("a.hcl", &service("a2"));
    assert_eq!(next_ids(&mut watch, &["a", "b"]).await, ["a2", "b"]);

    fs::remove_file(fixture.path("a.hcl")).unwrap();
    assert_eq!(next_ids(&mut watch, &["a2", "b"]).await, ["b"]);
}

#[tokio::test]
async fn the_directory_may_go_and_come_back() {
    let fixture = Fixture::new(&[("a.hcl", &service("a"))]);
    let mut watch = fixture.web().await;
    fs::remove_dir_all(fixture.path("")).unwrap();
    watch.refresh().await.unwrap_err();
    assert_eq!(ids(&watch), ["a"]);

    fs::create_dir(fixture.path("")).unwrap();
    fixture.write("b.hcl", &service("b"));
    assert_eq!(next_ids(&mut watch, &["a"]).await, ["b"]);
}

#[tokio::test]
async fn a_single_file_is_followed_through_the_link_swap_of_a_config_map() {
    let fixture = Fixture::at("c/web.hcl", &[("other.hcl", "{")]);
    let publish = |id: &str| {
        fs::create_dir(fixture.path(&format!("..{id}"))).unwrap();
        fixture.write(&format!("..{id}/web.hcl"), &service(id));
        symlink(format!("..{id}"), fixture.path("..data_tmp")).unwrap();
        fs::rename(fixture.path("..data_tmp"), fixture.path("..data")).unwrap();
    };
    publish("a");
    symlink("..data/web.hcl", fixture.path("web.hcl")).unwrap();
    let mut watch = fixture.web().await;
    publish("b");
    assert_eq!(next_ids(&mut watch, &["a"]).await, ["b"]);
}

#[tokio::test]
async fn blanks_around_a_name_are_dropped() {
    let fixture = Fixture::new(&[("a.hcl", "service { name = \" web\\t\" }")]);
    assert_eq!(fixture.ask(web()).await["web.local.dc1"]["name"], "web");
}

#[tokio::test]
async fn an_agents_file_is_read_with_its_settings_and_several_ports() {
    let file = r#"{"server": false, "data_dir": "/d", "ports": {"grpc": 8502}, "retry_join": ["a"], "node_meta": {"name": "b"},
        "service": {"name": "web", "ports": [{"name": "grpc", "port": 90}, {"name": "http", "port": 80, "default": true}]}}"#;
    assert_eq!(Fixture::new(&[("a.hcl", file)]).ask(web()).await["web.local.dc1"]["port"], 80);
}
