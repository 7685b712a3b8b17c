//! Follows one namespace, or `*`, for all its queries, with one blocking query. Listings are read
//! one after the other, so no subscriber is given an older one than it has had.

use std::sync::{Arc, Weak};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::client::NomadClient;
use super::listing::{Lister, NamespaceListing};
use crate::catalog::backoff::ReadBackoff;
use crate::catalog::publisher::ReadFailure;
use crate::catalog::rate_limiter::RateLimiter;
use crate::task::Selector;

/// Reads one namespace for all its queries, and stops when the last subscription is dropped.
pub struct NamespaceFollower {
    demand: watch::Sender<Demand>,
    rounds: watch::Receiver<Option<Round>>,
    _task: AbortOnDropHandle<()>,
}

pub struct ListingSubscription {
    follower: Arc<NamespaceFollower>,
    rounds: watch::Receiver<Option<Round>>,
    asked: u64,
    _wanted: Option<Arc<Selector>>,
}

#[derive(Clone, Default)]
struct Demand {
    /// How often a fresh listing has been asked for.
    asked: u64,
    /// The services whose instances somebody needs.
    wanted: Vec<Weak<Selector>>,
    /// The length at which `wanted` is next cleared of ended subscriptions. Clearing it for each
    /// new one would take quadratic time.
    prune_at: usize,
}

#[derive(Clone)]
struct Round {
    /// `Demand::asked` when the reading began.
    answers: u64,
    outcome: Result<Arc<NamespaceListing>, ReadFailure>,
}

impl NamespaceFollower {
    pub fn start(client: Arc<NomadClient>, namespace: String) -> Self {
        let (demand, demands) = watch::channel(Demand::default());
        let (results, rounds) = watch::channel(None);
        let task = tokio::spawn(follow(client, namespace, demands, results));
        Self { demand, rounds, _task: AbortOnDropHandle::new(task) }
    }

    /// Every listing that the subscription gives has the instances of the services in `wanted`.
    pub fn subscribe(self: Arc<Self>, wanted: Option<Selector>) -> ListingSubscription {
        let wanted = wanted.map(Arc::new);
        let asked = self.ask(wanted.as_ref());
        ListingSubscription { rounds: self.rounds.clone(), follower: self, asked, _wanted: wanted }
    }

    fn ask(&self, also: Option<&Arc<Selector>>) -> u64 {
        let mut asked = 0;
        self.demand.send_modify(|demand| {
            if demand.wanted.len() >= demand.prune_at {
                demand.wanted.retain(|selector| selector.strong_count() > 0);
                demand.prune_at = 2 * demand.wanted.len();
            }
            demand.wanted.extend(also.map(Arc::downgrade));
            demand.asked += 1;
            asked = demand.asked;
        });
        asked
    }
}

impl ListingSubscription {
    /// Makes the next listing one whose reading begins after this call.
    pub fn ask(&mut self) {
        self.asked = self.follower.ask(None);
    }

    /// Waits for news. Safe to cancel.
    pub async fn next(&mut self) -> Result<Arc<NamespaceListing>, ReadFailure> {
        while self.rounds.changed().await.is_ok() {
            let round = self.rounds.borrow_and_update().clone();
            if let Some(round) = round.filter(|round| round.answers >= self.asked) {
                return round.outcome;
            }
        }
        // This is reached only at shutdown, since the subscription keeps the follower running.
        std::future::pending().await
    }
}

async fn follow(
    client: Arc<NomadClient>,
    namespace: String,
    mut demands: watch::Receiver<Demand>,
    rounds: watch::Sender<Option<Round>>,
) {
    let mut lister = Lister::new(&client, &namespace);
    let (mut limiter, mut backoff, mut pause) = (RateLimiter::new(), ReadBackoff::new(), None);
    loop {
        let unasked = async {
            match pause {
                Some(pause) => tokio::time::sleep(pause).await,
                None => limiter.acquire().await,
            }
            lister.wait().await
        };
        let heard = tokio::select! {
            biased;
            Ok(()) = demands.changed() => None,
            heard = unasked => Some(heard),
        };
        // A demand that comes just after the list was heard gets a round of its own.
        let demand = match heard {
            None => demands.borrow_and_update().clone(),
            Some(_) => Demand { asked: answered(&rounds), ..demands.borrow().clone() },
        };
        let wanted: Vec<_> = demand.wanted.iter().filter_map(Weak::upgrade).collect();
        let outcome = lister.read(heard, &wanted).await;

        if let Err(ReadFailure::Catalog(_)) = outcome {
            client.reconnect();
        }
        if outcome.is_ok() {
            backoff = ReadBackoff::new();
        }
        pause = outcome.is_err().then(|| backoff.next());
        rounds.send_if_modified(|last| {
            let known = last.as_ref().map(|last| (last.answers, &last.outcome));
            let news = known != Some((demand.asked, &outcome));
            *last = Some(Round { answers: demand.asked, outcome });
            news
        });
    }
}

fn answered(rounds: &watch::Sender<Option<Round>>) -> u64 {
    rounds.borrow().as_ref().map_or(0, |round| round.answers)
}
