//! Which catalogs a task reads, and what it may ask of each.

use super::*;
use crate::task::Addresses;

const ALL: &str =
    r#"consul {} catalog "kubernetes" {} catalog "nomad" {} catalog "file" { path = "c" }"#;

fn reading(kind: &str, body: &str) -> String {
    format!("{ALL}\n{}", task(&format!("condition {kind:?} {{\n{body}\n}}")))
}

#[test]
fn each_catalog_of_a_join_has_its_own_options_and_keys() {
    let body = r#"
        names = ["web"], namespace = "all", catalog = ["consul", "kubernetes", "file"]
        from "kubernetes" { namespace = "own", addresses = "node_port" }"#;
    let loaded = loaded(&reading("services", body));
    let feeds = loaded.config.tasks[0].inputs[0].feeds.iter();
    let found = feeds
        .map(|it| (&*it.key_suffix, it.query.namespace.as_deref(), it.query.objects.addresses));
    let expected = [
        ("", Some("all"), Addresses::Pods),
        ("@kubernetes", Some("own"), Addresses::NodePorts),
        ("@file", Some("all"), Addresses::Pods),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn what_a_catalog_cannot_honour_is_refused() {
    let web = |rest: &str| format!("names = [\"web\"], {rest}");
    for (kind, body, words) in [
        ("services", web(r#"port_name = "http""#), "`consul` cannot honour `port_name`"),
        (
            "services",
            web(r#"catalog = ["consul", "nomad"], filter = "x""#),
            "`nomad` cannot honour `filter`",
        ),
        (
            "services",
            web(r#"catalog = "kubernetes", datacenter = "a""#),
            "cannot honour `datacenter`",
        ),
        ("services", web(r#"from "nomad" {}"#), "`nomad` is not among"),
        ("services", web(r#"catalog = ["file", "file"]"#), "several different names"),
        ("services", web("catalog = []"), "the name of a catalog"),
        ("nodes", r#"catalog = "nomad""#.to_owned(), "`nomad` has no `nodes`"),
        ("nodes", r#"namespace = "a""#.to_owned(), "cannot honour `namespace`"),
        (
            "consul-kv",
            r#"path = "k", catalog = ["consul", "file"]"#.to_owned(),
            "needs one `catalog`",
        ),
    ] {
        let refusal = refusal(&reading(kind, &body));
        assert!(refusal.contains(words), "{body}: {refusal}");
    }
}

#[test]
fn nomad_takes_from_the_environment_what_its_block_leaves_out() {
    let env =
        [("NOMAD_ADDR", "https://n:4646"), ("NOMAD_REGION", "eu"), ("NOMAD_SKIP_VERIFY", "1")];
    let loaded = load_files(&[("conf/a.hcl", r#"catalog "nomad" { region = "us" }"#)], &env);
    let CatalogConfig::Nomad(nomad) = &loaded.unwrap().config.catalogs["nomad"] else { panic!() };
    assert_eq!(nomad.endpoint, Endpoint::Url("https://n:4646".to_owned()));
    assert_eq!((nomad.region.as_deref(), nomad.tls.verify), (Some("us"), false));
}
