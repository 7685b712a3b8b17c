//! Durations as Go writes them: `"1m30s"`, or a bare number of nanoseconds.

use std::time::Duration;

use super::FromNode;
use crate::config::Report;
use crate::config::syntax::{Diagnostic, Node, Value};

/// Go's limit, 292 years, which leaves room to add durations to a time.
const MAX: Duration = Duration::from_nanos(i64::MAX as u64);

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

/// What is too long to count comes out as some duration past [`MAX`].
fn parse(text: &str) -> Option<Duration> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut nanos = 0_u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale: u64 = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        if matches!(number, "" | ".") {
            return None;
        }
        // Apart, since a float has too few digits for both.
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole = format!("0{whole}").parse().unwrap_or(u64::MAX).saturating_mul(scale);
        let fraction = format!("0.{fraction}").parse::<f64>().ok()? * scale as f64;
        nanos = nanos.saturating_add(whole).saturating_add(fraction.round() as u64);
        if tail.is_empty() {
            return Some(Duration::from_nanos(nanos));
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
        for bad in ["", "10", "1m30", "s", "1d", "1 s", "1..s", ".s"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
