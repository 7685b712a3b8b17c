//! The right to run a task, which in a cluster runs out unless it is renewed.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// Clones share their end. The default has none.
#[derive(Clone, Default)]
pub struct Lease(Option<Arc<Mutex<Instant>>>);

impl Lease {
    pub fn until(end: Instant) -> Self {
        Self(Some(Arc::new(Mutex::new(end))))
    }

    pub fn end(&self) -> Option<Instant> {
        Some(*self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn extend_to(&self, end: Instant) {
        if let Some(shared) = &self.0 {
            *shared.lock().unwrap_or_else(PoisonError::into_inner) = end;
        }
    }

    /// By the clock, since a process that wakes from a pause may come here before any timer fires.
    pub fn holds(&self) -> bool {
        self.end().is_none_or(|end| Instant::now() < end)
    }
}
