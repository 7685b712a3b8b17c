//! A script in Terraform's place, which notes each start and then runs Terraform or pretends to.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::{World, tools, until, until_some};

/// It leaves a local state, without which tfsync would hold the next run.
/// A machine's instance id is the machine's own.
const STAND_IN: &str = r#"
case $1 in
  version) echo "Terraform v1.14.3" ;;
  output) echo '{"values": {"instance_id": "'"$TF_WORKSPACE"'"}, "sensitive": []}' ;;
  apply)
    [ -e "$notes/linger" ] && sleep 0.2
    mkdir -p "terraform.tfstate.d/$TF_WORKSPACE"
    echo '{"version": 4, "serial": 2}' >"terraform.tfstate.d/$TF_WORKSPACE/terraform.tfstate"
    echo "Apply complete! Resources: 1 added, 0 changed, 0 destroyed." ;;
esac"#;

const SLOW_DEVICE: &str = r#"
case $1 in
  version) echo "Terraform v1.14.3" ;;
  apply)
    sleep 1
    echo "Apply complete! Resources: 1 added, 0 changed, 0 destroyed." ;;
esac"#;

pub struct Shim(World);

impl Shim {
    pub fn around_terraform(world: &World) -> Self {
        Self::write(world, &format!("exec {:?} \"$@\"", tools::TERRAFORM.path()))
    }

    /// For the local backend only.
    pub fn stand_in(world: &World) -> Self {
        Self::write(world, STAND_IN)
    }

    /// A stand-in whose applies wait for a second, and write no state.
    pub fn slow_device(world: &World) -> Self {
        Self::write(world, SLOW_DEVICE)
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
