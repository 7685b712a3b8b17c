//! The log of a plan or an apply, read as it grows. A log that cannot be read fails no run.

use std::time::Duration;

use super::transport::{HcpApi, HcpError, RETRIES};
use crate::driver::Transcript;
use crate::driver::plain::plain;
use crate::driver::transcript::Clipped;
use crate::process::Printed;
use crate::secrets::{MaskedStream, mask};

const MAX_TEXT_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 1 << 20;
/// The bytes that the service puts before and after a complete log.
const START: u8 = 2;
const END: u8 = 3;
/// How often the end of a log is looked for, since it may trail the status.
const MAX_FINAL_READS: u32 = 10;

pub struct Log {
    transcript: Transcript,
    url: String,
    offset: usize,
    is_marked: bool,
    is_whole: bool,
    /// The last line, held back until it ends, since half of a secret would not be masked.
    partial: Vec<u8>,
    stream: MaskedStream,
    text: Clipped,
}

impl Log {
    pub fn new(transcript: &Transcript) -> Self {
        Self {
            transcript: transcript.clone(),
            url: String::new(),
            offset: 0,
            is_marked: false,
            is_whole: false,
            partial: Vec::new(),
            stream: MaskedStream::default(),
            text: Clipped::new(MAX_TEXT_BYTES),
        }
    }

    /// Takes what is new in the log of the plan or apply at `path`.
    pub async fn catch_up(&mut self, api: &HcpApi<'_>, path: &str) {
        // `finish` reports a fault that lasts.
        let _ = self.read(api, path, 0).await;
    }

    /// Reads the rest of the log of a plan or apply that has ended.
    pub async fn finish(&mut self, api: &HcpApi<'_>, path: &str) {
        for _ in 0..MAX_FINAL_READS {
            match self.read(api, path, RETRIES).await {
                Ok(()) if self.is_marked && !self.is_whole => {}
                Ok(()) => break,
                Err(error) => {
                    self.partial = format!("({error})").into_bytes();
                    break;
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.is_whole = true;
        self.emit(self.partial.len());
        self.transcript.push(&self.stream.flush());
    }

    /// The log's text, masked and without colour.
    pub fn text(&self) -> String {
        mask(&self.text.text()).into_owned()
    }

    async fn read(&mut self, api: &HcpApi<'_>, path: &str, retries: u32) -> Result<(), HcpError> {
        const WHAT: &str = "read the run's log";
        if self.url.is_empty() {
            self.url = api.get(WHAT, path).await?.text("log-read-url").to_owned();
        }
        while !(self.is_whole || self.url.is_empty()) {
            let joint = if self.url.contains('?') { '&' } else { '?' };
            let url = format!("{}{joint}offset={}&limit={CHUNK_BYTES}", self.url, self.offset);
            let chunk = api.host.download(WHAT, &url, retries).await?;
            if chunk.is_empty() {
                break;
            }
            self.is_marked |= self.offset == 0 && chunk.starts_with(&[START]);
            self.is_whole = chunk.ends_with(&[END]);
            self.offset += chunk.len();
            self.partial.extend(chunk.into_iter().filter(|byte| ![START, END].contains(byte)));
            match self.partial.iter().rposition(|byte| *byte == b'\n') {
                Some(last) => self.emit(last + 1),
                None if self.partial.len() > MAX_TEXT_BYTES => self.emit(self.partial.len()),
                None => {}
            }
        }
        Ok(())
    }

    fn emit(&mut self, bytes: usize) {
        let raw = Vec::from_iter(self.partial.drain(..bytes));
        let lines = plain(&String::from_utf8_lossy(&raw));
        self.transcript.push(&self.stream.push(Printed::Lines(&lines)));
        self.text.push(&lines);
    }
}
