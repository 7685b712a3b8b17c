//! Consul servers that die, or lose their leader. `tests/consul/` has tokens and a silent cut.

use serde_json::Value;

use super::{CONSUL, converges, shown, start};
use crate::support::{Consul, Daemon, World, until_eq};

fn expect_ready(daemon: &Daemon, status: u16) {
    until_eq("the status of /v1/ready", status, || daemon.get("/v1/ready").status);
}

/// Kills the last of `N` servers, and brings it back. tfsync talks to the first.
fn ride_out_the_loss_of_a_server<const N: usize>() {
    let world = World::new();
    let mut servers = Consul::servers::<N>(&world);
    let daemon = start(&world, &servers[0], CONSUL);
    expect_ready(&daemon, 200);

    servers[N - 1].stop();
    let stale = shown(&daemon, "stale");
    assert!(stale["since"].is_string() && stale["reason"].is_string(), "{stale}");
    expect_ready(&daemon, 503);
    daemon.get("/v1/health").expect(200);

    servers[N - 1].restart();
    servers[0].register("web", "b");
    converges(&world, &daemon, &["a", "b"]);
    expect_ready(&daemon, 200);
    assert_eq!(daemon.status("lb")["stale"], Value::Null);
    assert_eq!(world.attempts("lb"), 2);
    for line in ["the catalog is lost", "the catalog is back"] {
        assert_eq!(daemon.log().matches(line).count(), 1, "{line}");
    }
}

#[test]
fn a_consul_that_is_down_is_shown_as_stale_until_it_is_back() {
    ride_out_the_loss_of_a_server::<1>();
}

#[test]
fn a_consul_without_a_leader_is_shown_as_stale_until_it_has_one() {
    ride_out_the_loss_of_a_server::<2>();
}
