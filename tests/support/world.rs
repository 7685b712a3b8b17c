//! A directory and a clean environment for one test. A failed test keeps it and shows its logs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use super::config::DEFAULT_FILE;
use super::ports::{self, Claim};
use super::{Outcome, Process, tools};

/// Clones share the directory, which lasts until the servers that run in it have been dropped.
#[derive(Clone)]
pub struct World(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    env: Mutex<BTreeMap<String, OsString>>,
    ports: Mutex<BTreeMap<String, Claim>>,
    /// Keeps other test processes out of a directory that has a fixed name.
    _lock: Option<File>,
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// Holds the recorder module in `module/`. Terraform can download no provider here.
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("tfsync-test-").tempdir().unwrap().keep();
        Self::in_dir(dir.canonicalize().unwrap(), None)
    }

    /// As [`World::new`], in a directory of this name, which it empties first.
    pub fn at(dir: &str) -> Self {
        let lock = File::create(format!("{dir}.lock")).unwrap();
        lock.lock().unwrap();
        let _ = fs::remove_dir_all(dir);
        fs::create_dir(dir).unwrap();
        Self::in_dir(dir.into(), Some(lock))
    }

    fn in_dir(dir: PathBuf, _lock: Option<File>) -> Self {
        let (env, ports) = Default::default();
        let world = Self(Arc::new(Shared { dir, env, ports, _lock }));
        for dir in ["home", "no-providers"] {
            fs::create_dir(world.path(dir)).unwrap();
        }
        world.set_env("PATH", "/usr/bin:/bin");
        world.set_env("HOME", world.path("home"));
        world.set_env("CHECKPOINT_DISABLE", "1");
        // Collecting garbage is a fifth of what a short run of Terraform costs.
        world.set_env("GOGC", "400");
        // The command line must never find a daemon that is not the test's own.
        world.set_env("CTS_ADDRESS", format!("http://127.0.0.1:{}", world.port(DEFAULT_FILE)));
        world.set_env("TF_CLI_CONFIG_FILE", world.path("terraformrc"));
        world.take_providers_from(&world.path("no-providers"));
        world.write_recorder("module");
        world
    }

    /// Lets modules use the provider `hashicorp/local`.
    pub fn with_local_provider(self) -> Self {
        self.take_providers_from(&tools::provider_mirror());
        self
    }

    pub fn take_providers_from(&self, mirror: &Path) {
        let text =
            format!("provider_installation {{\n  filesystem_mirror {{ path = {mirror:?} }}\n}}\n");
        self.write("terraformrc", text);
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir().join(relative)
    }

    /// Writes in place, and makes the directories on the way.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// The file's text; empty if there is no such file.
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap_or_default()).into_owned()
    }

    /// Removes a file, or a directory with all that it holds.
    pub fn remove(&self, relative: impl AsRef<Path>) {
        let path = self.path(relative);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    /// Sets a variable for the processes that start from now on.
    pub fn set_env(&self, name: &str, value: impl AsRef<OsStr>) {
        self.0.env.lock().unwrap().insert(name.to_owned(), value.as_ref().to_owned());
    }

    pub fn unset_env(&self, name: &str) {
        self.0.env.lock().unwrap().remove(name);
    }

    /// A free port that is this world's alone; the same `name` gives the same port.
    pub fn port(&self, name: &str) -> u16 {
        self.0.ports.lock().unwrap().entry(name.to_owned()).or_insert_with(ports::claim).port
    }

    /// `program`, set to run in this directory and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env_clear().envs(&*self.0.env.lock().unwrap());
        command
    }

    /// The binary that Cargo built, unless `TFSYNC_TEST_BINARY` has the absolute path of another.
    pub fn tfsync(&self, args: &[&str]) -> Command {
        let other = std::env::var_os("TFSYNC_TEST_BINARY");
        let mut command = self.command(other.unwrap_or(env!("CARGO_BIN_EXE_tfsync").into()));
        command.args(args);
        command
    }

    /// Runs tfsync to its end.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.tfsync(args))
    }

    /// Starts `command` in the background, with both its streams appended to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        let path = self.path(format!("{name}.log"));
        let log = File::options().create(true).append(true).open(path).unwrap();
        Process::spawn(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if thread::panicking() {
            report(&self.dir);
        } else {
            let _ = fs::remove_dir_all(&self.dir);
        }
    }
}

#[expect(clippy::print_stderr, reason = "the test runner shows this beside the failure")]
fn report(dir: &Path) {
    let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for log in files.filter(|path| path.extension() == Some("log".as_ref())) {
        let bytes = fs::read(&log).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> = text.lines().collect();
        let tail = lines[lines.len().saturating_sub(30)..].join("\n");
        eprintln!("--- the end of {}\n{tail}", log.display());
    }
    eprintln!("--- the test's files are kept in {}", dir.display());
}
