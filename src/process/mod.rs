//! Runs one child process so that it is never cut off casually, and never left behind.
//!
//! - It has its own process group, so a Ctrl-C at the terminal reaches tfsync alone.
//! - To stop it, the group is interrupted, given time, and only then killed.
//! - If tfsync dies, Linux interrupts it.
//! - It prints to a file. With a pipe it would die of SIGPIPE along with tfsync, and leave its state
//!   locked. The file is locked for as long as the child lives, so the next tfsync waits for it.

mod output;
mod tether;

use std::fs::File;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setpriority_pgrp};
use tokio::process::Command;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub use self::output::{OutputFile, Printed};
use self::tether::Tether;

/// The priority of dispensable work. At the lowest priority, a process on a busy machine would
/// hardly get to obey an interrupt.
const NICENESS: i32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Vital,
    /// It changes nothing and holds no lock, so it gets the processor last and is soon killed.
    Dispensable,
}

impl Work {
    /// How long an interrupted process has to save its state.
    pub fn grace_period(self) -> Duration {
        Duration::from_secs(if self == Self::Vital { 30 } else { 2 })
    }
}

pub enum Ended {
    Exited(ExitStatus),
    /// It has no status if it was never started.
    Interrupted(Option<ExitStatus>),
}

impl Ended {
    pub fn status(&self) -> Option<ExitStatus> {
        match *self {
            Self::Exited(status) => Some(status),
            Self::Interrupted(status) => status,
        }
    }
}

/// Runs `command` to its end, and gives `sink` its output, without the middle if it is very long.
/// With `stdout`, only the standard error is output.
pub async fn run(
    mut command: Command,
    work: Work,
    mut output: OutputFile,
    stdout: Option<&File>,
    cancel: &CancellationToken,
    mut sink: impl FnMut(Printed),
) -> io::Result<Ended> {
    if cancel.is_cancelled() {
        return Ok(Ended::Interrupted(None));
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
            biased;
            status = child.wait() => break status?,
            () = cancel.cancelled(), if !interrupted => {
                signal_group(Signal::INT);
                (interrupted, kill_at) = (true, Some(Instant::now() + work.grace_period()));
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                signal_group(Signal::KILL);
                kill_at = None;
            }
            () = output.follow(&mut sink) => {}
        }
    };
    tether.release();
    // What a module starts on purpose outlives a run that ends by itself, and no other.
    if interrupted || status.code().is_none() {
        signal_group(Signal::KILL);
    }
    output.finish(&mut sink).await;
    Ok(if interrupted && !status.success() {
        Ended::Interrupted(Some(status))
    } else {
        Ended::Exited(status)
    })
}

/// With these variables a child could speak to systemd for the daemon.
pub fn hide_systemd(command: &mut Command) {
    for name in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"] {
        command.env_remove(name);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::io::Write;

    use tokio::sync::Notify;

    use super::output::{CHUNK_BYTES, KEPT_BYTES};
    use super::*;

    const LINE: &str = "a line of output\n";

    /// As if the child had printed this much before it was first read.
    fn flooded(bytes: u64) -> (OutputFile, u64) {
        let (mut output, flood) =
            (OutputFile::anonymous().unwrap(), LINE.repeat(bytes as usize / LINE.len()));
        output.file.write_all(flood.as_bytes()).unwrap();
        (output, flood.len() as u64)
    }

    #[tokio::test]
    async fn a_cancel_does_not_wait_until_a_flood_of_output_is_read() {
        let (output, _) = flooded(3 * KEPT_BYTES);
        let (cancel, began, read) = (CancellationToken::new(), Notify::new(), Cell::new(0));
        let sink = |printed: Printed| {
            if let Printed::Lines(lines) = printed {
                read.set(read.get() + lines.len() as u64);
            }
            began.notify_one();
        };
        // It runs until it is stopped, or until this test drops its input.
        let (mut cat, (input, _open)) = (Command::new("cat"), io::pipe().unwrap());
        cat.stdin(input);
        // A task's timeout is polled in the same way: by the task that reads the output.
        let timeout = async {
            began.notified().await;
            cancel.cancel();
            read.get()
        };
        let (ended, read_by_then) =
            tokio::join!(run(cat, Work::Dispensable, output, None, &cancel, sink), timeout);
        assert!(matches!(ended, Ok(Ended::Interrupted(_))));
        assert!(read_by_then <= 2 * CHUNK_BYTES, "{read_by_then}");
        assert!(read.get() <= 2 * KEPT_BYTES);
    }

    #[tokio::test]
    async fn a_very_long_line_is_cut_between_characters() {
        let (mut output, line) = (OutputFile::anonymous().unwrap(), "€".repeat(1 << 20) + "\n");
        output.file.write_all(line.as_bytes()).unwrap();
        let mut pieces = Vec::new();
        let mut sink = |printed: Printed| {
            if let Printed::Lines(piece) = printed {
                pieces.push(piece.to_owned());
            }
        };
        output.finish(&mut sink).await;
        assert!(pieces.len() > 1 && pieces.concat() == line);
    }

    #[tokio::test]
    async fn only_the_middle_of_a_very_long_output_is_skipped() {
        for (bytes, has_gap) in [(2 * KEPT_BYTES - 4, false), (3 * KEPT_BYTES, true)] {
            let (output, flood) = flooded(bytes);
            let (text, skipped) = (RefCell::new(String::new()), Cell::new(0));
            let sink = |printed: Printed| match printed {
                Printed::Lines(lines) => text.borrow_mut().push_str(lines),
                Printed::Gap(bytes) => skipped.set(bytes),
            };
            let mut echo = Command::new("echo");
            echo.arg("end");
            run(echo, Work::Vital, output, None, &CancellationToken::new(), sink).await.unwrap();
            let text = text.into_inner();
            assert!(text.starts_with(LINE) && text.ends_with("output\nend\n"));
            assert!(text.len() as u64 <= 2 * KEPT_BYTES);
            assert_eq!(
                (text.len() as u64 + skipped.get(), skipped.get() > 0),
                (flood + 4, has_gap)
            );
        }
    }
}
