//! `tfsync task`: commands to a running daemon. A new one is a variant of [`TaskCommand`], an arm of
//! `dispatch` and a function.

mod change;
mod operands;
mod steer;
mod view;

use std::path::PathBuf;

use clap::Subcommand;

use self::operands::{HoldArgs, Target};
use super::client::ConnectionFlags;
use super::dialogue::{ApprovalFlags, Problem, Viewer};
use super::exit::Code;
use super::flags::{GoSwitch, Ignored};
use super::hold;
use crate::task::TaskName;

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
        #[arg(value_name = "TASK")]
        name: Option<TaskName>,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Apply a task now, and wait for the result
    Run {
        #[arg(value_name = "TASK")]
        name: TaskName,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Wait until the catalog as it is now has been applied
    Sync {
        #[arg(value_name = "TASK", required = true)]
        names: Vec<TaskName>,
        /// Answer for the instances of this service alone
        #[arg(long, value_name = "NAME")]
        service: Option<String>,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Interrupt a task's run, which is then retried
    Cancel {
        #[arg(value_name = "TASK")]
        name: TaskName,
        #[command(flatten)]
        viewer: Viewer,
    },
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
        #[arg(value_name = "TASK", required_unless_present = "all")]
        names: Vec<TaskName>,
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
            Self::Enable { approval, target } => change::enable(&target, approval).await,
            Self::Disable(target) => change::disable(&target).await,
            Self::Delete { destroy: false, approval, target } => {
                change::delete(&target, approval).await
            }
            Self::Delete { destroy: true, approval, target } => {
                change::destroy(&target, approval).await
            }
            Self::Sync { names, service, viewer } => {
                steer::sync(&names, service.as_deref(), &viewer).await
            }
            Self::Restore { names, all, viewer } => steer::restore(names, all, &viewer).await,
            Self::Cancel { name, viewer } => steer::cancel(&name, &viewer).await,
            Self::Approve { approval, hold: HoldArgs { name, id, viewer } } => {
                hold::approve::<steer::Waiting>(&name, id.as_deref(), approval, &viewer).await
            }
            Self::Reject(hold) => steer::reject(&hold).await,
            Self::List(viewer) => view::list(&viewer).await,
            Self::Status { name: None, viewer } => view::statuses(&viewer).await,
            Self::Status { name: Some(name), viewer } => view::status(&name, &viewer).await,
            Self::Run { name, viewer } => view::run(&name, &viewer).await,
            Self::Logs { name, run, viewer } => view::logs(&name, run.as_deref(), &viewer).await,
        }
    }
}
