//! The pauses between failed reads, and jitter for any pause.

use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// Exponential back-off. It holds the next pause.
pub struct ReadBackoff(Duration);

impl ReadBackoff {
    pub fn new() -> Self {
        Self(FIRST_RETRY)
    }

    pub fn next(&mut self) -> Duration {
        let pause = self.0;
        self.0 = (pause * 2).min(LAST_RETRY);
        jitter(pause)
    }
}

/// Shortens a pause by up to a quarter, so that readers that started together drift apart.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_are_never_more_than_five_seconds_apart() {
        let mut backoff = ReadBackoff::new();
        let pauses: Vec<_> = (0..20).map(|_| backoff.next()).collect();
        assert!(pauses[0] <= FIRST_RETRY && pauses[19] > LAST_RETRY / 2);
        assert!(pauses.iter().all(|pause| *pause <= LAST_RETRY));
    }
}
