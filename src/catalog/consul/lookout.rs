//! Watches a few indexes on behalf of any number of readers, and rings those that must read again.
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
use crate::catalog::pace::{Backoff, Pace};
use crate::catalog::shared::Shared;
use crate::consul::{Error, Reply, Request, Scope};
use crate::task::Digest;

/// The pause after a sweep, for each reader in it: constant churn costs 1,000 reads a second.
const SWEEP_COST: Duration = Duration::from_millis(1);
/// For a signal that has no slot.
const POLL: Duration = Duration::from_secs(1);
/// With more nodes than this to look up, a sweep is as quick.
const NODE_LOOKUPS: usize = 32;

#[derive(Default)]
pub struct Lookouts(Shared<Beat, Lookout>);

/// Where a lookout looks, and at what.
type Beat = (Scope, &'static [Signal]);

/// Keeps its lookout running.
pub struct Subscription {
    bell: Arc<Bell>,
    _lookout: Arc<Lookout>,
}

struct Lookout {
    bells: Arc<Bells>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Bells {
    all: Mutex<Vec<Weak<Bell>>>,
    sweep_wanted: Notify,
    /// How many signals have been read once, or have failed to be.
    started: watch::Sender<usize>,
}

#[derive(Default)]
struct Bell {
    /// In lower case, as Consul matches it. Without one, every service concerns the reader.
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
type Marks = BTreeSet<(Owner, String)>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Service(String),
    Node(String),
    Anybody,
}

impl Lookouts {
    /// Any change after this returns rings the subscription.
    pub async fn subscribe(
        &self,
        agent: &Arc<Agent>,
        scope: &Scope,
        topic: &Topic,
    ) -> Subscription {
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
    pub async fn registrations(&self, agent: &Arc<Agent>, scope: &Scope) -> Subscription {
        self.join(agent, scope, &[Signal::Services, Signal::Nodes], None).await
    }

    async fn join(
        &self,
        agent: &Arc<Agent>,
        scope: &Scope,
        signals: &'static [Signal],
        service: Option<&String>,
    ) -> Subscription {
        let beat = (scope.clone(), signals);
        let lookout = self.0.get_or_start(beat, |_| Lookout::start(agent, scope, signals));
        let bell = Arc::new(Bell { service: service.map(|s| s.to_lowercase()), ..Bell::default() });
        let bells = &lookout.bells;
        bells.all.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&bell));
        // It cannot fail: `bells` holds the sender.
        let _ = bells.started.subscribe().wait_for(|started| *started == signals.len()).await;
        Subscription { bell, _lookout: lookout }
    }
}

impl Subscription {
    pub async fn changed(&self) {
        self.bell.urgent.notified().await;
    }

    pub async fn perhaps_changed(&self) {
        self.bell.routine.notified().await;
    }
}

impl Lookout {
    fn start(agent: &Arc<Agent>, scope: &Scope, signals: &[Signal]) -> Self {
        let bells = Arc::new(Bells::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(bells.clone().keep_sweeping());
        for signal in signals {
            tasks.spawn(signal.follow(agent.clone(), scope.clone(), bells.clone()));
        }
        Self { bells, _tasks: tasks }
    }
}

impl Bells {
    /// Returns how many there are.
    fn each(&self, visit: impl Fn(&Bell)) -> usize {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|bell| bell.upgrade().inspect(|bell| visit(bell)).is_some());
        all.len()
    }

    fn sweep(&self) {
        self.sweep_wanted.notify_one();
    }

    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            self.sweep_wanted.notified().await;
            let readers = self.each(|bell| bell.routine.notify_one());
            sleep(SWEEP_COST.mul_f64(readers as f64)).await;
        }
    }

    async fn ring(&self, agent: &Agent, scope: &Scope, owners: BTreeSet<&Owner>) {
        let mut services = BTreeSet::new();
        let mut lookups = 0;
        for owner in owners {
            match owner {
                Owner::Service(name) => services.extend([name.to_lowercase()]),
                Owner::Node(node) if lookups < NODE_LOOKUPS => {
                    lookups += 1;
                    match services_on(agent, scope, node).await {
                        Ok(names) => services.extend(names),
                        Err(_) => self.sweep(),
                    }
                }
                Owner::Node(_) | Owner::Anybody => self.sweep(),
            }
        }
        self.each(|bell| {
            if bell.service.as_ref().map_or(!services.is_empty(), |name| services.contains(name)) {
                bell.urgent.notify_one();
            }
        });
    }
}

impl Signal {
    /// Logs and publishes nothing: after a failure the readers are swept, and find out themselves.
    async fn follow(self, agent: Arc<Agent>, scope: Scope, bells: Arc<Bells>) {
        let link = agent.link();
        let slot = agent.lookout_slots.try_acquire();
        let (mut pace, mut backoff) = (Pace::new(), Backoff::new());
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
        bells.started.send_modify(|started| *started += 1);
        loop {
            match &known {
                Some(_) => pace.turn().await,
                None => link.retry_after(backoff.next()).await,
            }
            let latest = read(known.as_ref().map(|(index, _)| *index)).await;
            match (&known, &latest) {
                (Some((before, old)), Some((index, new))) if index >= before => {
                    backoff = Backoff::new();
                    let owners = old.symmetric_difference(new).map(|(owner, _)| owner).collect();
                    bells.ring(&agent, &scope, owners).await;
                }
                _ => bells.sweep(),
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

    /// What is visible counts beside the index, which a change of permissions does not move.
    fn marks(self, reply: &Reply) -> Result<Marks, Error> {
        let index = (Owner::Anybody, reply.index.to_string());
        let whole = |digest: Digest| [index.clone(), (Owner::Anybody, digest.to_string())].into();
        Ok(match self {
            Self::Checks(_) => reply.json::<Vec<Check>>()?.into_iter().map(Check::mark).collect(),
            Self::Services => {
                let services: BTreeMap<String, Option<BTreeSet<String>>> = reply.json()?;
                let marks = services.into_iter();
                let marks = marks.map(|(name, tags)| (Owner::Service(name), format!("{tags:?}")));
                marks.chain([index]).collect()
            }
            Self::Nodes => {
                let nodes = reply.json::<Vec<Node>>()?.into_iter().map(|node| node.node);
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
struct Check {
    node: String,
    #[serde(rename = "CheckID")]
    id: String,
    service_name: String,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    node: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeServices {
    services: Option<BTreeMap<String, Service>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    service: String,
}

impl Check {
    fn mark(self) -> (Owner, String) {
        let state = format!("{} {} {}", self.node, self.id, self.modify_index);
        if self.service_name.is_empty() {
            (Owner::Node(self.node), state)
        } else {
            (Owner::Service(self.service_name), state)
        }
    }
}
