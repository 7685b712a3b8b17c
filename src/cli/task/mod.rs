//! `tfsync task`: commands to a running daemon. A new one is a variant of [`TaskCommand`], an arm of
//! `dispatch` and a function.

mod change;
mod operands;
mod steer;
mod view;

use std::path::PathBuf;

use clap::Subcommand;

use self::operands::{Eligible, HoldArgs, Target, Targets, one_by_one};
use super::client::ConnectionFlags;
use super::dialogue::{ApprovalFlags, Problem, Viewer};
use super::exit::Code;
use super::flags::{GoSwitch, Ignored};
use super::hold;
use crate::task::{NamePattern, TaskName};

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Show the plan of a new task, then create and run it
    Create {
        /// A .hcl or .json file with one `task` block; required
        #[arg(long, value_name = "FILE")]
        task_file: Option<PathBuf>,
        #[command(flatten)]
        approval: ApprovalFlags,
        #[command(flatten)]
        ignored: Ignored,
        #[command(flatten)]
        connection: ConnectionFlags,
    },
    /// Show what a task has missed, then enable and run it
    Enable {
        #[command(flatten)]
        approval: ApprovalFlags,
        #[command(flatten)]
        target: Target,
    },
    /// Stop a task from running; its infrastructure stays
    Disable(Target),
    /// Remove a task; its infrastructure and state stay, unless -destroy is given
    Delete {
        /// Show the plan that destroys its infrastructure, and apply that first
        #[arg(long, switch = false)]
        destroy: bool,
        #[command(flatten)]
        approval: ApprovalFlags,
        #[command(flatten)]
        target: Target,
    },
    /// List the tasks
    List(Viewer),
    /// Show how each task is doing, or one task and its runs
    Status {
        /// Names of tasks, or patterns with * [default: all]
        #[arg(value_name = "TASK")]
        patterns: Vec<NamePattern>,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// List a task's instances, each with its state and the reason
    Instances {
        #[arg(value_name = "TASK")]
        name: TaskName,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Apply a task now, and wait for the result
    Run(Targets),
    /// Wait until the catalog as it is now has been applied
    Sync {
        /// Answer for the instances of this service alone
        #[arg(long, value_name = "NAME")]
        service: Option<String>,
        #[command(flatten)]
        targets: Targets,
    },
    /// Interrupt a task's run, which is then retried
    Cancel(Targets),
    /// Show why a task is held and its plan, then apply exactly that
    Approve {
        #[command(flatten)]
        approval: ApprovalFlags,
        #[command(flatten)]
        hold: HoldArgs,
    },
    /// Turn down the plan that a task is held with
    Reject(HoldArgs),
    /// Put this machine's copy in the place of a state that is gone or older, and run the task
    Restore {
        /// Names of tasks, or patterns with *
        #[arg(value_name = "TASK", required_unless_present = "all")]
        names: Vec<NamePattern>,
        /// Every task whose state is damaged, and has a good copy
        #[arg(long, switch = false, conflicts_with = "names")]
        all: bool,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Print Terraform's output from a run
    Logs {
        #[arg(value_name = "TASK")]
        name: TaskName,
        /// A run's ID, or the start of it [default: the latest run]
        #[arg(value_name = "RUN-ID")]
        run: Option<String>,
        #[command(flatten)]
        viewer: Viewer,
    },
}

impl TaskCommand {
    pub async fn execute(self) -> Code {
        use TaskCommand::{Create, Delete, Disable, Enable};
        let is_dialogue =
            matches!(self, Create { .. } | Enable { .. } | Disable(_) | Delete { .. });
        match self.dispatch().await {
            Ok(()) => Code::Success,
            Err(problem) if is_dialogue => problem.report_in_dialogue(),
            Err(problem) => problem.report(),
        }
    }

    async fn dispatch(self) -> Result<(), Problem> {
        match self {
            Self::Create { task_file, approval, ignored, connection } => {
                ignored.warn();
                change::create(task_file.as_deref(), approval, &connection).await
            }
            Self::Enable { approval, target } => {
                let (names, client) = target.open().await?;
                one_by_one(&names, "enable", async |name| {
                    change::enable(&client, name, approval).await
                })
                .await
            }
            Self::Disable(target) => {
                let (names, client) = target.open().await?;
                one_by_one(&names, "disable", async |name| change::disable(&client, name).await)
                    .await
            }
            Self::Delete { destroy, approval, target } => {
                let (names, client) = target.open().await?;
                let delete = async |name: &TaskName| match destroy {
                    true => change::destroy(&client, name, approval).await,
                    false => change::delete(&client, name, approval).await,
                };
                one_by_one(&names, "delete", delete).await
            }
            Self::Sync { service, targets } => steer::sync(&targets, service).await,
            Self::Restore { names, all, viewer } => steer::restore(names, all, &viewer).await,
            Self::Cancel(targets) => steer::cancel(&targets).await,
            Self::Approve { approval, hold: HoldArgs { targets, id } } => {
                let (names, _) = targets.open(Eligible::HeldOrRetaining).await?;
                let approve = async |name: &TaskName| {
                    hold::approve::<steer::Waiting>(name, id.as_deref(), approval, &targets.viewer)
                        .await
                };
                one_by_one(&names, "approve", approve).await
            }
            Self::Reject(HoldArgs { targets, id }) => {
                let (names, client) = targets.open(Eligible::Held).await?;
                one_by_one(&names, "reject", async |name| {
                    steer::reject(&client, name, id.as_deref(), &targets.viewer).await
                })
                .await
            }
            Self::Instances { name, viewer } => super::explain::instances(&name, &viewer).await,
            Self::List(viewer) => view::list(&viewer).await,
            Self::Status { patterns, viewer } => match &patterns[..] {
                [pattern] if let Some(name) = pattern.name() => view::status(&name, &viewer).await,
                _ => view::statuses(&patterns, &viewer).await,
            },
            Self::Run(targets) => match targets.only() {
                Some(name) => view::run(&name, &targets.viewer).await,
                None => steer::run(&targets).await,
            },
            Self::Logs { name, run, viewer } => view::logs(&name, run.as_deref(), &viewer).await,
        }
    }
}
