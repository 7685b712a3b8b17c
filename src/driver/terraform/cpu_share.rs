//! Shares the processor among the Terraform processes that run at once.
//!
//! Each Go program takes every core for its own, and spins and collects garbage on those that seem
//! idle. When there are more programs than cores, that wastes a tenth of the time of them all.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::process::Command;

use super::environment;
use crate::driver::Job;

const LIMIT: &str = "GOMAXPROCS";

pub struct CpuShare {
    cores: usize,
    /// Each running process holds a clone, so the reference count is their number.
    present: Arc<()>,
}

impl CpuShare {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { cores, present: Arc::default() }
    }

    /// Limits `command` to one core if all are taken. It counts as running until the result is
    /// dropped.
    pub fn join(&self, command: &mut Command, job: &Job) -> Arc<()> {
        let others = Arc::strong_count(&self.present) - 1;
        if others >= self.cores && environment::variable(job, LIMIT).is_none() {
            command.env(LIMIT, "1");
        }
        self.present.clone()
    }
}
