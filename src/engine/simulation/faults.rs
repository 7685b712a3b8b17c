//! The awaits at which the simulated process is delayed or killed.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Faults(Arc<Mutex<FaultState>>);

struct FaultState {
    rng: Rng,
    /// How many more awaits the process gets past.
    crash_in: Option<u32>,
    crashed: CancellationToken,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        let (rng, crashed) = (Rng::with_seed(seed), CancellationToken::new());
        Self(Arc::new(Mutex::new(FaultState { rng, crash_in: None, crashed })))
    }

    /// Returns what was still left of the count before.
    pub fn crash_in(&self, awaits: Option<u32>) -> Option<u32> {
        std::mem::replace(&mut self.lock().crash_in, awaits)
    }

    /// For a new process: the token is cancelled when it crashes.
    pub fn revive(&self) -> CancellationToken {
        let mut state = self.lock();
        state.crashed = CancellationToken::new();
        state.crashed.clone()
    }

    /// Stands before and after each effect of the process. After a crash it never returns, so
    /// nothing more takes effect.
    pub async fn pause(&self) {
        let (roll, crashed) = {
            let mut state = self.lock();
            if state.crash_in == Some(0) {
                state.crashed.cancel();
            }
            state.crash_in = state.crash_in.and_then(|left| left.checked_sub(1));
            (state.rng.u64(..200), state.crashed.clone())
        };
        match roll {
            0 => tokio::time::sleep(Duration::from_secs(3)).await,
            1..30 => tokio::time::sleep(Duration::from_millis(roll)).await,
            30..80 => tokio::task::yield_now().await,
            _ => {}
        }
        if crashed.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, FaultState> {
        self.0.lock().unwrap()
    }
}
