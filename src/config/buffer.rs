//! The `buffer_period` blocks, whose defaults differ between the top level and a task.

use std::time::Duration;

use super::decode::Block;
use super::spec;
use crate::task::BufferPeriod;
use crate::task::spec::BufferSpec;

const DEFAULT_MIN: Duration = Duration::from_secs(5);
const DEFAULT_MAX: Duration = Duration::from_secs(20);

pub fn top_level(block: Block) -> Option<BufferPeriod> {
    period(spec::read(block), DEFAULT_MIN, |_| DEFAULT_MAX)
}

/// A task whose block is missing or empty has the period of the top level.
pub fn of_task(own: Option<BufferSpec>, top_level: Option<BufferPeriod>) -> Option<BufferPeriod> {
    let default_min = top_level.map_or(DEFAULT_MIN, |period| period.min);
    let own = own.filter(|own| *own != BufferSpec::default());
    own.map_or(top_level, |own| period(own, default_min, |min| 4 * min))
}

fn period(
    written: BufferSpec,
    default_min: Duration,
    default_max: fn(Duration) -> Duration,
) -> Option<BufferPeriod> {
    let min = written.min.unwrap_or(default_min);
    let max = written.max.unwrap_or_else(|| default_max(min)).max(min);
    written.enabled.unwrap_or(true).then_some(BufferPeriod { min, max })
}
