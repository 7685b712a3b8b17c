//! What a saved catalog answers, and what it refuses to.

use serde_json::{Value, json};

use super::*;
use crate::task::{Instance, Selector, StringMap};

fn query(subject: Subject) -> Query {
    Query::new("c", subject)
}

fn named(names: &[&str]) -> Query {
    let select = Selector::Names(names.iter().map(ToString::to_string).collect());
    query(Subject::Services { select, filter: None })
}

fn matching(regexp: &str, filter: Option<&str>) -> Query {
    let select = Selector::Regexp(regexp.parse().unwrap());
    query(Subject::Services { select, filter: filter.map(str::to_owned) })
}

fn listed(regexp: &str) -> Query {
    query(Subject::CatalogServices { regexp: regexp.parse().unwrap(), node_meta: StringMap::new() })
}

fn key(path: &str, recurse: bool) -> Query {
    query(Subject::Kv { path: path.into(), recurse })
}

fn occupied(aside: &[&str]) -> Query {
    query(Subject::Occupied { aside: aside.iter().map(ToString::to_string).collect() })
}

/// One instance of each.
fn services(names: &[&str]) -> Data {
    let one =
        |name: &&str| Instance { id: (*name).into(), name: (*name).into(), ..Instance::default() };
    Data::Services(names.iter().map(one).map(|one| (one.key(), Arc::new(one))).collect())
}

fn binary() -> Data {
    Data::Kv([("app/blob".into(), vec![0xff, 0])].into())
}

fn answers() -> Vec<(Query, Data)> {
    vec![
        (named(&["web", "idle"]), services(&["web"])),
        (matching("^(api|web)", None), services(&["api", "web"])),
        (listed(".*"), Data::CatalogServices([("web".into(), vec!["a".into()])].into())),
        (key("app/", true), binary()),
        (key("flag", false), Data::Kv([("flag".into(), "on".into())].into())),
        (key("absent", false), Data::Kv([].into())),
        (occupied(&["consul"]), Data::Occupied(["n1".into()].into())),
    ]
}

fn exported() -> Saved {
    let mut saved = Saved::default();
    answers().into_iter().for_each(|(query, data)| saved.add(&query, &Snapshot::new(data)));
    Saved::parse(&json!(saved).to_string()).unwrap()
}

fn by_hand(web: Value) -> Result<Saved, String> {
    let services = json!([{ "from": { "catalog": "c" }, "instances": { "web": web } }]);
    Saved::parse(&json!({ "version": 1, "services": services }).to_string())
}

#[test]
fn it_answers_what_was_exported_and_what_follows_from_that() {
    let following = [
        (named(&["API", "idle"]), services(&["api"])),
        (listed("^db"), Data::CatalogServices([].into())),
        (key("app/blob", false), binary()),
        (key("app/none/", true), Data::Kv([].into())),
    ];
    for (query, data) in answers().into_iter().chain(following) {
        assert_eq!(exported().answer(&query), Ok(Snapshot::new(data)), "{query:?}");
    }
}

#[test]
fn what_was_not_exported_is_an_error_and_never_empty() {
    for query in [
        named(&["web", "db"]),
        matching("^w", None),
        matching("^(api|web)", Some("Service.Port == 80")),
        Query { datacenter: Some("dc2".into()), ..named(&["web"]) },
        Query { catalog: "other".into(), ..listed(".*") },
        key("app", true),
        key("flag", true),
        key("other", false),
        occupied(&[]),
        Query { datacenter: Some("dc2".into()), ..occupied(&["consul"]) },
    ] {
        assert!(exported().answer(&query).unwrap_err().contains("does not have"), "{query:?}");
    }
}

#[test]
fn an_instance_written_by_hand_has_defaults_and_counts_only_while_it_passes() {
    let saved = by_hand(json!([{}, { "id": "down", "status": "critical" }])).unwrap();
    let delivered = Arc::new(saved.answer(&named(&["web"])).unwrap());
    assert!(matches!(delivered.data(), Data::Services(all) if all.len() == 2));
    assert_eq!(delivered.selected().data(), &services(&["web"]));
}

#[test]
fn under_a_filter_on_health_a_failing_instance_counts() {
    let filter = r#"Checks.Status != "critical""#;
    let group = json!({
        "from": { "catalog": "c" },
        "filter": filter,
        "regexps": ["web"],
        "instances": { "web": [{ "status": "warning" }] },
    });
    let saved = Saved::parse(&json!({ "version": 1, "services": [group] }).to_string()).unwrap();
    let delivered = Arc::new(saved.answer(&matching("web", Some(filter))).unwrap());
    assert!(matches!(delivered.selected().data(), Data::Services(all) if all.len() == 1));
}

#[test]
fn a_snapshot_without_occupied_nodes_neither_mentions_them_nor_answers_for_them() {
    let written = json!({ "version": 1, "services": [], "catalog_services": [], "consul_kv": [] });
    assert_eq!(json!(Saved::default()), written);
    assert!(Saved::parse(&written.to_string()).unwrap().answer(&occupied(&[])).is_err());
}

#[test]
fn a_slip_or_a_newer_version_is_refused() {
    for (result, complaint) in [
        (by_hand(json!([{}, {}])), "twice"),
        (by_hand(json!([{ "prot": 80 }])), "unknown field `prot`"),
        (by_hand(json!([{ "name": "api" }])), "listed under"),
        (Saved::parse(r#"{"new": 1, "version": 2}"#), "upgrade tfsync"),
        (Saved::parse("{}"), "missing field `version`"),
        (
            Saved::parse(r#"{"version": 1, "services": [{"instances": {"a": [], "a": []}}]}"#),
            r#""a" is there twice at line 1"#,
        ),
    ] {
        assert!(result.unwrap_err().contains(complaint), "{complaint}");
    }
}
