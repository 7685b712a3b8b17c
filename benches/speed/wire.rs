//! HTTP on a bare socket, for the requests that are timed.
//!
//! Between its two readings of the clock there are only system calls, so the figures are the same
//! however the benchmark was compiled.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::figures::now;
use crate::support::TIMEOUT;

/// A request that was answered with 200.
pub struct Exchange {
    sent: f64,
    /// When the answer's last byte had come.
    pub answered: f64,
    answer: Vec<u8>,
}

pub fn get(port: u16, path: &str) -> Exchange {
    send(port, "GET", path, "")
}

pub fn send(port: u16, method: &str, path: &str, body: &str) -> Exchange {
    // In HTTP/1.0 an answer comes in one piece, and ends with the connection.
    let length = body.len();
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut answer = Vec::with_capacity(1 << 20);

    let sent = now();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let exchange = Exchange { sent, answered: now(), answer };

    let status = exchange.answer.get(9..12);
    assert!(status == Some(b"200"), "{method} {path}: {}", exchange.text());
    exchange
}

impl Exchange {
    pub fn milliseconds(&self) -> f64 {
        (self.answered - self.sent) * 1000.0
    }

    pub fn header(&self, name: &str) -> &str {
        self.text().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.text().split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.answer).unwrap()
    }
}
