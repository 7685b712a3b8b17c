//! The file that a child prints to, and the reading of it within bounds.
//!
//! The start of the output is passed on as it comes, and its end once the child has exited. What
//! lies between is never read, so a child that prints without pause costs a fixed amount. Each read
//! is of one chunk, and gives way to timers and cancellation first.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// How often the file is checked for new output, or for a free lock.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How much is read of the start of the output, and again of its end.
pub(super) const KEPT_BYTES: u64 = 8 << 20;
pub(super) const CHUNK_BYTES: u64 = 64 << 10;
/// A line is passed on in pieces past this length.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Printed<'a> {
    /// Whole lines, or a piece of a very long one.
    Lines(&'a str),
    /// This many bytes were skipped. What follows may begin in the middle of a line.
    Gap(u64),
}

pub struct OutputFile {
    pub(super) file: File,
    read_up_to: u64,
    /// The last read filled its chunk, so more is likely to be waiting.
    is_behind: bool,
    unfinished_line: Vec<u8>,
    /// The end of what a child of an earlier process printed to it.
    left_over: Vec<u8>,
}

impl OutputFile {
    /// A file that no other process knows of.
    pub fn anonymous() -> io::Result<Self> {
        tempfile::tempfile().map(Self::new)
    }

    /// Waits for any process that still prints to `path`. `None` if cancelled meanwhile.
    pub async fn claim(path: &Path, cancel: &CancellationToken) -> io::Result<Option<Self>> {
        let file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut told = false;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if !std::mem::replace(&mut told, true) => {
                    let output = path.display();
                    tracing::warn!(%output, "waiting for a Terraform that an earlier tfsync started");
                }
                Err(TryLockError::WouldBlock) => {}
            }
            if cancel.run_until_cancelled(sleep(POLL_INTERVAL)).await.is_none() {
                return Ok(None);
            }
        }
        let mut claimed = Self::new(file);
        let length = claimed.length();
        claimed.left_over = vec![0; length.min(KEPT_BYTES) as usize];
        claimed.file.read_at(&mut claimed.left_over, length.saturating_sub(KEPT_BYTES))?;
        claimed.file.set_len(0)?;
        Ok(Some(claimed))
    }

    pub fn take_left_over(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.left_over)).into_owned()
    }

    fn new(file: File) -> Self {
        Self {
            file,
            read_up_to: 0,
            is_behind: false,
            unfinished_line: Vec::new(),
            left_over: Vec::new(),
        }
    }

    /// Waits, and then passes on at most one chunk of the output's start. It is safe to cancel.
    pub(super) async fn follow(&mut self, sink: &mut impl FnMut(Printed)) {
        match self.is_behind {
            true => yield_now().await,
            false => sleep(POLL_INTERVAL).await,
        }
        self.is_behind = self.read_chunk(KEPT_BYTES, sink) == CHUNK_BYTES;
        if self.read_up_to == KEPT_BYTES {
            self.free_middle();
        }
    }

    /// Passes on the rest of the output's start, and then its end.
    pub(super) async fn finish(mut self, sink: &mut impl FnMut(Printed)) {
        // It is measured once, since a process that the child left running may go on printing.
        let end = self.length();
        if end > 2 * KEPT_BYTES {
            self.read_to(KEPT_BYTES, sink).await;
            let passed_on = self.read_up_to - self.unfinished_line.len() as u64;
            self.unfinished_line.clear();
            self.read_up_to = end - KEPT_BYTES;
            sink(Printed::Gap(self.read_up_to - passed_on));
        }
        self.read_to(end, sink).await;
        if !self.unfinished_line.is_empty() {
            sink(Printed::Lines(&format!("{}\n", String::from_utf8_lossy(&self.unfinished_line))));
        }
        self.release();
    }

    pub fn release(self) {
        // The text may hold secrets. And a process that the child left running, with its output
        // inherited, must not keep the lock.
        let _ = self.file.set_len(0);
        let _ = self.file.unlock();
    }

    async fn read_to(&mut self, end: u64, sink: &mut impl FnMut(Printed)) {
        while self.read_chunk(end, sink) == CHUNK_BYTES {
            yield_now().await;
        }
    }

    /// Reads one chunk, but not past `end`, and passes on its whole lines. Gives the bytes read.
    fn read_chunk(&mut self, end: u64, sink: &mut impl FnMut(Printed)) -> u64 {
        let mut chunk = vec![0; end.saturating_sub(self.read_up_to).min(CHUNK_BYTES) as usize];
        let length = self.file.read_at(&mut chunk, self.read_up_to).unwrap_or(0);
        self.read_up_to += length as u64;
        let pending = &mut self.unfinished_line;
        let before = pending.len();
        pending.extend_from_slice(&chunk[..length]);
        let whole = match pending[before..].iter().rposition(|byte| *byte == b'\n') {
            Some(last) => before + last + 1,
            None if pending.len() > MAX_LINE_BYTES => before_last_character(pending),
            None => return length as u64,
        };
        sink(Printed::Lines(&String::from_utf8_lossy(&pending[..whole])));
        pending.drain(..whole);
        length as u64
    }

    /// Gives the space of what will never be read back to the file system, if that can take it.
    fn free_middle(&self) {
        #[cfg(target_os = "linux")]
        if let middle @ 1.. = self.length().saturating_sub(2 * KEPT_BYTES) {
            use rustix::fs::{FallocateFlags, fallocate};
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = fallocate(&self.file, hole, KEPT_BYTES, middle);
        }
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }
}

/// Where to cut UTF-8 text whose last character may be incomplete.
fn before_last_character(text: &[u8]) -> usize {
    let is_first_byte = |byte: &u8| byte & 0xc0 != 0x80;
    text.len() - text.iter().rev().take(4).position(is_first_byte).map_or(0, |back| back + 1)
}
