//! The HTTP API. It translates requests to the daemon's commands and back, and holds no task state.
//!
//! `server` keeps the connections, `guard` decides who is heard, and `routes` says who answers.

mod cluster;
mod error;
mod events;
mod extract;
mod guard;
mod machine_sets;
mod machines;
mod metrics;
mod object;
mod ready;
mod routes;
mod runs;
mod server;
mod status;
mod steering;
mod task_status;
mod tasks;
mod ui;

pub use server::Server;
