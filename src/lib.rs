//! tfsync watches a service catalog and keeps infrastructure in step with it by running Terraform.
//!
//! The command line, the configuration, the HTTP API and the store are its interfaces. Every
//! module here is private; `docs/architecture.md` says how they fit together.

mod api;
mod builtin;
mod catalog;
mod cli;
mod cluster;
mod config;
mod consul;
mod driver;
mod engine;
mod files;
mod hcl2;
mod logging;
mod machines;
mod net;
mod notify;
mod panos;
mod process;
mod registration;
mod render;
mod secrets;
mod sensitive;
mod store;
mod syslog;
mod systemd;
mod task;
mod text;
mod version;
mod words;

/// Runs the command that the process's arguments name.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
