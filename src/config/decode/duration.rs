//! Reads a duration: `"1m30s"`, or a bare number of nanoseconds.

use std::time::Duration;

use super::{FromNode, single};
use crate::config::Report;
use crate::config::syntax::{Diagnostic, SyntaxNode, Value};
use crate::task::spec::duration::parse;

/// Go's limit, 292 years, which leaves room to add durations to a time.
const MAX: Duration = Duration::from_nanos(i64::MAX as u64);

impl FromNode for Duration {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        let text = String::from_node(node, report)?;
        let duration = match single(node).value {
            _ if text.starts_with('-') => {
                return Err(node.span.error("a duration cannot be negative"));
            }
            _ if text == "0" => Some(Self::ZERO),
            Value::Number(_) => {
                let warning = node.span.warning("a duration with no unit counts nanoseconds");
                report.add(warning.help(format!("for seconds, write \"{text}s\"")));
                parse(&format!("{text}ns"))
            }
            _ => parse(&text),
        };
        match duration {
            Some(duration) if duration <= MAX => Ok(duration),
            Some(_) => Err(node.span.error("a duration can be at most 292 years")),
            None => {
                let help = "write numbers with the units ns, us, ms, s, m or h, as in \"1m30s\"";
                Err(node.span.error("expected a duration").help(help))
            }
        }
    }
}

/// A duration for which zero, or a number of nanoseconds meant as seconds, would do harm.
pub struct PositiveDuration(pub Duration);

impl FromNode for PositiveDuration {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        match Duration::from_node(node, report)? {
            duration if duration >= Duration::from_millis(1) => Ok(Self(duration)),
            _ => Err(node.span.error("expected at least 1ms").help("write a unit, as in \"30s\"")),
        }
    }
}
