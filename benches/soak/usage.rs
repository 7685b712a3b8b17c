//! What `/proc` says of the daemon: its memory, its open files and its children.

use std::fmt::{self, Display};
use std::fs;

use rustix::process::Pid;

/// What a process may gain without leaking: SQLite's cache and the allocator's arenas fill slowly.
const SLACK: Usage = Usage { memory_kib: 4096, files: 4 };

#[derive(Clone, Copy)]
pub struct Usage {
    /// Anonymous memory. The rest is the binary's pages, which the kernel takes back as it likes.
    memory_kib: usize,
    files: usize,
}

impl Usage {
    pub fn of(process: u32) -> Self {
        let files = fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
        Self { memory_kib: field(process, "RssAnon:").unwrap(), files }
    }

    fn median(samples: &[Self]) -> Self {
        let median = |part: fn(&Self) -> usize| {
            let mut values: Vec<usize> = samples.iter().map(part).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        Self { memory_kib: median(|it| it.memory_kib), files: median(|it| it.files) }
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} KiB, {} open files", self.memory_kib, self.files)
    }
}

/// Compares the second quarter of one daemon's life, when it has warmed up, with the last.
pub fn assert_flat(life: &[Usage]) {
    let quarter = life.len() / 4;
    assert!(quarter > 0, "too few faults to judge memory and open files: ask for 8 or more");
    let early = Usage::median(&life[quarter..2 * quarter]);
    let late = Usage::median(&life[life.len() - quarter..]);
    println!("one daemon over {} faults: from {early} to {late}", life.len());
    assert!(late.memory_kib <= early.memory_kib + SLACK.memory_kib, "memory grows");
    assert!(late.files <= early.files + SLACK.files, "open files grow");
}

pub fn children(parent: u32) -> Vec<Pid> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names
        .filter_map(|name| name.to_str()?.parse().ok())
        .filter(|process| field(*process, "PPid:") == Some(parent as usize))
        // One that has ended and is not reaped yet has no memory, and to kill it is no fault.
        .filter(|process| field(*process, "VmRSS:").is_some())
        .filter_map(|process| Pid::from_raw(process.cast_signed()))
        .collect()
}

fn field(process: u32, name: &str) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
