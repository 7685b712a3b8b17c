//! Keeps loops from spinning without delaying the first changes after a quiet time.

use std::time::Duration;

use tokio::time::Instant;

/// How many permits are given at once after a quiet time.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_millis(100);

/// A token bucket: it allows a burst, and then one permit in each interval.
pub struct RateLimiter {
    /// When the bucket will be full again.
    full_at: Instant,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self { full_at: Instant::now() }
    }

    pub async fn acquire(&mut self) {
        let delay = self.take(Instant::now());
        // Even a sleep of zero lasts until the timer's next tick.
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Takes a permit, and returns how long to wait before using it.
    fn take(&mut self, now: Instant) -> Duration {
        // The cap keeps waits that were cancelled from delaying later permits.
        self.full_at = self.full_at.clamp(now, now + INTERVAL * BURST) + INTERVAL;
        (self.full_at - now).saturating_sub(INTERVAL * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_free_again_after_a_quiet_time() {
        let mut limiter = RateLimiter::new();
        for now in [Instant::now(), Instant::now() + INTERVAL * 100] {
            assert!((0..BURST).all(|_| limiter.take(now).is_zero()));
            assert_eq!(limiter.take(now), INTERVAL);
        }
    }
}
