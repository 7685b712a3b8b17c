//! Keeps something costly for each task between its runs: not too many, and not for too long.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::task::TaskName;

pub struct Pool<T> {
    /// The idle items, longest idle first. An item in use is taken out, so it has only one user.
    idle: Arc<Mutex<VecDeque<Idle<T>>>>,
    room: Arc<Semaphore>,
    lifetime: Duration,
}

struct Idle<T> {
    task: TaskName,
    item: T,
    _expiry: AbortOnDropHandle<()>,
}

impl<T: Send + 'static> Pool<T> {
    pub fn new(size: usize, lifetime: Duration) -> Self {
        Self { idle: Arc::default(), room: Arc::new(Semaphore::new(size)), lifetime }
    }

    /// Reserves room for a new item, and drops idle ones to make it. `None` if the items in use
    /// take all the room.
    pub fn reserve(&self, size: u32) -> Option<OwnedSemaphorePermit> {
        loop {
            match self.room.clone().try_acquire_many_owned(size) {
                Ok(room) => return Some(room),
                Err(_) => drop(lock(&self.idle).pop_front()?),
            }
        }
    }

    pub fn take(&self, task: &TaskName) -> Option<T> {
        take(&self.idle, task)
    }

    pub fn put(&self, task: &TaskName, item: T) {
        let (idle, lifetime, name) = (Arc::downgrade(&self.idle), self.lifetime, task.clone());
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(lifetime).await;
            drop(idle.upgrade().and_then(|idle| take(&idle, &name)));
        }));
        lock(&self.idle).push_back(Idle { task: task.clone(), item, _expiry });
    }
}

fn take<T>(idle: &Mutex<VecDeque<Idle<T>>>, task: &TaskName) -> Option<T> {
    let mut idle = lock(idle);
    let at = idle.iter().position(|entry| entry.task == *task)?;
    idle.remove(at).map(|entry| entry.item)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_longest_idle_makes_room_and_the_rest_expire() {
        let pool = Pool::new(2, Duration::from_millis(10));
        let [a, b] = ["a", "b"].map(|name| name.parse::<TaskName>().unwrap());
        pool.put(&a, pool.reserve(1).unwrap());
        pool.put(&b, pool.reserve(1).unwrap());
        let _in_use = pool.reserve(1).unwrap();
        assert!(pool.take(&a).is_none());

        let second = pool.take(&b).unwrap();
        assert!(pool.reserve(1).is_none());
        pool.put(&b, second);
        let freed = tokio::time::timeout(Duration::from_secs(60), pool.room.acquire()).await;
        assert!(freed.is_ok() && pool.take(&b).is_none());
    }
}
