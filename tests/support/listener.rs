//! A web server on loopback that answers 200 and keeps what it was sent: a webhook, or a backend.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::World;

/// Its port is closed by the time that it has been dropped.
pub struct Listener {
    pub port: u16,
    bodies: Arc<Mutex<Vec<String>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub fn start(world: &World, name: &str) -> Self {
        let port = world.port(name);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let (bodies, stop) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let (kept, stopped) = (bodies.clone(), stop.clone());
        let thread = thread::spawn(move || {
            for stream in socket.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let _ = stream.and_then(|stream| answer(&stream, &kept));
            }
        });
        Self { port, bodies, stop, thread: Some(thread) }
    }

    /// One for each request, oldest first.
    pub fn bodies(&self) -> Vec<String> {
        self.bodies.lock().unwrap().clone()
    }
}

fn answer(mut stream: &TcpStream, bodies: &Mutex<Vec<String>>) -> io::Result<()> {
    let (mut reader, mut length, mut body) = (BufReader::new(stream), 0, String::new());
    for line in reader.by_ref().lines() {
        let line = line?.to_lowercase();
        match line.strip_prefix("content-length:") {
            Some(value) => length = value.trim().parse().unwrap(),
            None if line.is_empty() => break,
            None => {}
        }
    }
    reader.take(length).read_to_string(&mut body)?;
    bodies.lock().unwrap().push(body);
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        let _wake = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
