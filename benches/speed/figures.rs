//! Taking figures, printing them, and judging them against their targets.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// What one scenario is asked for, and whether its targets have held.
pub struct Bench {
    quick: bool,
    pub real_terraform: bool,
    held: bool,
}

impl Bench {
    pub fn new(quick: bool, real_terraform: bool) -> Self {
        Self { quick, real_terraform, held: true }
    }

    pub fn size(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    /// A figure that has no target.
    pub fn show(&self, what: &str, value: f64, unit: &str) {
        println!("{}", line(what, value, unit).trim_end());
    }

    pub fn at_most(&mut self, what: &str, value: f64, unit: &str, target: f64) {
        // Nothing here can truly be negative, so such a figure is a failed measurement.
        let holds = (0.0..=target).contains(&value);
        self.judge(&format!("{} at most {target:<5}", line(what, value, unit)), holds);
    }

    pub fn at_least(&mut self, what: &str, value: f64, unit: &str, target: f64) {
        self.judge(&format!("{} at least {target:<4}", line(what, value, unit)), value >= target);
    }

    fn judge(&mut self, figure: &str, holds: bool) {
        println!("{figure} {}", if holds { "ok" } else { "MISSED" });
        self.held &= holds;
    }

    /// A figure, its baseline, and the ratio that is judged.
    pub fn compare(&mut self, what: &str, [ours, baseline]: [f64; 2], unit: &str, target: f64) {
        self.show(what, ours, unit);
        self.show("the baseline", baseline, unit);
        self.at_most("ratio", ours / baseline, "", target);
    }

    pub fn has_held(&self) -> bool {
        self.held
    }
}

fn line(what: &str, value: f64, unit: &str) -> String {
    let decimals = if value.fract() == 0.0 || value >= 100.0 { 0 } else { 2 };
    format!("  {what:<56} {value:>8.decimals$} {unit:<3}")
}

pub fn seconds(action: impl FnOnce()) -> f64 {
    let began = Instant::now();
    action();
    began.elapsed().as_secs_f64()
}

/// The wall clock in seconds, which other processes can read too.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

pub fn mib(kib: usize) -> f64 {
    kib as f64 / 1024.0
}

/// By nearest rank, so it is always one of the samples, and the 100th is the worst.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    assert!(!samples.is_empty(), "no sample was taken");
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}
