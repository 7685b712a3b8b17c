//! Keeps each machine set at its size, and replaces its machines as they age or idle.
//!
//! `reconcile` makes the decisions, from what `state` gathers out of the `store` and each set's
//! `node_watch`. The `controller` has them carried out as `work` for the engine's runner. One process keeps
//! all the machines: in a cluster, the member that holds their lock.

pub mod batch;
mod commands;
mod controller;
mod editions;
mod grouped;
mod module_inputs;
mod node_watch;
mod reconcile;
mod state;
mod store;
mod survey;
mod view;
mod work;

use std::sync::Arc;

use tokio::sync::{Notify, broadcast, watch};
use tokio_util::sync::CancellationToken;

pub use self::commands::MachineOutput;
use self::controller::Controller;
use self::state::{ControllerMode, FleetState};
use self::store::MachineStore;
pub use self::view::{FleetView, HoldStatus, MachineStatus, NodeCondition, SetStatus};
use crate::catalog::CatalogError;
use crate::engine::Engine;
use crate::engine::daemon::{CatalogStatus, Handle, Ownership};
use crate::store::StoreError;

/// How far a listener may fall behind before it misses changes.
const LIFE_CHANGES: usize = 4096;

/// The handle through which the API reads and commands the machines.
#[derive(Clone)]
pub struct Fleet {
    daemon: Handle,
    controller: watch::Sender<Option<Arc<Controller>>>,
    view: watch::Sender<Option<Arc<FleetView>>>,
    lives: broadcast::Sender<MachineStatus>,
    peers: watch::Sender<Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
pub enum MachineError {
    #[error("machine '{0}' does not exist")]
    NoSuchMachine(String),
    #[error("machine set '{0}' does not exist")]
    NoSuchSet(String),
    /// A machine that does not exist gets this error too, so that it reveals no ids.
    #[error("that is not this machine's password")]
    WrongPassword,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    /// Nothing has been changed, so the request can be repeated to the member that owns the
    /// machines.
    #[error("the machines are not with this tfsync now; try again")]
    Elsewhere,
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    ModuleRecord(#[from] editions::ModuleRecordError),
    #[error("{0}")]
    Failed(String),
}

impl Fleet {
    pub fn new(daemon: Handle) -> Self {
        let (controller, view, peers) = Default::default();
        Self { daemon, controller, view, lives: broadcast::Sender::new(LIFE_CHANGES), peers }
    }

    /// Takes ownership of the machines. The future runs their controller until `leave` is cancelled
    /// and the runs in progress have ended.
    pub async fn keep(
        &self,
        engine: Engine,
        ownership: Ownership,
        leave: CancellationToken,
    ) -> Result<impl Future<Output = ()> + use<>, MachineError> {
        let controller = self.open(engine, ControllerMode::Daemon, ownership, leave).await?;
        self.controller.send_replace(Some(controller.clone()));
        let fleet = self.clone();
        Ok(async move {
            controller.clone().run().await;
            fleet.controller.send_replace(None);
            // A command in progress ends first.
            let _state = controller.state.lock().await;
            fleet.view.send_replace(None);
        })
    }

    pub fn on_behalf_of(&self, caller: crate::task::Caller) -> Self {
        Self { daemon: self.daemon.on_behalf_of(caller), ..self.clone() }
    }

    /// The addresses of a cluster's members, for new machines to report to.
    pub fn set_peers(&self, addresses: Vec<String>) {
        self.peers.send_replace(addresses);
    }

    /// It fails only while this process does not keep the machines.
    pub fn view(&self) -> Result<Arc<FleetView>, MachineError> {
        self.view.borrow().clone().ok_or(MachineError::Elsewhere)
    }

    /// Adds to what the tasks see of the catalogs what only the sets do.
    pub fn add_staleness(&self, mut catalogs: Vec<CatalogStatus>) -> Vec<CatalogStatus> {
        let (Ok(view), config) = (self.view(), self.daemon.reloads().borrow().clone()) else {
            return catalogs;
        };
        for set in &config.machine_sets {
            let catalog = catalogs
                .iter_mut()
                .find(|it| set.lookup.as_ref().is_some_and(|own| own.nodes.catalog == it.name));
            if let Some((catalog, stale)) =
                catalog.zip(view.set(set.name.as_str()).and_then(|it| it.stale))
            {
                catalog.stale =
                    catalog.stale.take().into_iter().chain([stale]).min_by_key(|it| it.since);
                catalog.stale_for.push(set.name.clone());
            }
        }
        catalogs
    }

    /// Wakes whenever `view` or `lives` may have something new.
    pub fn activity(&self) -> watch::Receiver<Option<Arc<FleetView>>> {
        self.view.subscribe()
    }

    /// Gives a machine's status when it is first recorded, and whenever its `life` changes.
    pub fn lives(&self) -> broadcast::Receiver<MachineStatus> {
        self.lives.subscribe()
    }

    async fn open(
        &self,
        engine: Engine,
        mode: ControllerMode,
        ownership: Ownership,
        leave: CancellationToken,
    ) -> Result<Arc<Controller>, MachineError> {
        let store = MachineStore::read(&engine.runner.store, self.lives.clone()).await?;
        let wake = Arc::new(Notify::new());
        let controller = Controller {
            state: FleetState::new(engine, store, mode, wake.clone()).await?.into(),
            daemon: self.daemon.clone(),
            ownership,
            leave,
            wake,
            peers: self.peers.subscribe(),
            view: self.view.clone(),
            deciding: Default::default(),
            plan_requests: Default::default(),
            commit_requests: Default::default(),
        };
        if mode == ControllerMode::Daemon {
            controller.replan(&mut *controller.state.lock().await).await?;
        }
        Ok(Arc::new(controller))
    }
}
