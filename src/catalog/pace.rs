//! Keeps loops from spinning without delaying the first changes after a quiet time.

use std::time::Duration;

use tokio::time::Instant;

/// The turns that may follow each other at once.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_millis(100);

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// Allows a burst, and then one turn in each interval.
pub struct Pace {
    /// When the turns taken so far will have been paid off.
    settled: Instant,
}

/// The pauses between failed reads.
pub struct Backoff(Duration);

impl Pace {
    pub fn new() -> Self {
        Self { settled: Instant::now() }
    }

    pub async fn turn(&mut self) {
        let delay = self.take(Instant::now());
        // Even a sleep of zero lasts until the timer's next tick.
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    fn take(&mut self, now: Instant) -> Duration {
        // Capped, or turns that were given up while waiting would be paid for later.
        self.settled = self.settled.clamp(now, now + INTERVAL * BURST) + INTERVAL;
        (self.settled - now).saturating_sub(INTERVAL * BURST)
    }
}

impl Backoff {
    pub fn new() -> Self {
        Self(FIRST_RETRY)
    }

    pub fn next(&mut self) -> Duration {
        let pause = self.0;
        self.0 = (pause * 2).min(LAST_RETRY);
        jitter(pause)
    }
}

/// Up to a quarter less, so that readers that started together drift apart.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_free_again_after_a_quiet_time() {
        let mut pace = Pace::new();
        for now in [Instant::now(), Instant::now() + INTERVAL * 100] {
            assert!((0..BURST).all(|_| pace.take(now).is_zero()));
            assert_eq!(pace.take(now), INTERVAL);
        }
    }

    #[test]
    fn retries_are_never_more_than_five_seconds_apart() {
        let mut backoff = Backoff::new();
        let pauses: Vec<_> = (0..20).map(|_| backoff.next()).collect();
        assert!(pauses[0] <= FIRST_RETRY && pauses[19] > LAST_RETRY / 2);
        assert!(pauses.iter().all(|pause| *pause <= LAST_RETRY));
    }
}
