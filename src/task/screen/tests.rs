//! What screening passes on, keeps and lists.

use serde_json::json;

use super::*;
use crate::task::{Data, Hosts, Inputs, Role, StringMap, Variable, by_key};

const COMPOSED: &str = "\u{e9}";
const DECOMPOSED: &str = "e\u{301}";

fn instance(id: &str, node: &str) -> Instance {
    let (id, node, name) = (id.into(), node.into(), "web".into());
    Instance { id, node, name, address: "192.0.2.1".into(), ..Instance::default() }
}

fn answer(variable: Variable, snapshot: Snapshot) -> Answer {
    let (user_meta, key_suffix, ignore_changes, view) = Default::default();
    let (role, snapshot) = (Role::Condition, Arc::new(snapshot));
    Answer { variable, role, user_meta, key_suffix, ignore_changes, view, snapshot }
}

fn snapshot(instances: &[&Instance]) -> Snapshot {
    Snapshot::new(Data::Services(by_key(instances.iter().copied().cloned().map(Arc::new))))
}

fn services(instances: &[&Instance]) -> Answer {
    answer(Variable::Services, snapshot(instances))
}

fn kv(entries: &[(&str, &[u8])]) -> Answer {
    let entries = entries.iter().map(|(key, value)| (key.to_string(), value.to_vec()));
    answer(Variable::ConsulKv, Snapshot::new(Data::Kv(entries.collect())))
}

fn first(answer: Answer) -> Inputs {
    Inputs::screened(vec![answer], LastApply::default)
}

fn after(applied: &Inputs, answer: Answer) -> Inputs {
    Inputs::screened(vec![answer], || LastApply::of(applied).confirmed_by(applied.index()))
}

/// As after an apply by a tfsync that recorded only the keys.
fn after_unrecorded(applied: &Inputs, answer: Answer) -> Inputs {
    Inputs::screened(vec![answer], || LastApply::default().confirmed_by(applied.index()))
}

fn given(inputs: &Inputs) -> Vec<&Instance> {
    inputs.services().into_values().map(|(one, _)| one).collect()
}

/// The field, `kept` and `blocks` of each.
fn listed(inputs: &Inputs) -> Vec<(&str, usize, bool)> {
    inputs.skipped().iter().map(|it| (&*it.field, it.kept, it.blocks)).collect()
}

#[test]
fn ordinary_inputs_are_untouched_and_need_no_last_apply() {
    let odd_but_fit = Instance { port: 70_000, ..instance(COMPOSED, "n") };
    let answers = [services(&[&odd_but_fit]), services(&[&odd_but_fit]), kv(&[("k", b"v")])];
    let inputs = Inputs::screened(answers.to_vec(), || unreachable!());
    assert_eq!((given(&inputs), listed(&inputs)), (vec![&odd_but_fit], vec![]));
    for (screened, raw) in inputs.answers.iter().zip(&answers) {
        assert_eq!(screened.snapshot.digest(), raw.snapshot.digest());
    }
}

#[test]
fn of_two_instances_with_one_key_the_applied_one_stays_and_goes_on_changing() {
    let pairs = [[("a.b", "c"), ("a", "b.c")], [(COMPOSED, "n"), (DECOMPOSED, "n")]];
    for [a, b] in pairs.map(|pair| pair.map(|(id, node)| instance(id, node))) {
        assert_eq!(given(&first(services(&[&a, &b]))), given(&first(services(&[&b, &a]))));
        for (old, new) in [(&a, &b), (&b, &a)] {
            let applied = first(services(&[old]));
            for then in [after, after_unrecorded] {
                let both = then(&applied, services(&[&a, &b]));
                assert_eq!(
                    (both.trigger(), listed(&both)),
                    (applied.trigger(), vec![("key", 0, false)])
                );
            }
            let moved = Instance { port: 81, ..old.clone() };
            let apart = vec![services(&[new]), services(&[&moved])];
            assert_eq!(given(&Inputs::screened(apart, || LastApply::of(&applied))), [&moved]);
            assert_eq!(given(&after(&applied, services(&[new]))), [new]);
        }
    }
}

#[test]
fn nodes_names_and_keys_collide_as_instances_do() {
    let node = |name: &str, datacenter: &str| {
        Arc::new(Node { name: name.into(), datacenter: datacenter.into(), ..Node::default() })
    };
    let nodes = Data::Nodes(by_key([node("a.b", "c"), node("a", "b.c"), node("d", "c")]));
    let name = |name: &str, suffix: &str| {
        let data = Data::CatalogServices([(name.to_owned(), Vec::new())].into());
        Answer {
            key_suffix: suffix.into(),
            ..answer(Variable::CatalogServices, Snapshot::new(data))
        }
    };
    let answers = vec![
        answer(Variable::Nodes, Snapshot::new(nodes)),
        name(COMPOSED, ""),
        name(DECOMPOSED, "@other"),
        kv(&[(COMPOSED, b"1"), (DECOMPOSED, b"2")]),
    ];
    let inputs = Inputs::screened(answers, LastApply::default);
    assert_eq!(Vec::from_iter(inputs.nodes().into_keys()), ["a.b.c", "d.c"]);
    assert_eq!((inputs.catalog_services().len(), inputs.kv().len()), (1, 1));
    assert_eq!(listed(&inputs), [("key", 0, false); 3]);
}

#[test]
fn an_unfit_value_keeps_what_was_applied_or_is_left_out_or_else_blocks() {
    let applied = first(kv(&[("old", b"1"), ("other", b"1")]));
    let now = || kv(&[("new", b"\xff"), ("old", b"\xff"), ("other", b"2")]);
    let inputs = after(&applied, now());
    assert_eq!(json!(inputs.kv()), json!({ "old": "1", "other": "2" }));
    assert_eq!(listed(&inputs), [("value", 0, false), ("value", 1, false)]);
    assert_eq!(after(&inputs, now()).trigger(), inputs.trigger());
    assert_eq!(
        listed(&after_unrecorded(&applied, now())),
        [("value", 0, false), ("value", 0, true)]
    );

    // Entries that an older tfsync has since applied over are no record.
    let later = first(kv(&[("old", b"3")]));
    let outdated = || LastApply::of(&applied).confirmed_by(later.index());
    assert!(Inputs::screened(vec![now()], outdated).skipped()[1].blocks);

    let trigger = |value| first(Answer { role: Role::TriggerOnly, ..kv(&[("k", value)]) });
    assert_ne!(trigger(b"\xfe").trigger(), trigger(b"\xff").trigger());
    assert_eq!(listed(&trigger(b"\xff")), []);

    let meta = StringMap::from([COMPOSED, DECOMPOSED].map(|key| (key.into(), String::new())));
    let (plain, twins) = (instance("a", "n"), Instance { meta: meta.into(), ..instance("a", "n") });
    let inputs = after(&first(services(&[&plain])), services(&[&twins]));
    assert_eq!((given(&inputs), listed(&inputs)), (vec![&plain], vec![("meta", 1, false)]));
}

#[test]
fn a_gap_is_filled_from_its_own_service_namespace_and_catalog() {
    let pod = |service: &str, namespace: &str| Instance {
        name: service.into(),
        namespace: namespace.into(),
        ..instance(&format!("{service}:192.0.2.1"), "n")
    };
    let from = |suffix: &str, snapshot| Answer {
        key_suffix: suffix.into(),
        ..answer(Variable::Services, snapshot)
    };
    let gap = |suffix, service| {
        from(suffix, snapshot(&[]).with_gaps(vec![Skipped::service(service, "a", "port", "")]))
    };
    let kept = pod("web", "a");
    let applied = first(from("@one", snapshot(&[&kept, &pod("web", "b"), &pod("api", "a")])));
    let inputs = after(&applied, gap("@one", "web"));
    assert_eq!((given(&inputs), listed(&inputs)), (vec![&kept], vec![("port", 1, false)]));
    assert_eq!(inputs.instance_count(), 1);
    assert_eq!(listed(&after_unrecorded(&applied, gap("@one", "web"))), [("port", 0, true)]);
    for then in [after, after_unrecorded] {
        assert_eq!(listed(&then(&applied, gap("@two", "web"))), [("port", 0, false)]);
        assert_eq!(listed(&then(&applied, gap("@one", "new"))), [("port", 0, false)]);
    }
}

#[test]
fn a_name_that_stops_resolving_keeps_its_address() {
    let at = |address: &str| Instance { address: address.into(), ..instance("a", "n") };
    let named = |name: &str, ip: Option<&str>| {
        let hosts = Hosts::from([(name.to_owned(), ip.map(|ip| ip.parse().unwrap()))]);
        answer(Variable::Services, snapshot(&[&at(name)]).with_hosts(hosts))
    };
    assert_eq!(listed(&first(named("db", None))), [("address", 0, false)]);
    let applied = first(named("db", Some("192.0.2.7")));
    assert_eq!(given(&applied), [&at("db")]);
    for name in ["db", "typo"] {
        let inputs = after(&applied, named(name, None));
        assert_eq!(given(&inputs), [&at("192.0.2.7")]);
        assert_eq!(given(&after(&inputs, named(name, None))), [&at("192.0.2.7")]);
    }
    // With no address on record, nginx may know better than this machine.
    assert_eq!(given(&after_unrecorded(&applied, named("db", None))), [&at("db")]);
}
