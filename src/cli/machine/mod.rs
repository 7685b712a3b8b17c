//! `tfsync machine`: commands about the machines of a running daemon. Standard output holds the
//! result, and errors go to standard error.

mod change;
mod view;

use clap::Subcommand;

use self::view::FilterArgs;
use super::dialogue::{ApprovalFlags, Problem, Viewer};
use super::exit::Code;
use super::flags::GoSwitch;
use super::hold;
use crate::machines::HoldStatus;
use crate::task::TaskName;

#[derive(Subcommand)]
pub enum MachineCommand {
    /// List the sets and their machines
    List {
        #[command(flatten)]
        filter: FilterArgs,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Destroy machines, without asking; their sets make others
    Remove {
        /// A machine's ID, from `machine list`
        #[arg(value_name = "ID", required = true)]
        ids: Vec<TaskName>,
        /// Forget a dying machine that cannot be destroyed; its instance may still exist
        #[arg(long, switch = false)]
        abandon: bool,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Give a set another size, without asking, until its `replicas` is edited
    Scale {
        /// The set's name
        #[arg(value_name = "SET")]
        set: TaskName,
        /// How many machines it is to have
        #[arg(value_name = "N", allow_negative_numbers = true, value_parser = size)]
        replicas: usize,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// Show what a set's guard holds, then let exactly that go ahead
    Approve {
        /// The set's name
        #[arg(value_name = "SET")]
        set: TaskName,
        /// Fail unless this is still the set's hold
        #[arg(long, value_name = "HOLD-ID")]
        id: Option<String>,
        #[command(flatten)]
        approval: ApprovalFlags,
        #[command(flatten)]
        viewer: Viewer,
    },
}

impl MachineCommand {
    pub async fn execute(self) -> Code {
        let result = match self {
            Self::List { filter, viewer } => view::list(&filter, &viewer).await,
            Self::Remove { ids, abandon, viewer } => change::remove(&ids, abandon, &viewer).await,
            Self::Scale { set, replicas, viewer } => change::scale(&set, replicas, &viewer).await,
            Self::Approve { set, id, approval, viewer } => {
                hold::approve::<HoldStatus>(&set, id.as_deref(), approval, &viewer).await
            }
        };
        result.map_or_else(Problem::report, |()| Code::Success)
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "write a whole number, 0 or more")
}
