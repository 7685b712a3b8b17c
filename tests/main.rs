//! Black-box tests: the built binary against real Terraform and real servers, on loopback.
//!
//! There is a file for each topic. `support` installs the tools and holds the harness.

#![allow(clippy::unwrap_used, clippy::panic)]

pub mod support;

mod api;
mod architecture;
mod backends;
mod cli;
#[cfg(feature = "slow-tests")]
mod cluster;
mod compatibility;
#[cfg(feature = "slow-tests")]
mod conformance;
mod consul;
#[cfg(feature = "slow-tests")]
mod dashboard;
mod dependencies;
mod deploy;
mod drift;
mod driver;
mod drivers;
mod each;
mod events;
mod examples;
mod explain;
mod faults;
mod file_catalog;
mod guards;
mod harness;
mod hcp;
mod hooks;
mod inspect;
mod install;
mod joins;
#[cfg(all(feature = "kubernetes", feature = "slow-tests"))]
mod kubernetes;
mod leaks;
mod machines;
mod manual;
mod metrics;
mod modes;
mod modules;
#[cfg(feature = "slow-tests")]
mod nomad;
mod operating;
mod packaging;
mod panos;
mod providers;
#[cfg(feature = "slow-tests")]
mod registration;
mod removals;
mod rendering;
mod review;
mod secrets;
mod skipped;
mod slices;
mod state;
mod store;
mod team;
mod terraform;
mod upgrade;
mod versions;
mod wrappers;
