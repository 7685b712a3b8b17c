//! Child processes that end with the test, however it ends.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use super::until_some;

/// The leader of a process group, which is killed on drop.
pub struct Process {
    child: Child,
    name: String,
}

/// What a finished command left.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// On Linux the process is also killed when the calling thread ends.
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().display().to_string();
        #[cfg(target_os = "linux")]
        die_with_parent(command);
        let child = command.process_group(0).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")), name }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals the whole group, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The code as in [`Outcome`], or `None` while it runs.
    pub fn exit_code(&mut self) -> Option<i32> {
        let status = self.child.try_wait().unwrap()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        until_some(&format!("{} exits", self.name), || self.exit_code())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been reaped, its id may be another process's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// Covers the ends that run no destructor, such as Ctrl-C on `cargo test`.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let arm = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: `arm` makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}

impl Outcome {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Self::with_stdin(command, "")
    }

    #[track_caller]
    pub fn with_stdin(command: &mut Command, input: &str) -> Self {
        // Files rather than pipes: they never fill, and a surviving grandchild cannot block a read.
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        command
            .stdin(stdin)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let code = Process::spawn(command).wait();
        Self { code, stdout: text_of(stdout), stderr: text_of(stderr) }
    }

    /// Standard output, then standard error.
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert_ne!(self.code, 0, "the command succeeded:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "wrong exit code:\n{}", self.output());
        self
    }

    /// Asserts that either stream contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.output().contains(text), "no {text:?} in:\n{}", self.output());
        self
    }
}

fn text_of(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
