use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::store::{Created, Switch};

fn rules() -> TaskRules {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("tfsync.hcl");
    std::fs::write(&file, "max_parallel_tasks = 1").unwrap();
    crate::config::load(&[file]).unwrap().rules
}

fn block(name: &str, mut rest: Value) -> Value {
    (rest["name"], rest["module"]) = (name.into(), "org/pool/any".into());
    rest["condition"] = json!({ "services": { "names": ["web"] } });
    rest
}

fn resolved(configured: &[Value], edits: Edits) -> Resolution {
    let rules = rules();
    let decode = |block: &Value| rules.decode(block).map(|(task, _)| task);
    resolve(
        &Vec::from_iter(configured.iter().map(|it| decode(it).unwrap())),
        edits,
        &Default::default(),
        &Default::default(),
        decode,
    )
    .unwrap()
}

fn created(blocks: &[Value]) -> Edits {
    let entry = |(second, block): (i64, &Value)| {
        let created =
            Created { time: Timestamp::from_second(second).unwrap(), block: block.clone() };
        (block["name"].as_str().unwrap().to_owned(), created)
    };
    Edits { created: (0..).zip(blocks).map(entry).collect(), ..Edits::default() }
}

fn listing(resolution: &Resolution) -> Vec<(&str, Origin, bool)> {
    resolution.tasks.iter().map(|it| (it.task.name.as_str(), it.origin, it.task.enabled)).collect()
}

#[test]
fn the_later_word_wins() {
    let plain = |name| block(name, json!({}));
    let mut edits = created(&["z", "replaced", "shadows", "a"].map(plain));
    edits.deleted.insert("shadows".into());
    for (name, written) in [("off", true), ("edited", false), ("replaced", true), ("a", true)] {
        edits.switches.insert(name.into(), Switch { enabled: false, written });
    }
    let resolution = resolved(&["off", "edited", "replaced", "shadows"].map(plain), edits);
    let expected = [
        ("off", Origin::File, false),
        ("edited", Origin::File, true),
        ("replaced", Origin::File, true),
        ("z", Origin::Api, true),
        ("shadows", Origin::Api, true),
        ("a", Origin::Api, false),
    ];
    assert_eq!(listing(&resolution), expected);
    let name = |name: &str| name.parse().unwrap();
    assert_eq!(
        resolution.outdated,
        [Outdated::Created(name("replaced")), Outdated::Switch(name("edited"))]
    );
}

#[test]
fn a_created_task_that_does_not_fit_takes_its_dependents_with_it() {
    let after = |name, other: &str| block(name, json!({ "depends_on": [other] }));
    let edits = created(&[after("b", "gone"), after("c", "b"), after("d", "a")]);
    let resolution = resolved(&[block("a", json!({}))], edits);
    assert_eq!(listing(&resolution), [("a", Origin::File, true), ("d", Origin::Api, true)]);
    assert_eq!(Vec::from_iter(resolution.unfit.iter().map(|(name, _)| name)), ["b", "c"]);
}

#[test]
fn a_diff_says_what_becomes_of_each_task() {
    let lives = [
        ("same", TaskLife::Active),
        ("edited", TaskLife::Active),
        ("disabled", TaskLife::Active),
        ("returns", TaskLife::Dropped),
        ("deleted", TaskLife::Deleted),
        ("removed", TaskLife::Active),
        ("leaving", TaskLife::Dropped),
        ("creating", TaskLife::Creating),
    ];
    let current = resolved(&lives.map(|(name, _)| block(name, json!({}))), Edits::default()).tasks;
    let wanted = [
        block("new", json!({})),
        block("same", json!({})),
        block("edited", json!({ "lock": "x" })),
        block("disabled", json!({ "enabled": false })),
        block("returns", json!({})),
        block("deleted", json!({})),
    ];
    let current = current.iter().zip(lives).map(|(it, (_, life))| (&*it.task, life));
    let Diff { tasks, removed, busy } = diff(current, resolved(&wanted, Edits::default()).tasks);
    use Change::*;
    let changes = Vec::from_iter(tasks.iter().map(|(change, _)| *change));
    assert_eq!(changes, [Added, Unchanged, Redefined, Adjusted, Adjusted]);
    assert_eq!([removed, busy], [["removed".parse().unwrap()], ["deleted".parse().unwrap()]]);
}
