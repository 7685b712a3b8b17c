//! The `freeze` blocks.

use jiff::ZonedDateTime;

use super::decode::{Block, Keyword, PositiveDuration, Spanned};
use super::patterns;
use crate::task::{Allowance, FreezeSchedule, Schedule};

impl Keyword for Allowance {
    const WHAT: &str = "kind of change";
    const WORDS: &[(&str, Self)] = &[("removals", Self::Removals)];
}

pub fn decode(root: &mut Block) -> Vec<FreezeSchedule> {
    let report = root.report;
    let one = |node| {
        let mut block = Block::new("`freeze`", [node], report);
        let (cron, duration) =
            (block.require::<Spanned<String>>("cron"), block.require("duration"));
        let (tasks, allow) = (patterns::tasks(&mut block), block.get("allow").unwrap_or_default());
        let (reason, Spanned { value, span }) = (block.text("reason").unwrap_or_default(), cron?);
        let cron: Schedule =
            report.ok(value.parse().map_err(|why| span.error(format!("{why}"))))?;
        if cron.next_after(&ZonedDateTime::now()).is_none() {
            report.add(span.warning("this time never comes, so nothing is frozen"));
        }
        let PositiveDuration(duration) = duration?;
        Some(FreezeSchedule { cron, duration, tasks, allow, reason })
    };
    root.repeated("freeze").into_iter().filter_map(one).collect()
}
