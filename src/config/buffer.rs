//! The `buffer_period` blocks, whose defaults differ between the top level and a task.

use std::time::Duration;

use super::decode::Block;
use crate::task::{BufferPeriod, OwnBuffer};

const DEFAULT_MIN: Duration = Duration::from_secs(5);
const DEFAULT_MAX: Duration = Duration::from_secs(20);

pub fn top_level(block: Block) -> Option<BufferPeriod> {
    period(read(block), DEFAULT_MIN, |_| DEFAULT_MAX)
}

/// What a task's block says, if it says anything.
pub fn own(block: Block) -> Option<OwnBuffer> {
    let inherits = block.is_empty();
    Some(read(block)).filter(|_| !inherits)
}

pub fn of_task(own: Option<OwnBuffer>, top_level: Option<BufferPeriod>) -> Option<BufferPeriod> {
    let default_min = top_level.map_or(DEFAULT_MIN, |period| period.min);
    own.map_or(top_level, |own| period(own, default_min, |min| 4 * min))
}

fn read(mut block: Block) -> OwnBuffer {
    let enabled = block.get("enabled").unwrap_or(true);
    OwnBuffer { enabled, min: block.get("min"), max: block.get("max") }
}

fn period(
    written: OwnBuffer,
    default_min: Duration,
    default_max: fn(Duration) -> Duration,
) -> Option<BufferPeriod> {
    let min = written.min.unwrap_or(default_min);
    let max = written.max.unwrap_or_else(|| default_max(min)).max(min);
    written.enabled.then_some(BufferPeriod { min, max })
}
