//! A script in Terraform's place, which notes each start and then runs Terraform or pretends to.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::{World, tools, until, until_some};

/// Answers every command that tfsync runs in a task's life, and runs `APPLY` for an apply. A plan
/// finds no changes, and a machine's instance id is the machine's own id.
const STAND_IN: &str = r#"
state=terraform.tfstate.d/$TF_WORKSPACE
case $1 in
  version) echo "Terraform v1.14.3" ;;
  init | get | validate) ;;
  plan) echo "No changes." ;;
  show) echo '{"format_version": "1.2", "planned_values": {}}' ;;
  output) echo '{"values": {"instance_id": "'"$TF_WORKSPACE"'"}, "sensitive": []}' ;;
  apply)
    APPLY
    echo "Apply complete! Resources: 1 added, 0 changed, 0 destroyed." ;;
  destroy) echo "Destroy complete! Resources: 1 destroyed." ;;
  *) echo "Error: the stand-in does not know the command $*"; exit 1 ;;
esac"#;

/// Without a state, tfsync would hold the next run.
const WRITE_STATE: &str = r#"
    [ -e "$notes/linger" ] && sleep 0.2
    mkdir -p "$state"
    echo '{"version": 4, "serial": 2, "lineage": "a", "resources": []}' >"$state/terraform.tfstate"
"#;

/// When it is interrupted, it notes the time that it began, the time now and the bytes printed.
const FLOOD: &str = r#"
    began=$EPOCHREALTIME
    trap 'echo $began $EPOCHREALTIME $(stat -Lc %s /proc/$$/fd/2) >"$notes/interrupted"; exit 1' INT
    yes "a line of output, as long as they usually are...."
"#;

pub struct Shim(World);

impl Shim {
    pub fn around_terraform(world: &World) -> Self {
        Self::write(world, &format!("exec {:?} \"$@\"", tools::TERRAFORM.path()))
    }

    /// For the local backend only.
    pub fn stand_in(world: &World) -> Self {
        Self::write(world, &STAND_IN.replace("APPLY", WRITE_STATE))
    }

    /// A stand-in whose applies wait for a second, and write no state.
    pub fn slow_device(world: &World) -> Self {
        Self::write(world, &STAND_IN.replace("APPLY", "sleep 1"))
    }

    /// A stand-in whose applies print without pause, until they are interrupted.
    pub fn flood(world: &World) -> Self {
        Self::write(world, &STAND_IN.replace("APPLY", FLOOD))
    }

    /// Waits until a flood is interrupted. Gives the seconds that it lasted, and its bytes.
    pub fn interruption(&self) -> (f64, f64) {
        until_some("Terraform is interrupted", || {
            let note = self.0.read("shim/interrupted");
            let mut numbers = note.strip_suffix('\n')?.split(' ').map(|it| it.parse::<f64>().ok());
            let (began, ended) = (numbers.next()??, numbers.next()??);
            Some((ended - began, numbers.next()??))
        })
    }

    fn write(world: &World, body: &str) -> Self {
        let shim = Self(world.clone());
        let script = format!(
            "#!/bin/bash\n\
             notes={:?}\n\
             echo $EPOCHREALTIME >>\"$notes/started-$TF_WORKSPACE\"\n\
             [ \"$1\" = apply ] && echo >>\"$notes/applies\"\n\
             {body}\n",
            shim.dir()
        );
        let script = world.write("shim/terraform", script);
        fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
        shim
    }

    pub fn dir(&self) -> PathBuf {
        self.0.path("shim")
    }

    /// Makes the stand-in's applies last about as long as a small real one, from now on.
    pub fn linger(&self) {
        self.0.write("shim/linger", "");
    }

    /// How many applies have begun.
    pub fn applies(&self) -> usize {
        self.dir().join("applies").metadata().map_or(0, |file| file.len() as usize)
    }

    /// Patient for as long as applies keep beginning.
    pub fn wait_for_applies(&self, count: usize) {
        (1..=count).for_each(|next| until("another apply begins", || self.applies() >= next));
    }

    /// The milliseconds from the time that `write` gives to the next start in the workspace.
    pub fn delay(&self, workspace: &str, write: impl FnOnce() -> f64) -> f64 {
        let starts = self.0.write(format!("shim/started-{workspace}"), "");
        let written = write();
        let first = || self.0.read(&starts).split_once('\n')?.0.parse::<f64>().ok();
        (until_some("Terraform starts", first) - written) * 1000.0
    }
}
