//! The `buffer_period` blocks, whose defaults differ between the top level and a task.

use std::time::Duration;

use super::decode::Block;
use crate::task::BufferPeriod;

const DEFAULT_MIN: Duration = Duration::from_secs(5);
const DEFAULT_MAX: Duration = Duration::from_secs(20);

pub fn top_level(block: Block) -> Option<BufferPeriod> {
    decode(block, DEFAULT_MIN, |_| DEFAULT_MAX)
}

pub fn of_task(block: Block, top_level: Option<BufferPeriod>) -> Option<BufferPeriod> {
    let inherits = block.is_empty();
    let own = decode(block, top_level.map_or(DEFAULT_MIN, |period| period.min), |min| 4 * min);
    if inherits { top_level } else { own }
}

fn decode(
    mut block: Block,
    default_min: Duration,
    default_max: fn(Duration) -> Duration,
) -> Option<BufferPeriod> {
    let min = block.get("min").unwrap_or(default_min);
    let max = block.get("max").unwrap_or_else(|| default_max(min)).max(min);
    block.get("enabled").unwrap_or(true).then_some(BufferPeriod { min, max })
}
