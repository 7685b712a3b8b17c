//! The copy of one collection, which queries share. It is kept for as long as one needs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::api::{Api, Scope};
use super::follower::Follower;
use super::objects::Object;
use crate::catalog::publisher::Failure;
use crate::catalog::shared::Shared;

/// The mirrors of one kind of object.
pub struct Mirrors<T> {
    api: Arc<Api>,
    open: Shared<Scope, Mirror<T>>,
}

pub struct Mirror<T> {
    pub store: Arc<Store<T>>,
    pub pulse: Pulse,
    _follower: AbortOnDropHandle<()>,
}

/// Objects by subject, namespace and name.
pub struct Store<T>(Mutex<BTreeMap<Key, Arc<T>>>);

type Key = (String, String, String);

/// A query's line to a follower. It stirs whenever the store or its health changes.
#[derive(Clone)]
pub struct Pulse {
    state: watch::Receiver<State>,
    /// Counts the refreshes that were asked for.
    asked: watch::Sender<u64>,
}

#[derive(Default, PartialEq)]
pub struct State {
    pub health: Health,
    /// How many refreshes had been asked for when the last list began.
    pub answered: u64,
}

#[derive(Clone, Default, PartialEq)]
pub enum Health {
    #[default]
    Unlisted,
    Current,
    Failed(Failure),
}

impl<T: Object> Mirrors<T> {
    pub fn new(api: &Arc<Api>) -> Self {
        Self { api: api.clone(), open: Shared::default() }
    }

    pub fn open(&self, scope: Scope) -> Arc<Mirror<T>> {
        self.open.get_or_start(scope, |scope| self.start(scope))
    }

    fn start(&self, scope: &Scope) -> Mirror<T> {
        let store = Arc::new(Store(Mutex::default()));
        let (state, asked) = (watch::Sender::default(), watch::Sender::new(0));
        let pulse = Pulse { state: state.subscribe(), asked: asked.clone() };
        let (api, asked) = (self.api.clone(), asked.subscribe());
        let follower = Follower { api, scope: scope.clone(), store: store.clone(), state, asked };
        let follower = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        Mirror { store, pulse, _follower: follower }
    }
}

impl<T: Object> Store<T> {
    /// In order of subject, namespace and name.
    pub fn matching(&self, wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.lock().values().filter(|object| wanted(object)).cloned().collect()
    }

    /// Of these subjects, without a look at the others.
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

/// Under whichever subject, since a slice can be given to another Service.
fn forget<T>(objects: &mut BTreeMap<Key, Arc<T>>, (_, namespace, name): &Key) {
    objects.retain(|key, _| key.2 != *name || key.1 != *namespace);
}

impl Pulse {
    pub fn health(&mut self) -> Health {
        self.state.borrow_and_update().health.clone()
    }

    /// Waits for a change since `health` was last called.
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
            // The follower is gone, so nothing can vouch for the store. The caller's limit ends this.
            std::future::pending().await
        }
    }
}

impl Health {
    /// Of an answer that needs both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (failed @ Self::Failed(_), _) | (_, failed @ Self::Failed(_)) => failed,
            (Self::Current, Self::Current) => Self::Current,
            _ => Self::Unlisted,
        }
    }
}
