//! One task's providers, started as Terraform would start them, for Terraform to attach to.
//!
//! They end when this is dropped. If tfsync is killed instead, a Terraform that is using them must
//! still be able to finish its calls and record them. So they share a process group with a shell
//! that kills the group when a pipe closes, and tfsync and that Terraform both hold the pipe.

use std::io::{self, PipeWriter};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::driver::terraform::scratch;

/// This is no secret: it tells a provider that a person did not start it by mistake.
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const WATCH: &str = r#"read -r line; rm -rf -- "$1"; kill -s KILL 0"#;
const MAX_HANDSHAKE_BYTES: u64 = 4096;

pub struct Servers {
    /// This child is never reaped, so no other process group can get the same id.
    _watcher: Child,
    group: Pid,
    lifeline: PipeWriter,
    sockets: TempDir,
    providers: Vec<Child>,
    /// For `TF_REATTACH_PROVIDERS`.
    addresses: Map<String, Value>,
}

impl Servers {
    pub fn new() -> io::Result<Self> {
        let sockets = scratch::private_dir().map_err(io::Error::other)?;
        let (watched, lifeline) = io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCH, "tfsync-providers"]).arg(sockets.path()).process_group(0);
        let watcher = shell.stdin(watched).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = watcher.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let group = group.ok_or(io::ErrorKind::NotFound)?;
        let (providers, addresses) = Default::default();
        Ok(Self { _watcher: watcher, group, lifeline, sockets, providers, addresses })
    }

    /// Returns once the provider listens.
    pub async fn start(&mut self, address: &str, mut command: Command) -> io::Result<()> {
        command.envs([("TF_PLUGIN_MAGIC_COOKIE", COOKIE), ("PLUGIN_PROTOCOL_VERSIONS", "5,6")]);
        command.env("PLUGIN_UNIX_SOCKET_DIR", self.sockets.path());
        crate::process::hide_systemd(&mut command);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.process_group(self.group.as_raw_pid()).spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (mut stdout, mut line) = (BufReader::new(stdout), String::new());
        (&mut stdout).take(MAX_HANDSHAKE_BYTES).read_line(&mut line).await?;
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });

        let (version, socket) = handshake(&line, self.sockets.path()).ok_or_else(|| {
            io::Error::other(format!("{address} did not listen in the directory that it was given"))
        })?;
        // `Test` keeps Terraform from ending the provider when it is done.
        let entry = json!({
            "Protocol": "grpc", "ProtocolVersion": version, "Pid": child.id(), "Test": true,
            "Addr": { "Network": "unix", "String": socket },
        });
        self.addresses.insert(address.to_owned(), entry);
        self.providers.push(child);
        Ok(())
    }

    pub fn are_running(&mut self) -> bool {
        let has_socket =
            |it: &Value| it["Addr"]["String"].as_str().is_some_and(|it| Path::new(it).exists());
        self.providers.iter_mut().all(|child| matches!(child.try_wait(), Ok(None)))
            && self.addresses.values().all(has_socket)
    }

    /// Points `terraform` at the providers. It gets the lifeline as its standard input, which it
    /// never reads.
    pub fn attach(&self, terraform: &mut Command) -> io::Result<()> {
        terraform.stdin(self.lifeline.try_clone()?);
        terraform.env("TF_REATTACH_PROVIDERS", json!(self.addresses).to_string());
        Ok(())
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}

/// The protocol's version and the socket. The socket has no authentication, so it must be private.
fn handshake(line: &str, private: &Path) -> Option<(u8, PathBuf)> {
    match line.trim().split('|').collect::<Vec<_>>()[..] {
        ["1", version, "unix", socket, "grpc", ..] if Path::new(socket).starts_with(private) => {
            Some((version.parse().ok()?, socket.into()))
        }
        _ => None,
    }
}
