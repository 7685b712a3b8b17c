//! Copies log lines to the local syslog socket. A syslog that is stuck or gone loses lines, and
//! holds nothing up.

use std::io;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::SyslogConfig;

/// Every line has this severity, as in CTS, so that existing rules keep matching.
const NOTICE: u8 = 5;
/// Lets a healthy syslog catch up with a burst. It is spent once for each stall, not for each line.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);
/// What rsyslog takes by default, less room for the header.
const MAX_LINE: usize = 7900;

pub struct Syslog {
    config: SyslogConfig,
    socket: Mutex<Option<Socket>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot reach syslog ({0}); start it, name its socket in TFSYNC_SYSLOG_SOCKET, \
     or set `enabled = false` in the `syslog` block"
)]
pub struct Unreachable(String);

impl Syslog {
    pub fn open(config: &SyslogConfig) -> Result<Self, Unreachable> {
        Ok(Self { socket: Mutex::new(Some(connect(config)?)), config: config.clone() })
    }

    /// Sends each line of `text` as a message.
    pub fn write(&self, text: &str) {
        let priority = self.config.facility * 8 + NOTICE;
        let time = jiff::ZonedDateTime::now().strftime("%b %e %T").to_string();
        let (name, pid) = (&self.config.name, std::process::id());
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        for line in text.lines() {
            let line = &line[..line.floor_char_boundary(MAX_LINE)];
            let message = format!("<{priority}>{time} {name}[{pid}]: {line}\n");
            // A syslog that has restarted listens on a new socket.
            if socket.as_ref().is_none_or(|open| send(open, &message).is_err()) {
                *socket = connect(&self.config).ok().filter(|new| send(new, &message).is_ok());
            }
        }
    }
}

/// Fails only if the socket is of no more use. After a line is lost, none waits until one gets through.
fn send(socket: &Socket, message: &str) -> io::Result<()> {
    match socket.send(message.as_bytes()) {
        Ok(sent) => socket.set_nonblocking(sent < message.len()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => socket.set_nonblocking(true),
        Err(error) => Err(error),
    }
}

fn connect(config: &SyslogConfig) -> Result<Socket, Unreachable> {
    let mut reasons = Vec::new();
    for path in &config.sockets {
        match connect_as(Type::DGRAM, path).or_else(|_| connect_as(Type::STREAM, path)) {
            Ok(socket) => return Ok(socket),
            Err(error) => reasons.push(format!("{}: {error}", path.display())),
        }
    }
    Err(Unreachable(reasons.join("; ")))
}

fn connect_as(kind: Type, path: &Path) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, kind, None)?;
    socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
    socket.set_nonblocking(true)?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(socket)
}
