//! A TCP proxy on loopback that can drop traffic, as a broken network does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Consul;

/// Stands between tfsync and the agent. While `cut`, it swallows all and closes nothing.
#[derive(Default)]
pub struct Relay {
    pub cut: AtomicBool,
    pub heard: Mutex<String>,
}

impl Relay {
    pub fn start(port: u16, consul: &Consul) -> Arc<Self> {
        let relay = Arc::new(Self::default());
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let (shared, address) = (relay.clone(), consul.address());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(agent) = TcpStream::connect(&address) else { return };
                for (from, to) in [(&client, &agent), (&agent, &client)] {
                    let [from, to] = [from, to].map(|stream| stream.try_clone().unwrap());
                    let relay = shared.clone();
                    thread::spawn(move || relay.pass(from, to));
                }
            }
        });
        relay
    }

    fn pass(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            self.heard.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
            if !self.cut.load(Ordering::SeqCst) && to.write_all(bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}
