//! Watches a few indexes on behalf of any number of readers, and notifies those that must read again.
//!
//! The lists of critical and warning checks are short, and say whose health has changed. The
//! indexes of services, nodes and keys mostly say only that something has, so then every reader is
//! swept, in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::agent::Agent;
use super::topic::Topic;
use crate::catalog::backoff::ReadBackoff;
use crate::catalog::rate_limiter::RateLimiter;
use crate::catalog::weak_cache::WeakCache;
use crate::consul::{Error, Reply, Request, Scope};
use crate::task::Digest;

/// The pause after a sweep, for each reader in it: constant churn costs 1,000 reads a second.
const SWEEP_COST: Duration = Duration::from_millis(1);
/// How often a signal is read if it has no slot for blocking queries.
const POLL: Duration = Duration::from_secs(1);
/// With more nodes than this to look up, a sweep is as quick.
const NODE_LOOKUPS: usize = 32;

#[derive(Default)]
pub struct IndexWatchers(WeakCache<WatcherKey, IndexWatcher>);

/// Subscribers with the same scope and signals share an index watcher.
type WatcherKey = (Scope, &'static [Signal]);

/// Keeps its index watcher running.
pub struct IndexSubscription {
    subscriber: Arc<Subscriber>,
    _watcher: Arc<IndexWatcher>,
}

struct IndexWatcher {
    subscribers: Arc<Subscribers>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Subscribers {
    all: Mutex<Vec<Weak<Subscriber>>>,
    sweep_wanted: Notify,
    /// How many signals have been read once, or have failed to be.
    started: watch::Sender<usize>,
}

#[derive(Default)]
struct Subscriber {
    /// The reader's service in lower case, as Consul matches it. `None` stands for every service.
    service: Option<String>,
    urgent: Notify,
    routine: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Signal {
    Checks(&'static str),
    Services,
    Nodes,
    Keys,
}

/// What a signal shows: whom each thing concerns, and text that changes when it does.
type Fingerprints = BTreeSet<(Affected, String)>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Affected {
    Service(String),
    Node(String),
    Anybody,
}

impl IndexWatchers {
    /// Any change after this returns notifies the subscription.
    pub async fn subscribe(
        &self,
        agent: &Arc<Agent>,
        scope: &Scope,
        topic: &Topic,
    ) -> IndexSubscription {
        use Signal::{Checks, Keys, Nodes, Services};
        let (signals, service): (&'static [Signal], _) = match topic {
            Topic::Service { name, .. } => {
                (&[Checks("critical"), Checks("warning"), Services, Nodes], Some(name))
            }
            Topic::List { .. } => (&[Services, Nodes], None),
            Topic::Nodes { .. } => (&[Nodes], None),
            Topic::Kv { .. } => (&[Keys], None),
        };
        self.join(agent, scope, signals, service).await
    }

    /// As `subscribe`, for the coming and going of any instance or node.
    pub async fn registrations(&self, agent: &Arc<Agent>, scope: &Scope) -> IndexSubscription {
        self.join(agent, scope, &[Signal::Services, Signal::Nodes], None).await
    }

    async fn join(
        &self,
        agent: &Arc<Agent>,
        scope: &Scope,
        signals: &'static [Signal],
        service: Option<&String>,
    ) -> IndexSubscription {
        let key = (scope.clone(), signals);
        let watcher = self.0.get_or_start(key, |_| IndexWatcher::start(agent, scope, signals));
        let subscriber = Arc::new(Subscriber {
            service: service.map(|s| s.to_lowercase()),
            ..Subscriber::default()
        });
        let subscribers = &watcher.subscribers;
        subscribers
            .all
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(Arc::downgrade(&subscriber));
        // It cannot fail: `subscribers` holds the sender.
        let _ = subscribers.started.subscribe().wait_for(|started| *started == signals.len()).await;
        IndexSubscription { subscriber, _watcher: watcher }
    }
}

impl IndexSubscription {
    pub async fn changed(&self) {
        self.subscriber.urgent.notified().await;
    }

    pub async fn perhaps_changed(&self) {
        self.subscriber.routine.notified().await;
    }
}

impl IndexWatcher {
    fn start(agent: &Arc<Agent>, scope: &Scope, signals: &[Signal]) -> Self {
        let subscribers = Arc::new(Subscribers::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(subscribers.clone().keep_sweeping());
        for signal in signals {
            tasks.spawn(signal.follow(agent.clone(), scope.clone(), subscribers.clone()));
        }
        Self { subscribers, _tasks: tasks }
    }
}

impl Subscribers {
    /// Visits each live subscriber, and returns how many there are.
    fn each(&self, visit: impl Fn(&Subscriber)) -> usize {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|subscriber| {
            subscriber.upgrade().inspect(|subscriber| visit(subscriber)).is_some()
        });
        all.len()
    }

    fn sweep(&self) {
        self.sweep_wanted.notify_one();
    }

    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            self.sweep_wanted.notified().await;
            let readers = self.each(|subscriber| subscriber.routine.notify_one());
            sleep(SWEEP_COST.mul_f64(readers as f64)).await;
        }
    }

    async fn notify(&self, agent: &Agent, scope: &Scope, owners: BTreeSet<&Affected>) {
        let mut services = BTreeSet::new();
        let mut lookups = 0;
        for owner in owners {
            match owner {
                Affected::Service(name) => services.extend([name.to_lowercase()]),
                Affected::Node(node) if lookups < NODE_LOOKUPS => {
                    lookups += 1;
                    match services_on(agent, scope, node).await {
                        Ok(names) => services.extend(names),
                        Err(_) => self.sweep(),
                    }
                }
                Affected::Node(_) | Affected::Anybody => self.sweep(),
            }
        }
        self.each(|subscriber| {
            if subscriber
                .service
                .as_ref()
                .map_or(!services.is_empty(), |name| services.contains(name))
            {
                subscriber.urgent.notify_one();
            }
        });
    }
}

impl Signal {
    /// Logs and publishes nothing: after a failure the readers are swept, and find out themselves.
    async fn follow(self, agent: Arc<Agent>, scope: Scope, subscribers: Arc<Subscribers>) {
        let link = agent.link();
        let slot = agent.index_watcher_slots.try_acquire();
        let (mut limiter, mut backoff) = (RateLimiter::new(), ReadBackoff::new());
        let read = async |after: Option<u64>| {
            let request = self.request().within(&scope);
            let reply = async {
                match after {
                    Some(index) if slot.is_ok() => agent.read_after(request, index).await,
                    Some(_) => {
                        sleep(POLL).await;
                        agent.read(request).await
                    }
                    None => agent.read(request).await,
                }
            };
            let reply = tokio::select! { reply = reply => reply.ok()?, _ = link.lost() => None? };
            Some((reply.index, self.marks(&reply).ok()?))
        };
        let mut known = read(None).await;
        subscribers.started.send_modify(|started| *started += 1);
        loop {
            match &known {
                Some(_) => limiter.acquire().await,
                None => link.retry_after(backoff.next()).await,
            }
            let latest = read(known.as_ref().map(|(index, _)| *index)).await;
            match (&known, &latest) {
                (Some((before, old)), Some((index, new))) if index >= before => {
                    backoff = ReadBackoff::new();
                    let owners = old.symmetric_difference(new).map(|(owner, _)| owner).collect();
                    subscribers.notify(&agent, &scope, owners).await;
                }
                _ => subscribers.sweep(),
            }
            known = latest;
        }
    }

    fn request(self) -> Request {
        match self {
            Self::Checks(state) => Request::get(format!("health/state/{state}")),
            Self::Services => Request::get("catalog/services"),
            Self::Nodes => Request::get("catalog/nodes"),
            Self::Keys => Request::get("kv/").param("keys", "").param("separator", "/"),
        }
    }

    /// The visible entries are compared as well as the index, since a change of permissions does not
    /// move the index.
    fn marks(self, reply: &Reply) -> Result<Fingerprints, Error> {
        let index = (Affected::Anybody, reply.index.to_string());
        let whole =
            |digest: Digest| [index.clone(), (Affected::Anybody, digest.to_string())].into();
        Ok(match self {
            Self::Checks(_) => {
                reply.json::<Vec<ListedCheck>>()?.into_iter().map(ListedCheck::mark).collect()
            }
            Self::Services => {
                let services: BTreeMap<String, Option<BTreeSet<String>>> = reply.json()?;
                let marks = services.into_iter();
                let marks =
                    marks.map(|(name, tags)| (Affected::Service(name), format!("{tags:?}")));
                marks.chain([index]).collect()
            }
            Self::Nodes => {
                let nodes = reply.json::<Vec<ListedNode>>()?.into_iter().map(|node| node.node);
                whole(Digest::of(&nodes.collect::<Vec<_>>()))
            }
            Self::Keys => whole(Digest::of(&reply.json::<Vec<String>>()?)),
        })
    }
}

async fn services_on(agent: &Agent, scope: &Scope, node: &str) -> Result<Vec<String>, Error> {
    let reply = agent.read(Request::get(format!("catalog/node/{node}")).within(scope)).await?;
    let services = reply.json::<Option<NodeServices>>()?.and_then(|node| node.services);
    Ok(services.into_iter().flatten().map(|(_, one)| one.service.to_lowercase()).collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedCheck {
    node: String,
    #[serde(rename = "CheckID")]
    id: String,
    service_name: String,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedNode {
    node: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeServices {
    services: Option<BTreeMap<String, NodeService>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeService {
    service: String,
}

impl ListedCheck {
    fn mark(self) -> (Affected, String) {
        let state = format!("{} {} {}", self.node, self.id, self.modify_index);
        if self.service_name.is_empty() {
            (Affected::Node(self.node), state)
        } else {
            (Affected::Service(self.service_name), state)
        }
    }
}
