//! The copy of one collection, which queries share. It is kept for as long as one needs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::api::{KubeApi, ListScope};
use super::objects::Object;
use super::reflector::Reflector;
use crate::catalog::publisher::ReadFailure;
use crate::catalog::weak_cache::WeakCache;

/// The mirrors of one kind of object.
pub struct Mirrors<T> {
    api: Arc<KubeApi>,
    open: WeakCache<ListScope, Mirror<T>>,
}

pub struct Mirror<T> {
    pub store: Arc<ObjectStore<T>>,
    pub handle: MirrorHandle,
    _reflector: AbortOnDropHandle<()>,
}

/// Objects by subject, namespace and name.
pub struct ObjectStore<T>(Mutex<BTreeMap<Key, Arc<T>>>);

type Key = (String, String, String);

/// A query's handle on a reflector. It wakes whenever the store or its sync state changes.
#[derive(Clone)]
pub struct MirrorHandle {
    state: watch::Receiver<MirrorState>,
    /// Counts the refreshes that were asked for.
    asked: watch::Sender<u64>,
}

#[derive(Default, PartialEq)]
pub struct MirrorState {
    pub sync_state: SyncState,
    /// How many refreshes had been asked for when the last list began.
    pub answered: u64,
}

#[derive(Clone, Default, PartialEq)]
pub enum SyncState {
    #[default]
    Unlisted,
    Current,
    Failed(ReadFailure),
}

impl<T: Object> Mirrors<T> {
    pub fn new(api: &Arc<KubeApi>) -> Self {
        Self { api: api.clone(), open: WeakCache::default() }
    }

    pub fn open(&self, scope: ListScope) -> Arc<Mirror<T>> {
        self.open.get_or_start(scope, |scope| self.start(scope))
    }

    fn start(&self, scope: &ListScope) -> Mirror<T> {
        let store = Arc::new(ObjectStore(Mutex::default()));
        let (state, asked) = (watch::Sender::default(), watch::Sender::new(0));
        let handle = MirrorHandle { state: state.subscribe(), asked: asked.clone() };
        let (api, asked) = (self.api.clone(), asked.subscribe());
        let reflector = Reflector { api, scope: scope.clone(), store: store.clone(), state, asked };
        let reflector = AbortOnDropHandle::new(tokio::spawn(reflector.run()));
        Mirror { store, handle, _reflector: reflector }
    }
}

impl<T: Object> ObjectStore<T> {
    /// The wanted objects, in order of subject, namespace and name.
    pub fn matching(&self, wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.lock().values().filter(|object| wanted(object)).cloned().collect()
    }

    /// The objects of these subjects, found without a scan of the others.
    pub fn about<'a>(&self, subjects: impl IntoIterator<Item = &'a String>) -> Vec<Arc<T>> {
        let (objects, mut found) = (self.lock(), Vec::new());
        for subject in subjects {
            let onwards = objects.range((subject.clone(), String::new(), String::new())..);
            found.extend(onwards.take_while(|(key, _)| key.0 == *subject).map(|it| it.1.clone()));
        }
        found
    }

    pub fn replace(&self, all: Vec<T>) {
        *self.lock() = all.into_iter().map(|object| (key(&object), Arc::new(object))).collect();
    }

    /// Returns whether anything differs.
    pub fn put(&self, object: T) -> bool {
        let (mut objects, key) = (self.lock(), key(&object));
        match objects.get(&key) {
            Some(known) if **known == object => return false,
            Some(_) => {}
            None => forget(&mut objects, &key),
        }
        objects.insert(key, Arc::new(object));
        true
    }

    pub fn remove(&self, object: &T) {
        forget(&mut self.lock(), &key(object));
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, Arc<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(object: &impl Object) -> Key {
    let metadata = object.metadata();
    (object.subject().to_owned(), metadata.namespace.clone(), metadata.name.clone())
}

/// Removes an object under whichever subject it is, since a slice can move to another Service.
fn forget<T>(objects: &mut BTreeMap<Key, Arc<T>>, (_, namespace, name): &Key) {
    objects.retain(|key, _| key.2 != *name || key.1 != *namespace);
}

impl MirrorHandle {
    pub fn sync_state(&mut self) -> SyncState {
        self.state.borrow_and_update().sync_state.clone()
    }

    /// Waits for a change since `sync_state` was last called.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until a list that began after this call has been stored, or has failed.
    pub async fn refresh(&self) {
        let mut number = 0;
        self.asked.send_modify(|asked| {
            *asked += 1;
            number = *asked;
        });
        if self.state.clone().wait_for(|state| state.answered >= number).await.is_err() {
            // The reflector is gone, so nothing can vouch for the store. The caller's limit ends this.
            std::future::pending().await
        }
    }
}

impl SyncState {
    /// The state of an answer that needs both mirrors.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (failed @ Self::Failed(_), _) | (_, failed @ Self::Failed(_)) => failed,
            (Self::Current, Self::Current) => Self::Current,
            _ => Self::Unlisted,
        }
    }
}
