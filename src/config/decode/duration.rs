//! Durations as Go writes them: `"1m30s"`, or a bare number of nanoseconds.

use std::time::Duration;

use super::FromNode;
use crate::config::Report;
use crate::config::syntax::{Diagnostic, Node, Value};

impl FromNode for Duration {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        let text = String::from_node(node, report)?;
        let duration = match node.value {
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
        duration.ok_or_else(|| {
            let help = "write numbers with the units ns, us, ms, s, m or h, as in \"1m30s\"";
            node.span.error("expected a duration").help(help)
        })
    }
}

/// `None` also past Go's limit of 292 years, which leaves room to add durations to a time.
fn parse(text: &str) -> Option<Duration> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * scale;
        if tail.is_empty() {
            return (nanos < i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64));
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_numbers_with_units() {
        for (text, millis) in [("1m30s", 90_000), ("1.5h", 5_400_000), (".1s", 100), ("2000µs", 2)]
        {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for bad in ["", "10", "1m30", "s", "1d", "1 s", "1..s", "9999999h"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
