//! Keeps each machine set at its size, and replaces its machines as they age or idle.
//!
//! `reconcile` makes the decisions, from what `state` gathers out of the `ledger` and each set's
//! `census`. The `keeper` has them carried out as `work` for the engine's runner. One process keeps
//! all the machines: in a cluster, the member that holds their lock.

pub mod batch;
mod briefing;
mod census;
mod commands;
mod keeper;
mod ledger;
mod recipe;
mod reconcile;
mod state;
mod view;
mod work;

use std::sync::Arc;

use tokio::sync::{Notify, broadcast, watch};
use tokio_util::sync::CancellationToken;

use self::keeper::Keeper;
use self::ledger::Ledger;
use self::state::{Mode, State};
pub use self::view::{MachineStatus, NodeCondition, SetStatus, View};
use crate::catalog::CatalogError;
use crate::engine::Engine;
use crate::engine::daemon::{Handle, Tenure};
use crate::store::StoreError;

/// How far a listener may fall behind before it misses changes.
const LIFE_CHANGES: usize = 4096;

/// The way to the machines from outside.
#[derive(Clone)]
pub struct Fleet {
    daemon: Handle,
    keeper: watch::Sender<Option<Arc<Keeper>>>,
    view: watch::Sender<Option<Arc<View>>>,
    lives: broadcast::Sender<MachineStatus>,
    peers: watch::Sender<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum MachineError {
    #[error("machine '{0}' does not exist")]
    NoSuchMachine(String),
    #[error("machine set '{0}' does not exist")]
    NoSuchSet(String),
    /// It is the same for a machine that does not exist, so that it tells nothing.
    #[error("that is not this machine's password")]
    WrongPassword,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    /// Nothing has been changed, so it can be asked again of their keeper.
    #[error("the machines are not with this tfsync now; try again")]
    Elsewhere,
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Failed(String),
}

impl Fleet {
    pub fn new(daemon: Handle) -> Self {
        let (keeper, view, peers) = Default::default();
        Self { daemon, keeper, view, lives: broadcast::Sender::new(LIFE_CHANGES), peers }
    }

    /// Takes the machines on. What it gives keeps them until `leave`, and ends when its runs have.
    pub async fn keep(
        &self,
        engine: Engine,
        tenure: Tenure,
        leave: CancellationToken,
    ) -> Result<impl Future<Output = ()> + use<>, MachineError> {
        let keeper = self.open(engine, Mode::Daemon, tenure, leave).await?;
        self.keeper.send_replace(Some(keeper.clone()));
        let fleet = self.clone();
        Ok(async move {
            keeper.clone().run().await;
            fleet.keeper.send_replace(None);
            // A command in progress ends first.
            let _state = keeper.state.lock().await;
            fleet.view.send_replace(None);
        })
    }

    /// The addresses of a cluster's members, for new machines to report to.
    pub fn set_peers(&self, addresses: Vec<String>) {
        self.peers.send_replace(addresses);
    }

    /// It fails only while this process does not keep the machines.
    pub fn view(&self) -> Result<Arc<View>, MachineError> {
        self.view.borrow().clone().ok_or(MachineError::Elsewhere)
    }

    /// Wakes whenever `view` or `lives` may have something new.
    pub fn activity(&self) -> watch::Receiver<Option<Arc<View>>> {
        self.view.subscribe()
    }

    /// Each machine as it is recorded, and as its life changes.
    pub fn lives(&self) -> broadcast::Receiver<MachineStatus> {
        self.lives.subscribe()
    }

    async fn open(
        &self,
        engine: Engine,
        mode: Mode,
        tenure: Tenure,
        leave: CancellationToken,
    ) -> Result<Arc<Keeper>, MachineError> {
        let ledger = Ledger::read(&engine.runner.store.for_machines(), self.lives.clone()).await?;
        let wake = Arc::new(Notify::new());
        let keeper = Keeper {
            state: State::new(engine, ledger, mode, wake.clone()).await.into(),
            daemon: self.daemon.clone(),
            tenure,
            leave,
            wake,
            peers: self.peers.subscribe(),
            view: self.view.clone(),
            deciding: Default::default(),
        };
        if mode == Mode::Daemon {
            keeper.replan(&mut *keeper.state.lock().await).await?;
        }
        Ok(Arc::new(keeper))
    }
}
