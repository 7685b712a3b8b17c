//! The HTTP API. It translates requests to the daemon's commands and back, and holds no task state.
//!
//! `server` keeps the connections, `routes` lists each handler with the permission that it needs,
//! and `guard` works out who asks and whether they have that permission.

mod audit;
mod caller;
mod children;
mod children_summary;
mod cluster;
mod conditions;
mod error;
mod error_code;
mod event_data;
mod events;
mod explain;
mod extract;
mod freezes;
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

pub use conditions::{ConditionType, StatusCondition};
pub use error::{ErrorDetail, ErrorReply};
pub use error_code::ErrorCode;
pub use machine_sets::MachineSetStatus;
pub use server::ApiServer;
pub use task_status::{FrozenSummary, HoldSummary, RetentionSummary, Status};
