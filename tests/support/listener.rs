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
    exchanges: Arc<Mutex<Exchanges>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Exchanges {
    heads: Vec<String>,
    bodies: Vec<String>,
    next_answer: Option<String>,
}

impl Listener {
    pub fn start(world: &World, name: &str) -> Self {
        let port = world.port(name);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let (exchanges, stop) = (Arc::<Mutex<Exchanges>>::default(), Arc::<AtomicBool>::default());
        let (kept, stopped) = (exchanges.clone(), stop.clone());
        let thread = thread::spawn(move || {
            for stream in socket.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let _ = stream.and_then(|stream| answer(&stream, &kept));
            }
        });
        Self { port, exchanges, stop, thread: Some(thread) }
    }

    /// One for each request, oldest first.
    pub fn bodies(&self) -> Vec<String> {
        self.exchanges.lock().unwrap().bodies.clone()
    }

    /// Each request's line and headers, in lower case.
    pub fn heads(&self) -> Vec<String> {
        self.exchanges.lock().unwrap().heads.clone()
    }

    /// The next request gets this status, with any headers that follow it.
    pub fn answer_next(&self, answer: &str) {
        self.exchanges.lock().unwrap().next_answer = Some(answer.to_owned());
    }
}

fn answer(mut stream: &TcpStream, exchanges: &Mutex<Exchanges>) -> io::Result<()> {
    let (mut reader, mut length, mut body) = (BufReader::new(stream), 0, String::new());
    let mut head = String::new();
    for line in reader.by_ref().lines() {
        let line = line?.to_lowercase();
        head += &format!("{line}\n");
        match line.strip_prefix("content-length:") {
            Some(value) => length = value.trim().parse().unwrap(),
            None if line.is_empty() => break,
            None => {}
        }
    }
    reader.take(length).read_to_string(&mut body)?;
    let mut exchanges = exchanges.lock().unwrap();
    exchanges.heads.push(head);
    exchanges.bodies.push(body);
    let answer = exchanges.next_answer.take().unwrap_or_else(|| "200 OK".to_owned());
    stream.write_all(
        format!("HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").as_bytes(),
    )
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        let _wake = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
