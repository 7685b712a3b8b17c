//! What only the HCP Terraform driver does, against the stand-in. `drivers` has what both drivers do.

mod doubts;
mod faults;
mod holds;
mod workspaces;

use crate::support::{Config, Hcp, World};

/// The catalog has the instance `a`.
fn start() -> (World, Hcp) {
    let world = World::new();
    world.list_web(&["a"]);
    let hcp = Hcp::start(&world);
    (world, hcp)
}

fn config<'a>(world: &'a World, hcp: &Hcp) -> Config<'a> {
    world.config().hcp(hcp).file_catalog("catalog")
}

/// The status of each of the workspace's runs that could have changed something, oldest first.
fn statuses(hcp: &Hcp, workspace: &str) -> Vec<String> {
    let runs = hcp.runs(workspace).into_iter().filter(|run| run["plan-only"] != true);
    runs.map(|run| run["status"].as_str().unwrap().to_owned()).collect()
}
