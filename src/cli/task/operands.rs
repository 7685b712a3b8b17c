//! The arguments that name the task, or the hold, that a command is about.

use clap::Args;

use crate::cli::client::{ApiClient, ConnectionFlags};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::task::TaskName;

// The operand of CTS's commands, whose flags end where it stands.
#[derive(Args)]
pub struct Target {
    /// The task's name, after all flags
    #[arg(value_name = "TASK", trailing_var_arg = true)]
    words: Vec<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

// Which hold is approved or rejected.
#[derive(Args)]
pub struct HoldArgs {
    #[arg(value_name = "TASK")]
    pub name: TaskName,
    /// Fail unless this is still the task's hold
    #[arg(long, value_name = "HOLD-ID")]
    pub id: Option<String>,
    #[command(flatten)]
    pub viewer: Viewer,
}

impl Target {
    pub fn open(&self) -> Result<(TaskName, ApiClient), Problem> {
        let [name] = &self.words[..] else {
            let reason = match self.words.len() {
                0 => "No arguments were passed.".to_owned(),
                count => format!(
                    "{count} arguments were passed. All flags are required to appear before \
                     positional arguments."
                ),
            };
            return Err(Problem::usage("this command requires one argument: <task name>", &reason));
        };
        Ok((name.parse().unable_to(format!("find '{name}'"))?, connect(&self.connection)?))
    }
}
