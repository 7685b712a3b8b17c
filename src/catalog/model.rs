//! A catalog of services in memory, for the engine's simulation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::publisher::{Publisher, ReadFailure};
use crate::task::{Data, Instance, Query, Selector, Subject};

/// How old an answer is when it arrives.
const LATENCY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct ModelCatalog {
    contents: Mutex<ModelContents>,
    changed: Notify,
}

#[derive(Default)]
struct ModelContents {
    services: BTreeMap<String, Vec<Arc<Instance>>>,
    is_down: bool,
}

impl ModelCatalog {
    pub fn key(service: &str, id: &str) -> String {
        format!("{service}-{id}")
    }

    /// It also ends an outage. An instance's port is the number that its id starts with.
    pub fn set(&self, service: &str, ids: &[&str]) {
        let instance = |id: &&str| {
            let port = id.trim_end_matches(char::is_alphabetic).parse().unwrap_or_default();
            let (id, name, address) = (Self::key(service, id), service.into(), "10.0.0.1".into());
            Arc::new(Instance { id, name, address, port, ..Instance::default() })
        };
        let instances = ids.iter().map(instance).collect();
        self.contents.lock().unwrap().services.insert(service.to_owned(), instances);
        self.set_reachable(true);
    }

    pub fn set_reachable(&self, is_reachable: bool) {
        self.contents.lock().unwrap().is_down = !is_reachable;
        self.changed.notify_waiters();
    }

    pub(super) async fn serve(&self, query: Query, mut publisher: Publisher) {
        let Subject::Services { select: Selector::Names(names), .. } = &query.subject else {
            return publisher.refuse("the model has only services, by name").await;
        };
        loop {
            let (changed, read) = (self.changed.notified(), publisher.begin());
            let answer = self.answer(names);
            tokio::time::sleep(LATENCY).await;
            match answer {
                Some(data) => publisher.publish(read, data),
                None => publisher.fail(read, ReadFailure::Catalog("it is down".to_owned())),
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = publisher.refresh_wanted() => {}
            }
        }
    }

    fn answer(&self, names: &[String]) -> Option<Data> {
        let ModelContents { services, is_down } = &*self.contents.lock().unwrap();
        let instances = names.iter().filter_map(|name| services.get(name)).flatten();
        (!is_down).then(|| Data::Services(instances.map(|it| (it.key(), it.clone())).collect()))
    }
}
