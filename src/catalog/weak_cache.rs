//! Things that queries share by a key, each for as long as one of them holds it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub struct WeakCache<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V> WeakCache<K, V> {
    /// Returns the value that somebody still holds under `key`, or else starts a new one.
    pub fn get_or_start(&self, key: K, start: impl FnOnce(&K) -> V) -> Arc<V> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let started = Arc::new(start(&key));
            all.retain(|_, held| held.strong_count() > 0);
            all.insert(key, Arc::downgrade(&started));
            started
        })
    }
}

impl<K, V> Default for WeakCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
