//! When a request about checks may be sent: so many a second and at once, however many allocations
//! there are, and so that a client that does not answer leaves room for the others.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use crate::catalog::nomad::client::NomadError;
use crate::catalog::publisher::ReadFailure;

pub const PER_SECOND: u32 = 200;
/// The share of the polls that nobody waits for.
pub const ROUTINE_PER_SECOND: u32 = 50;
pub const IN_FLIGHT: usize = 16;
const IN_FLIGHT_PER_CLIENT: u32 = 4;
/// The share of all silent clients together.
const IN_FLIGHT_TO_SILENT: usize = 4;
/// A client is silent after so many timeouts in a row.
const SILENT_AFTER: usize = 4;
/// A client answers from memory, and a refresh waits this long for one that hangs.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);

/// Its queues are fair, so allocations that are due take turns.
pub struct CheckBudget {
    pace: RequestPace,
    routine_pace: RequestPace,
    in_flight: Semaphore,
    to_silent: Semaphore,
}

struct RequestPace {
    spacing: Duration,
    next: Mutex<Instant>,
}

/// One client's share of the budget.
pub struct ClientShare {
    in_flight: Semaphore,
    /// Since its last answer.
    timeouts: AtomicUsize,
}

/// Leave to send one request to a client.
pub struct ClientTurn<'a> {
    share: &'a ClientShare,
    _permits: [Option<SemaphorePermit<'a>>; 3],
}

impl CheckBudget {
    pub fn new() -> Self {
        Self {
            pace: RequestPace::new(PER_SECOND),
            routine_pace: RequestPace::new(ROUTINE_PER_SECOND),
            in_flight: Semaphore::new(IN_FLIGHT),
            to_silent: Semaphore::new(IN_FLIGHT_TO_SILENT),
        }
    }

    /// What a poll that nobody waits for must wait for first. Safe to cancel.
    pub async fn routine_turn(&self) {
        self.routine_pace.wait().await;
    }

    /// Leave to send one request to the servers.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.in_flight.acquire().await.ok();
        self.pace.wait().await;
        permit
    }

    /// A silent client gets one request at a time. If that times out too, those that waited behind
    /// it get `None`, so the wait for a dead client does not grow with its allocations.
    pub async fn client_turn<'a>(&'a self, share: &'a ClientShare) -> Option<ClientTurn<'a>> {
        let before = share.timeouts.load(Relaxed);
        let wanted = if before < SILENT_AFTER { 1 } else { IN_FLIGHT_PER_CLIENT };
        let own = share.in_flight.acquire_many(wanted).await.ok();
        let to_silent = match share.timeouts.load(Relaxed) {
            ..SILENT_AFTER => None,
            now if now == before => Some(self.to_silent.try_acquire().ok()?),
            _ => return None,
        };
        Some(ClientTurn { share, _permits: [own, to_silent, self.turn().await] })
    }
}

impl RequestPace {
    fn new(per_second: u32) -> Self {
        Self { spacing: Duration::from_secs(1) / per_second, next: Mutex::new(Instant::now()) }
    }

    async fn wait(&self) {
        let mut next = self.next.lock().await;
        sleep_until(*next).await;
        // Timers fire a little late, and that must not add up. A longer pause earns nothing.
        let now = Instant::now();
        let start = if now < *next + self.spacing { *next } else { now };
        *next = start + self.spacing;
    }
}

impl ClientShare {
    pub fn new() -> Self {
        Self { in_flight: Semaphore::new(IN_FLIGHT_PER_CLIENT as usize), timeouts: 0.into() }
    }
}

impl ClientTurn<'_> {
    pub async fn send<T>(
        self,
        request: impl Future<Output = Result<T, NomadError>>,
    ) -> Result<T, NomadError> {
        let Ok(answer) = timeout(CLIENT_TIMEOUT, request).await else {
            self.share.timeouts.fetch_add(1, Relaxed);
            let reason = format!("no answer within {} s", CLIENT_TIMEOUT.as_secs());
            return Err(NomadError::Failed(ReadFailure::Catalog(reason)));
        };
        self.share.timeouts.store(0, Relaxed);
        answer
    }
}
