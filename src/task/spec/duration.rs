//! Durations as Go writes them, such as `1m30s`.

use std::time::Duration;

pub fn format(duration: Duration) -> String {
    let (hours, minutes) = (duration.as_secs() / 3600, duration.as_secs() / 60 % 60);
    let nanos = (duration.as_nanos() % 60_000_000_000) as f64;
    match (hours, minutes, duration.as_nanos()) {
        (0, 0, 1..1_000) => format!("{nanos}ns"),
        (0, 0, 1_000..1_000_000) => format!("{}µs", nanos / 1e3),
        (0, 0, 1_000_000..1_000_000_000) => format!("{}ms", nanos / 1e6),
        (0, 0, _) => format!("{}s", nanos / 1e9),
        (0, _, _) => format!("{minutes}m{}s", nanos / 1e9),
        _ => format!("{hours}h{minutes}m{}s", nanos / 1e9),
    }
}

/// A duration of more than `u64::MAX` nanoseconds comes out as that many.
pub fn parse(text: &str) -> Option<Duration> {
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
        // The two parts are read apart, since a float has too few digits to hold both.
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
    fn a_duration_is_written_as_in_go_and_reads_back_exactly() {
        for (millis, text) in
            [(0, "0s"), (250, "250ms"), (1500, "1.5s"), (90_000, "1m30s"), (3_600_500, "1h0m0.5s")]
        {
            assert_eq!(format(Duration::from_millis(millis)), text);
        }
        let mut random = fastrand::Rng::with_seed(1);
        for bits in (0..63).cycle().take(10_000) {
            let duration = Duration::from_nanos(random.u64(..=1 << bits));
            assert_eq!(parse(&format(duration)), Some(duration));
        }
    }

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
