//! The plain data that the other modules share. Nothing here does any I/O.

mod applied_definition;
mod audit;
mod caller;
mod definition;
mod digest;
mod entry;
mod entry_changes;
mod expressions;
mod failing_checks;
mod footprint;
mod freeze;
mod frozen_inputs;
mod generated;
mod inputs;
mod labels;
mod last_apply;
mod lease;
mod left_out;
mod links;
mod machine;
mod machine_set;
mod name;
mod outputs;
mod parts;
mod patterns;
mod query;
mod recorded_inputs;
mod regexp;
mod removal;
mod revision;
mod run;
mod run_result;
mod safety;
mod schedule;
mod screen;
mod secret;
mod select;
mod signature;
mod skipped;
mod slices;
mod snapshot;
pub mod spec;
mod standing;
mod state;
mod variables;
mod view;
mod watches;

pub use applied_definition::AppliedDefinition;
pub use audit::AuditEntry;
pub use caller::Caller;
pub use definition::{
    AgentPool, BufferPeriod, Feed, Input, Provider, Purpose, Role, Task, Workspace, is_local_source,
};
pub use digest::Digest;
pub use entry::by_key;
pub use entry_changes::{
    ChangeKind, DEREGISTERED, EntryChange, InstanceIdentity, JournalEntry, RunChanges,
};
pub use expressions::{redact_expressions, secrets_in_expression};
pub use failing_checks::FailingChecks;
pub use footprint::Footprint;
pub use freeze::{Allowance, Freeze, FreezeRecord, FreezeSchedule, FreezeTerms, Freezes};
pub use frozen_inputs::WaitingChanges;
pub use generated::{ForEach, Generated, PinnedModule, RolloutMark, TrialStep};
pub use inputs::{Answer, InputDiff, InputIndex, Inputs};
pub use labels::Labels;
pub use last_apply::LastApply;
pub use lease::Lease;
pub use left_out::{Exclusion, LeftOut};
pub use links::Links;
pub use machine::{
    Failure, Life, Machine, OwnReport, Placement, Presence, Provision, Reason, Trace,
};
pub use machine_set::{Design, Lookup, MachineSet};
pub use name::TaskName;
pub use outputs::Outputs;
pub use parts::SnapshotParts;
pub use patterns::{NamePattern, NamePatterns};
pub use query::{Addresses, Objects, Query, Selector, Subject, Variable, filters_by_health};
pub use regexp::Pattern;
pub use removal::{
    Absent, AbsentFate, AppliedEntries, Continuity, GoneEntries, HiddenEntries, RemovalFindings,
    RemovalPolicy, RemovalRecord, RemovalStage, Retention,
};
pub use revision::{
    Applied, ApplyResult, Completion, InputObjects, Marking, Revision, RevisionContent, Revisions,
};
pub use run::{Changes, HeldFault, Hold, ModuleChange, Outcome, Plan, Run, Trigger};
pub use run_result::RunResult;
pub use safety::{Backoff, Hook, HookAction, HookEvent};
pub use schedule::Schedule;
pub use secret::Secret;
pub use signature::{DaemonIdentity, ModuleIdentity, Signature};
pub use skipped::Skipped;
pub use slices::{
    InstanceEndpoint, SliceAssignment, SliceLedger, SliceMembers, SliceRecord, as_slice,
    inside_module,
};
pub use snapshot::{Data, Health, Hosts, Instance, Node, Snapshot, Stale};
pub use spec::{Approval, Guard, TaskSpec};
pub use standing::{InstanceStanding, InstanceState, PendingCause, PoolComparison, PoolCounts};
pub use state::{ExpectedState, StateMismatch, StateRecord, StateSummary};
pub use variables::{Assignment, SourceLine, VariableSource, Variables};
pub use view::{ExtraAttribute, InstanceView};
pub use watches::Watches;

/// A map of strings, in the order of its keys.
pub type StringMap = std::collections::BTreeMap<String, String>;

/// Free-form values for Terraform, in the order written.
pub type Values = serde_json::Map<String, serde_json::Value>;
