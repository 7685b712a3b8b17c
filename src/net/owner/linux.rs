//! Asks Linux who owns a socket, as `sock_diag(7)` describes. That takes no privilege, and finds one
//! socket at once, whereas `/proc/net/tcp` lists them all and can miss one while others come and go.

use std::fs;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: u32 = 72;
/// The offsets of fields in `struct inet_diag_msg`.
const STATE: usize = 1;
const UID: usize = 64;
const INODE: usize = 68;
/// `ESTABLISHED`; and `FIN_WAIT1` and `FIN_WAIT2`, of a client that has only finished sending.
const CONNECTED: [u8; 3] = [1, 4, 5];
/// The loopback interface has this index in every network namespace. Asking for it also finds a
/// socket that is bound to no interface.
const LOOPBACK_INTERFACE: u32 = 1;
const DEFAULT_OVERFLOW_UID: u32 = 65534;

struct SocketEntry {
    state: u8,
    uid: u32,
    /// 0 once no process has the socket open. Its `uid` may then be 0 too, whoever made it.
    inode: u32,
}

pub fn peer_uid(local: SocketAddr, peer: SocketAddr, inode: u64) -> io::Result<u32> {
    // With no such connection, the kernel answers with whatever listens on the client's port.
    let client = find(peer, local)?.filter(|it| it.inode != 0 && CONNECTED.contains(&it.state));
    // If this end is still there afterwards, no other client can have taken over the addresses.
    let server = find(local, peer)?.filter(|it| it.inode == inode as u32);
    match client.zip(server) {
        None => Err(io::Error::other("its socket is closed, or is not on this machine")),
        Some((client, _)) if may_be_unmapped(client.uid) => {
            Err(io::Error::other("its user has no id in tfsync's user namespace"))
        }
        Some((client, _)) => Ok(client.uid),
    }
}

/// The socket that has the address `own`, and is connected to `other`.
fn find(own: SocketAddr, other: SocketAddr) -> io::Result<Option<SocketEntry>> {
    let ask = || {
        let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
        let kernel = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol)?;
        // The answer is queued before `send` returns, so there is never anything to wait for.
        kernel.set_nonblocking(true)?;
        kernel.send(&request(own, other))?;
        let mut answer = [0; 1024];
        let length = (&kernel).read(&mut answer)?;
        parse(&answer[..length]).ok_or(io::ErrorKind::InvalidData)?
    };
    match ask() {
        Ok(entry) => Ok(Some(entry)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::other(format!("the kernel's sock_diag failed: {error}"))),
    }
}

/// A `struct nlmsghdr` and a `struct inet_diag_req_v2`.
fn request(own: SocketAddr, other: SocketAddr) -> Vec<u8> {
    let family = if own.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let octets = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (sequence_and_sender, every_state, any_cookie) = ([0; 8], [0xff; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &every_state,
        &own.port().to_be_bytes(),
        &other.port().to_be_bytes(),
        &octets(own),
        &octets(other),
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &any_cookie,
    ]
    .concat()
}

/// The entry or the error that the kernel has sent; `None` if it is neither.
fn parse(answer: &[u8]) -> Option<io::Result<SocketEntry>> {
    let (header, body) = answer.split_first_chunk::<HEADER_BYTES>()?;
    let word = |at: usize| body.get(at..)?.first_chunk().copied();
    match u16::from_ne_bytes([header[4], header[5]]) {
        SOCK_DIAG_BY_FAMILY => Some(Ok(SocketEntry {
            state: *body.get(STATE)?,
            uid: u32::from_ne_bytes(word(UID)?),
            inode: u32::from_ne_bytes(word(INODE)?),
        })),
        kind if i32::from(kind) == libc::NLMSG_ERROR => {
            Some(Err(io::Error::from_raw_os_error(i32::from_ne_bytes(word(0)?).checked_neg()?)))
        }
        _ => None,
    }
}

/// A user namespace shows every user that it does not map as the overflow uid, which is usually
/// that of `nobody`. So that uid names one user only where all users are mapped.
fn may_be_unmapped(uid: u32) -> bool {
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
    uid == overflow.trim().parse().unwrap_or(DEFAULT_OVERFLOW_UID)
        && !fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| maps_everybody(&map))
}

fn maps_everybody(uid_map: &str) -> bool {
    let counts = uid_map.lines().filter_map(|line| line.split_whitespace().nth(2));
    counts.filter_map(|count| count.parse::<u64>().ok()).sum::<u64>() == u64::from(u32::MAX)
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;

    /// Makes a connection, and returns the client's end and then the server's.
    fn connect(listener: &TcpListener, host: &str) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect((host, listener.local_addr().unwrap().port())).unwrap();
        (client, listener.accept().unwrap().0)
    }

    /// What the server can ask later, whatever has become of the connection by then.
    fn question(server: &TcpStream) -> impl Fn() -> Option<u32> + use<> {
        let (local, peer) = (server.local_addr().unwrap(), server.peer_addr().unwrap());
        let inode = rustix::fs::fstat(server).unwrap().st_ino;
        move || peer_uid(local, peer, inode).ok()
    }

    fn me() -> Option<u32> {
        Some(rustix::process::geteuid().as_raw())
    }

    #[test]
    fn a_client_is_known_at_every_kind_of_loopback_address_until_it_closes_its_socket() {
        for (listen, host) in [
            ("127.0.0.1", "127.0.0.1"),
            ("127.8.9.10", "127.8.9.10"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
        ] {
            let (client, server) = connect(&TcpListener::bind((listen, 0)).unwrap(), host);
            let ask = question(&server);
            assert_eq!(ask(), me(), "{host}");
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(ask(), me(), "{host}, half closed");
            drop(client);
            // A child that another test is starting holds a copy of the socket for a moment.
            let mut answers = (0..10_000).map(|_| {
                std::thread::sleep(Duration::from_millis(1));
                ask()
            });
            assert_eq!(answers.find(|uid| *uid != me()), Some(None), "{host}, closed");
        }
    }

    #[test]
    fn another_socket_on_the_clients_port_is_not_taken_for_the_client() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (client, server) = connect(&listener, "127.0.0.1");
        let (local, peer) = (server.local_addr().unwrap(), server.peer_addr().unwrap());
        let inode = |socket: &TcpStream| rustix::fs::fstat(socket).unwrap().st_ino;
        assert_eq!(peer_uid(local, peer, inode(&server)).ok(), me());
        // The connection that has these addresses now is not the one that was accepted.
        assert!(peer_uid(local, peer, inode(&client)).is_err());

        // Only a listener has this address.
        let other = TcpListener::bind("127.0.0.1:0").unwrap();
        let found = find(other.local_addr().unwrap(), local).unwrap().unwrap();
        assert!(found.inode != 0 && !CONNECTED.contains(&found.state));
    }

    #[test]
    fn only_a_whole_map_leaves_no_user_unmapped() {
        assert!(maps_everybody("         0          0 4294967295\n"));
        assert!(!maps_everybody("0 1000 1\n1 100000 65536\n"));
        assert!(!maps_everybody(""));
    }
}
