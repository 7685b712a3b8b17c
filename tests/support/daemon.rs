//! A running `tfsync start`, seen through its API, its log and signals.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use super::config::DEFAULT_FILE;
use super::{Http, Process, Reply, Signal, World, until, until_eq};

pub struct Daemon {
    pub process: Process,
    pub http: Http,
    log: String,
    /// Where this process's lines begin, since a restart appends to the same log.
    log_start: usize,
    world: World,
}

impl World {
    /// Starts the daemon on `tfsync.hcl` and waits until its API answers.
    #[track_caller]
    pub fn start(&self) -> Daemon {
        self.start_with(DEFAULT_FILE, &[])
    }

    #[track_caller]
    pub fn start_with(&self, file: &str, flags: &[&str]) -> Daemon {
        self.start_through(&[], file, flags)
    }

    /// As [`World::launch_through`], and waits until the API answers.
    #[track_caller]
    pub fn start_through(&self, wrapper: &[&str], file: &str, flags: &[&str]) -> Daemon {
        let mut daemon = self.launch_through(wrapper, file, flags);
        until("the API answers", || {
            assert_eq!(daemon.process.exit_code(), None, "tfsync has exited");
            daemon.get("/v1/health").status != 0
        });
        daemon
    }

    /// Starts the daemon and waits for nothing.
    pub fn launch(&self, file: &str, flags: &[&str]) -> Daemon {
        self.launch_through(&[], file, flags)
    }

    /// As [`World::launch`], with tfsync's command line added to `wrapper`, which must `exec` it.
    pub fn launch_through(&self, wrapper: &[&str], file: &str, flags: &[&str]) -> Daemon {
        let name = file.replace('/', "-");
        let log = format!("{name}.log");
        let log_start = self.read(&log).len();
        let mut command = self.tfsync(&["start", &format!("-config-file={file}")]);
        if let [program, args @ ..] = wrapper {
            let tfsync = std::mem::replace(&mut command, self.command(program));
            command.args(args).arg(tfsync.get_program()).args(tfsync.get_args());
        }
        let process = self.spawn(&name, command.args(flags));
        Daemon { process, http: Http::new(self.port(file)), log, log_start, world: self.clone() }
    }
}

impl Daemon {
    /// A wrapper under which every caller is a stranger, since no test can count on having a second
    /// user. In a user namespace that maps nobody, all users have the same id as the daemon.
    pub const AMONG_STRANGERS: &[&str] = &["unshare", "--user"];

    pub fn get(&self, path: &str) -> Reply {
        self.http.get(path)
    }

    /// Sends `body` as JSON; `Null` sends none.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        self.http.call(method, path, body)
    }

    /// Each event's kind and data, until the stream ends. A stream that breaks fails the test.
    pub fn events(&self, path: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let response = self.http.request("GET", path).send().unwrap().error_for_status().unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut lines = BufReader::new(response).lines().map(Result::unwrap);
        std::iter::from_fn(move || {
            let kind = lines.find_map(|line| Some(line.strip_prefix("event: ")?.to_owned()))?;
            Some((kind, serde_json::from_str(lines.next()?.strip_prefix("data: ")?).unwrap()))
        })
    }

    #[track_caller]
    pub fn expect_metric(&self, line: &str) {
        until(line, || self.get("/metrics").text.lines().any(|found| found == line));
    }

    /// The task's status with its events; `Null` if the API gives none.
    pub fn status(&self, task: &str) -> Value {
        self.get(&format!("/v1/status/tasks/{task}?include=events")).json[task].clone()
    }

    /// Waits until the task's last run has succeeded and nothing more is due.
    #[track_caller]
    pub fn settle(&self, task: &str) {
        until_eq(&format!("the state of {task}"), ["successful", "idle"], || {
            let status = self.status(task);
            ["status", "phase"].map(|key| status[key].as_str().unwrap_or_default().to_owned())
        });
    }

    /// All that this process has written to either stream.
    pub fn log(&self) -> String {
        self.world.read(&self.log).split_off(self.log_start)
    }

    #[track_caller]
    pub fn expect_log(&self, text: &str) {
        until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits for the exit, and gives its code.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        self.process.wait()
    }

    /// Interrupts the daemon, and gives its exit code.
    #[track_caller]
    pub fn stop(&mut self) -> i32 {
        self.signal(Signal::INT);
        self.wait()
    }
}
