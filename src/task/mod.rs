//! The plain data that the other modules share. Nothing here does any I/O.

mod caller;
mod definition;
mod digest;
mod entry;
mod inputs;
mod labels;
mod last_apply;
mod lease;
mod links;
mod machine;
mod machine_set;
mod name;
mod outputs;
mod query;
mod run;
mod safety;
mod schedule;
mod screen;
mod secret;
mod skipped;
mod snapshot;

pub use caller::Caller;
pub use definition::{
    AgentPool, BufferPeriod, Feed, Input, OwnBuffer, Provider, Purpose, Role, Task, Workspace,
    Written, is_local_source,
};
pub use digest::Digest;
pub use entry::by_key;
pub use inputs::{Answer, InputDiff, InputIndex, Inputs};
pub use labels::Labels;
pub use last_apply::LastApply;
pub use lease::Lease;
pub use links::Links;
pub use machine::{
    Failure, Life, Machine, OwnReport, Placement, Presence, Provision, Reason, Trace,
};
pub use machine_set::{Design, Lookup, MachineSet};
pub use name::TaskName;
pub use outputs::Outputs;
pub use query::{Addresses, Objects, Pattern, Query, Selector, Subject, Variable};
pub use run::{Applied, Changes, Hold, Marking, Outcome, Plan, Run, Trigger};
pub use safety::{
    Approval, Backoff, DEFAULT_TIMEOUT, DriftPolicy, Guard, Hook, HookAction, HookEvent,
};
pub use schedule::Schedule;
pub use secret::Secret;
pub use skipped::Skipped;
pub use snapshot::{Data, Health, Hosts, Instance, Node, Snapshot, Stale};

/// A map of strings, in the order of its keys.
pub type StringMap = std::collections::BTreeMap<String, String>;

/// Free-form values for Terraform, in the order written.
pub type Values = serde_json::Map<String, serde_json::Value>;
