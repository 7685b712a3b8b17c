//! Runs one child process so that it is never cut off casually, and never left behind.
//!
//! - It has its own process group, so a Ctrl-C at the terminal reaches tfsync alone.
//! - To stop it, the group is interrupted, given time, and only then killed.
//! - If tfsync dies, Linux interrupts it.
//! - It prints to a file. With a pipe it would die of SIGPIPE along with tfsync, and leave its state
//!   locked. The file is locked for as long as the child lives, so the next tfsync waits for it.

mod tether;

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setpriority_pgrp};
use tokio::process::Command;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::tether::Tether;

/// Not the lowest, or on a busy machine a process would hardly get to obey an interrupt.
const NICENESS: i32 = 10;
/// How often a file that gives no notice is looked at.
const LOOK: Duration = Duration::from_millis(100);
/// A line is passed on in pieces past this length.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Vital,
    /// It changes nothing and holds no lock, so it gets the processor last and is soon killed.
    Dispensable,
}

impl Work {
    /// How long an interrupted process has to save its state.
    fn grace(self) -> Duration {
        Duration::from_secs(if self == Self::Vital { 30 } else { 2 })
    }
}

pub enum Ended {
    Exited(ExitStatus),
    Interrupted,
}

/// The file that a child prints to.
pub struct OutputFile {
    file: File,
    read_up_to: u64,
    unfinished_line: Vec<u8>,
}

impl OutputFile {
    /// One that no other process knows of.
    pub fn anonymous() -> io::Result<Self> {
        tempfile::tempfile().map(Self::new)
    }

    /// Waits for any process that still prints to `path`. `None` if cancelled meanwhile.
    pub async fn claim(path: &Path, cancel: &CancellationToken) -> io::Result<Option<Self>> {
        let file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut told = false;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if !std::mem::replace(&mut told, true) => {
                    let output = path.display();
                    tracing::warn!(%output, "waiting for a Terraform that an earlier tfsync started");
                }
                Err(TryLockError::WouldBlock) => {}
            }
            if cancel.run_until_cancelled(sleep(LOOK)).await.is_none() {
                return Ok(None);
            }
        }
        file.set_len(0)?;
        Ok(Some(Self::new(file)))
    }

    fn new(file: File) -> Self {
        Self { file, read_up_to: 0, unfinished_line: Vec::new() }
    }

    /// Passes on the whole lines that were printed since the last call.
    fn follow(&mut self, sink: &mut impl FnMut(&str)) {
        let mut chunk = vec![0; 64 << 10];
        while let Ok(length @ 1..) = self.file.read_at(&mut chunk, self.read_up_to) {
            self.read_up_to += length as u64;
            let pending = &mut self.unfinished_line;
            pending.extend_from_slice(&chunk[..length]);
            let whole = match pending.iter().rposition(|byte| *byte == b'\n') {
                Some(last) => last + 1,
                None if pending.len() > MAX_LINE_BYTES => pending.len(),
                None => continue,
            };
            sink(&String::from_utf8_lossy(&pending[..whole]));
            pending.drain(..whole);
        }
    }

    fn finish(mut self, sink: &mut impl FnMut(&str)) {
        self.follow(sink);
        if !self.unfinished_line.is_empty() {
            sink(&format!("{}\n", String::from_utf8_lossy(&self.unfinished_line)));
        }
        self.release();
    }

    pub fn release(self) {
        // The text may hold secrets. And a process that the child left running, with its output
        // inherited, must not keep the lock.
        let _ = self.file.set_len(0);
        let _ = self.file.unlock();
    }
}

/// Runs `command` to its end, and gives `sink` its output as it comes. With `stdout`, only the
/// standard error is output.
pub async fn run(
    mut command: Command,
    work: Work,
    mut output: OutputFile,
    stdout: Option<&File>,
    cancel: &CancellationToken,
    mut sink: impl FnMut(&str),
) -> io::Result<Ended> {
    if cancel.is_cancelled() {
        return Ok(Ended::Interrupted);
    }
    let stdout = stdout.unwrap_or(&output.file).try_clone()?;
    command.stdout(stdout).stderr(output.file.try_clone()?).process_group(0);
    hide_systemd(&mut command);
    let (mut child, tether) = Tether::spawn(&mut command)?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    if let (Work::Dispensable, Some(_)) = (work, group) {
        _ = setpriority_pgrp(group, NICENESS);
    }
    let signal_group = |signal: Signal| _ = group.map(|group| kill_process_group(group, signal));

    let mut kill_at: Option<Instant> = None;
    let mut interrupted = false;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            () = cancel.cancelled(), if !interrupted => {
                signal_group(Signal::INT);
                (interrupted, kill_at) = (true, Some(Instant::now() + work.grace()));
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                signal_group(Signal::KILL);
                kill_at = None;
            }
            () = sleep(LOOK) => output.follow(&mut sink),
        }
    };
    tether.release();
    // What a module starts on purpose outlives a run that ends by itself, and no other.
    if interrupted || status.code().is_none() {
        signal_group(Signal::KILL);
    }
    output.finish(&mut sink);
    Ok(if interrupted && !status.success() { Ended::Interrupted } else { Ended::Exited(status) })
}

/// With these variables a child could speak to systemd for the daemon.
pub fn hide_systemd(command: &mut Command) {
    for name in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"] {
        command.env_remove(name);
    }
}
