//! The speed benchmark: tfsync beside bare Terraform, and at scale. `docs/performance.md` has the method.
//!
//! A scenario is a function and a line in [`SCENARIOS`]. It checks that the work it times was done,
//! and gives its figures to the [`Bench`]. It reads `/proc`, so it needs Linux.

#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

mod bare;
mod catalog;
mod cluster;
mod device;
mod explain;
mod figures;
mod growth;
mod kubernetes;
mod load;
mod machines;
mod providers;
mod reaction;
mod rig;
mod scale;
mod several;
mod shim;
mod startup;
#[path = "../../tests/support/mod.rs"]
pub mod support;
mod watches;
mod wire;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use self::figures::Bench;
use self::support::World;

type Scenario = (&'static str, fn(&mut Bench));

const SCENARIOS: &[Scenario] = &[
    ("cold_start", startup::cold_start),
    ("restart", startup::restart),
    ("reaction_by_name", reaction::by_name),
    ("reaction_by_regexp", reaction::by_regexp),
    ("large_service", load::large_service),
    ("fan_out", load::fan_out),
    ("many_services", watches::many_services),
    ("many_tasks", scale::many_tasks),
    ("many_resources", several::many_resources),
    ("many_children", several::many_children),
    ("explain", explain::one_address),
    ("many_endpoints", kubernetes::many_endpoints),
    ("machines", machines::planning),
    ("growth_change", growth::one_change),
    ("growth_reload", growth::reload),
    ("growth_machines", growth::machines),
    ("growth_sets", growth::machine_sets),
    ("growth_variable_file", growth::variable_file),
    ("growth_instances", growth::instances),
    ("growth_flood", growth::flood),
    ("cluster", cluster::three_members),
    ("shared_provider", providers::shared),
    ("warm_provider", providers::warm),
];

#[derive(Parser)]
#[command(name = "speed")]
struct Options {
    /// Runs only the scenarios whose names begin with one of these
    prefixes: Vec<String>,
    /// Small sizes, to try the scenarios out. The targets are not meant for them
    #[arg(long)]
    quick: bool,
    /// Runs real Terraform in `many_tasks`, rather than a stand-in
    #[arg(long)]
    real_terraform: bool,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Options { prefixes, quick, real_terraform, .. } = Options::parse();
    let scenarios = pick(&prefixes);
    let binary = PathBuf::from(World::new().tfsync(&[]).get_program());
    if !(binary.is_absolute() && binary.is_file()) {
        refuse(format!("TFSYNC_TEST_BINARY must be a file's absolute path, not {binary:?}"));
    }
    println!("{} on {} cores", binary.display(), bare::cores());

    let mut failed = Vec::new();
    for (name, scenario) in scenarios {
        println!("\n{name}");
        let mut bench = Bench::new(quick, real_terraform);
        if catch_unwind(AssertUnwindSafe(|| scenario(&mut bench))).is_err() {
            failed.push(format!("{name} did not finish"));
        } else if !bench.has_held() {
            failed.push(format!("{name} missed a target"));
        }
    }
    if failed.is_empty() {
        println!("\nevery target held");
        return ExitCode::SUCCESS;
    }
    println!("\n{}", failed.join("\n"));
    ExitCode::FAILURE
}

fn pick(prefixes: &[String]) -> Vec<Scenario> {
    let names: Vec<&str> = SCENARIOS.iter().map(|(name, _)| *name).collect();
    for prefix in prefixes {
        if !names.iter().any(|name| name.starts_with(prefix)) {
            refuse(format!("no scenario begins with {prefix:?}: there are {}", names.join(", ")));
        }
    }
    let wanted = |name: &str| prefixes.is_empty() || prefixes.iter().any(|it| name.starts_with(it));
    SCENARIOS.iter().copied().filter(|(name, _)| wanted(name)).collect()
}

fn refuse(message: String) -> ! {
    Options::command().error(ErrorKind::InvalidValue, message).exit()
}
