//! Consul's KV as a slow device: a relay that counts each request, and holds it back.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

const LATENCY: Duration = Duration::from_millis(50);

pub struct Device {
    pub port: u16,
    requests: Arc<AtomicUsize>,
}

impl Device {
    /// It serves until the benchmark ends.
    pub fn before(consul: u16) -> Self {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, requests) = (socket.local_addr().unwrap().port(), Arc::<AtomicUsize>::default());
        let counter = requests.clone();
        thread::spawn(move || {
            for client in socket.incoming().flatten() {
                let counter = counter.clone();
                thread::spawn(move || relay(client, consul, &counter));
            }
        });
        Self { port, requests }
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

fn relay(mut client: TcpStream, consul: u16, requests: &AtomicUsize) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, consul))?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut answers, &mut back));
    let mut buffer = [0; 8192];
    while let read @ 1.. = client.read(&mut buffer)? {
        if [&b"GET /"[..], b"PUT /", b"DELETE /"]
            .iter()
            .any(|start| buffer[..read].starts_with(start))
        {
            requests.fetch_add(1, Ordering::SeqCst);
            thread::sleep(LATENCY);
        }
        server.write_all(&buffer[..read])?;
    }
    server.shutdown(Shutdown::Both)
}
