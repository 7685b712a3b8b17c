//! The harness. A test makes a [`World`], writes a configuration, runs tfsync in it, and asks the
//! recorder module what Terraform was given:
//!
//! ```text
//! let world = World::new();
//! let consul = Consul::start(&world);
//! consul.register("web", "web-1");
//! world.config().consul(&consul).task(task("lb")).write();
//! let daemon = world.start();
//! world.expect("lb", &["web-1"]);
//! ```

mod aws;
mod browser;
mod catalog;
mod cluster;
mod config;
mod consul;
mod daemon;
pub mod hcp;
mod http;
mod kubernetes;
mod listener;
mod machines;
pub mod mirror;
mod nginx;
mod nomad;
mod pool;
mod ports;
pub mod proc;
mod process;
mod recorder;
mod relay;
mod remote_backend;
pub mod tools;
mod vault;
mod wait;
mod world;

pub use self::machines::machine_set;
pub use aws::Aws;
pub use browser::Browser;
pub use cluster::{Owners, SESSION_TTL};
pub use config::{Config, TaskText, task};
pub use consul::Consul;
pub use daemon::Daemon;
pub use hcp::Hcp;
pub use http::{Http, Reply};
pub use kubernetes::Kubernetes;
pub use listener::Listener;
pub use nomad::Nomad;
pub use pool::pool_task;
pub use process::{Outcome, Process, Signal};
pub use recorder::Gate;
pub use relay::{Fault, Relay};
pub use remote_backend::RemoteBackend;
pub use vault::Vault;
pub use wait::{TIMEOUT, until, until_eq, until_some};
pub use world::World;
