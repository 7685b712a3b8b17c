//! The daemon's memory and open files, and whether they grow.

use std::fmt::{self, Display};

use crate::support::proc;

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
        let files = proc::open_files(process).unwrap();
        Self { memory_kib: proc::status(process, "RssAnon:").unwrap(), files }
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
