//! Loopback ports that no other test, in this process or another, will be given.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use super::tools;

/// Below the ephemeral range, so that no outgoing connection takes a port while its server is down.
const RANGE: Range<u16> = 20_000..24_000;

/// A port, reserved by a file lock until this is dropped or the process ends.
pub(super) struct Claim {
    pub port: u16,
    _lock: File,
}

pub(super) fn claim() -> Claim {
    let dir = tools::cache().join("ports");
    fs::create_dir_all(&dir).unwrap();
    // A random start keeps a new server away from the clients of one that has just ended.
    let start = fastrand::u16(RANGE);
    (start..RANGE.end)
        .chain(RANGE.start..start)
        .find_map(|port| {
            let lock = File::create(dir.join(port.to_string())).unwrap();
            lock.try_lock().ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            Some(Claim { port, _lock: lock })
        })
        .expect("no loopback port is free")
}
