//! A TCP proxy on loopback that can fail as a network or a server does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

/// Stands between tfsync and a server.
pub struct Relay {
    pub heard: Mutex<String>,
    /// How long bytes take to pass, in each direction.
    pub latency: Mutex<Duration>,
    /// The most connections that were open at once.
    pub peak_connections: AtomicUsize,
    port: u16,
    server: u16,
    fault: Mutex<Option<Fault>>,
    listener: Mutex<Option<TcpListener>>,
    clients: Mutex<Vec<Weak<TcpStream>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Connections end, and nothing listens.
    Refuse,
    /// Connections end, and new ones are reset.
    Reset,
    /// All is swallowed, and nothing is closed.
    Stall,
}

impl Relay {
    /// Listens on `port`, for the server on the port `server`.
    pub fn start(port: u16, server: u16) -> Arc<Self> {
        let (heard, latency, peak_connections, fault, listener, clients) = Default::default();
        let relay = Arc::new(Self {
            heard,
            latency,
            peak_connections,
            port,
            server,
            fault,
            listener,
            clients,
        });
        relay.listen();
        relay
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn cause(&self, fault: Fault) {
        *self.fault.lock().unwrap() = Some(fault);
        if fault == Fault::Refuse {
            let listener = self.listener.lock().unwrap().take().unwrap();
            SockRef::from(&listener).shutdown(Shutdown::Both).unwrap();
        }
        if fault != Fault::Stall {
            for client in self.clients.lock().unwrap().drain(..).filter_map(|it| it.upgrade()) {
                let _ = client.shutdown(Shutdown::Both);
            }
        }
    }

    pub fn heal(self: &Arc<Self>) {
        let fault = self.fault.lock().unwrap().take();
        if fault == Some(Fault::Refuse) {
            self.listen();
        }
    }

    fn fault(&self) -> Option<Fault> {
        *self.fault.lock().unwrap()
    }

    fn listen(self: &Arc<Self>) {
        let listener = TcpListener::bind(("127.0.0.1", self.port)).unwrap();
        *self.listener.lock().unwrap() = Some(listener.try_clone().unwrap());
        let relay = self.clone();
        thread::spawn(move || {
            while let Ok((client, _)) = listener.accept() {
                relay.connect(Arc::new(client));
            }
        });
    }

    fn connect(self: &Arc<Self>, client: Arc<TcpStream>) {
        let mut clients = self.clients.lock().unwrap();
        clients.retain(|it| it.strong_count() > 0);
        clients.push(Arc::downgrade(&client));
        self.peak_connections.fetch_max(clients.len(), Ordering::Relaxed);
        drop(clients);
        if let Some(Fault::Refuse | Fault::Reset) = self.fault() {
            // To close without lingering sends a reset.
            let _ = SockRef::from(&*client).set_linger(Some(Duration::ZERO));
            return;
        }
        let Ok(server) = TcpStream::connect(("127.0.0.1", self.server)).map(Arc::new) else {
            return;
        };
        for (from, to) in [(client.clone(), server.clone()), (server, client)] {
            let relay = self.clone();
            thread::spawn(move || relay.pass(&from, &to));
        }
    }

    fn pass(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            self.heard.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
            let latency = *self.latency.lock().unwrap();
            thread::sleep(latency);
            if self.fault().is_none() && to.write_all(bytes).is_err() {
                break;
            }
        }
        // A stall hides even that the other side has closed.
        while self.fault() == Some(Fault::Stall) {
            thread::sleep(Duration::from_millis(25));
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}
