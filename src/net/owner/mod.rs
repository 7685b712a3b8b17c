//! Which user of this machine is at the other end of a TCP connection.

#[cfg(target_os = "linux")]
mod linux;

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::net::TcpStream;

/// A connection that this process has accepted.
#[derive(Clone, Copy)]
pub struct Connection {
    local: SocketAddr,
    peer: SocketAddr,
    /// Tells this socket from a later one with the same addresses.
    inode: u64,
}

impl Connection {
    pub fn of(stream: &TcpStream, peer: SocketAddr) -> io::Result<Self> {
        Ok(Self { local: stream.local_addr()?, peer, inode: rustix::fs::fstat(stream)?.st_ino })
    }

    pub fn peer_address(self) -> IpAddr {
        self.peer.ip().to_canonical()
    }

    /// The id of the user who made the client's socket. It is an error whenever that is in doubt.
    pub fn peer_uid(self) -> io::Result<u32> {
        let Self { local, peer, inode } = self;
        #[cfg(target_os = "linux")]
        return linux::peer_uid(local, peer, inode);
        #[cfg(not(target_os = "linux"))]
        {
            _ = (local, peer, inode);
            Err(io::Error::other("that can be told only on Linux"))
        }
    }
}
