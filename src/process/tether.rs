//! Has Linux interrupt a child's process group when tfsync dies, however it dies.
//!
//! The child inherits one end of a pipe, which is set to signal the group when the other end, held by
//! tfsync alone, closes. The usual way, a parent-death signal, can only be asked for between `fork`
//! and `exec`. That rules out `posix_spawn`, and a `fork` takes as long as all else that tfsync does
//! between a change and Terraform's start, or longer as the daemon grows.

use std::io::{self, PipeReader, PipeWriter};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::{Child, Command};

/// Dropping it interrupts the group too.
pub struct Tether {
    _held: PipeWriter,
    inherited: PipeReader,
}

impl Tether {
    /// `command` must be set to lead a process group.
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        // Children are spawned one at a time, so that none inherits another child's pipe.
        static SPAWNING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = SPAWNING.lock().unwrap_or_else(PoisonError::into_inner);
        let (inherited, _held) = io::pipe()?;
        fcntl_setfd(&inherited, FdFlags::empty())?;
        let child = command.spawn()?;
        // The child is running, so nothing from here may fail the call.
        let closed = fcntl_setfd(&inherited, FdFlags::CLOEXEC).map_err(io::Error::from);
        if let Err(error) = closed.and(child.id().map_or(Ok(()), |group| arm(&inherited, group))) {
            tracing::warn!(%error, "if tfsync is killed, the process that it started will run on");
        }
        Ok((child, Self { _held, inherited }))
    }

    /// Unties the group, so that its remaining processes are not interrupted.
    pub fn release(self) {
        _ = fcntl_setfl(&self.inherited, OFlags::empty());
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "rustix has no F_SETOWN or F_SETSIG")]
fn arm(pipe: &PipeReader, group: u32) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    /// The same on every architecture that Terraform is built for. `libc` lacks it.
    const F_SETSIG: libc::c_int = 10;
    for (command, value) in [(libc::F_SETOWN, -group.cast_signed()), (F_SETSIG, libc::SIGINT)] {
        // SAFETY: the descriptor is open, and both commands take a plain integer.
        if unsafe { libc::fcntl(pipe.as_raw_fd(), command, value) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(fcntl_setfl(pipe, OFlags::ASYNC)?)
}

#[cfg(not(target_os = "linux"))]
fn arm(_: &PipeReader, _: u32) -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Stdio;

    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_lost_tether_interrupts_the_child_and_a_released_one_does_not() {
        for released in [false, true] {
            // A shell has its background jobs ignore SIGINT, and the tests may be one.
            let mut cat = Command::new("env");
            cat.args(["--default-signal=INT", "sh", "-c", "echo; exec cat"]).process_group(0);
            let (mut child, tether) =
                Tether::spawn(cat.stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
            child.stdout.as_mut().unwrap().read_u8().await.unwrap();
            // `cat` ends by itself only once its input has closed.
            let mut input = child.stdin.take();
            if released {
                tether.release();
                input.take();
            } else {
                drop(tether);
            }
            assert_eq!(child.wait().await.unwrap().signal(), (!released).then_some(libc::SIGINT));
        }
    }
}
