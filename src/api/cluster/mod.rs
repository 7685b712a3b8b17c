//! Lets any member of a cluster answer any request.
//!
//! Only a task's owner knows its status, and only one member knows the machines. `forward` takes a
//! request there, and `gather` and `relay` merge the owners' lists and events. A request makes one
//! hop at most, but for a parent's, which `children` takes on to their owners. A status that does not come from the task's owner is marked stale.

mod children;
mod forward;
mod gather;
mod link;
pub mod members;
mod peers;
mod relay;
mod scope;

pub use self::forward::{to_machines_owner, to_task_owner};
pub use self::gather::Reports;
pub use self::link::ClusterLink;
pub use self::relay::{Relay, Updates};
pub use self::scope::{OwnerUnreachable, TaskScope};
