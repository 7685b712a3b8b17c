//! The children of one task spread over a cluster, and any member answers for them all.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Lab;
use crate::support::{task, until_eq, until_some};

#[test]
fn children_spread_and_their_parents_commands_reach_every_member() {
    let (lab, numbers) = (Lab::new(), 1..=8);
    numbers.clone().for_each(|it| lab.consul.register(&format!("app{it}"), &format!("{it}a")));
    let parent =
        [task("pool").condition("services", r#"regexp = "^app""#).with(r#"for_each = "service""#)];
    let (a, mut b) = (lab.join("a", &parent), lab.join("b", &parent));
    let owners = until_some("the children have spread", || {
        let owners = lab.consul.owners();
        let members = BTreeSet::from_iter(owners.iter().filter(|it| it.0 != "pool").map(|it| it.1));
        (owners.len() == 9 && members.len() == 2).then_some(owners)
    });
    numbers.clone().for_each(|it| lab.consul.register(&format!("app{it}"), &format!("{it}b")));
    for member in [&a, &b] {
        member.call("POST", "/v1/tasks/pool/sync", Value::Null).expect(200);
        assert!(
            numbers.clone().all(|it| lab.world.ids(&format!("pool-app{it}")).unwrap().len() == 2)
        );
        member.settle("pool");
        assert_eq!(member.status("pool")["children"]["count"], 8);
    }

    // A service goes while the member that has its child is away.
    let theirs = owners.iter().find(|(name, owner)| *name != "pool" && *owner == "b").unwrap().0;
    b.stop();
    let number = theirs.chars().last().unwrap();
    ["a", "b"].into_iter().for_each(|it| lab.consul.deregister(&format!("{number}{it}")));
    until_eq("the orphans", json!(1), || a.status("pool")["children"]["orphaned"].clone());

    let b = lab.world.start_member("b");
    lab.consul.expect_owners(9, &["a", "b"]);
    b.call("DELETE", "/v1/tasks/pool?destroy=true", Value::Null).expect(202);
    for member in [&a, &b] {
        until_eq("the tasks", json!({}), || member.get("/v1/status/tasks").json);
    }
}
