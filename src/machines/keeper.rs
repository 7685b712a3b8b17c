//! The loop that keeps the machines: it plans whenever anything changes, and starts a round for each
//! set that has work.
//!
//! A round is `before_reconcile`, the decisions, their runs and `after_reconcile`. A set's rounds
//! decide one at a time, but their runs overlap, so a slow machine holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::reconcile::{Decision, Plan, SetPlan, Step};
use super::state::{Mode, State};
use super::view::{HoldStatus, Proposal, View};
use super::{MachineError, work};
use crate::engine::daemon::{Handle, Tenure};
use crate::engine::hooks;
use crate::task::{HookEvent, MachineSet, TaskName};

/// Ages are by the wall clock, which can be set, and which goes on while the machine sleeps.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(30);
const AFTER_STORE_FAILURE: Duration = Duration::from_secs(1);
/// Between two passes, however busy the catalog is.
const THROTTLE: Duration = Duration::from_millis(20);

pub struct Keeper {
    pub(super) state: Mutex<State>,
    pub(super) daemon: Handle,
    pub(super) tenure: Tenure,
    /// Start nothing more, and let the runs in progress finish.
    pub(super) leave: CancellationToken,
    pub(super) wake: Arc<Notify>,
    pub(super) peers: watch::Receiver<Vec<String>>,
    pub(super) view: watch::Sender<Option<Arc<View>>>,
    /// The sets that have a round which has yet to record its decisions.
    pub(super) deciding: Mutex<BTreeSet<TaskName>>,
}

impl Keeper {
    /// Returns when it has been told to leave, or in `Mode::Once` when there is nothing more to do;
    /// and its rounds have ended.
    pub async fn run(self: Arc<Self>) {
        let (mut rounds, mut reloads) = (JoinSet::new(), self.daemon.reloads());
        let mut holds = BTreeMap::new();
        // One may have come since the state was made.
        reloads.mark_changed();
        let is_once = self.state.lock().await.mode != Mode::Daemon;
        while !self.leave.is_cancelled() {
            let next = self.pass(&mut rounds, &mut holds).await;
            if is_once && rounds.is_empty() {
                break;
            }
            let pause = match next {
                Ok(next) => next.filter(|_| !is_once).map(|at| {
                    let left = Duration::try_from(at.duration_since(Timestamp::now()));
                    left.unwrap_or_default().min(LOOK_AT_CLOCK)
                }),
                Err(error) => {
                    tracing::error!(%error, "cannot plan for the machines");
                    Some(AFTER_STORE_FAILURE)
                }
            };
            tokio::time::sleep(THROTTLE).await;
            tokio::select! {
                () = self.leave.cancelled() => {}
                () = self.tenure.lost.cancelled() => self.leave.cancel(),
                () = self.wake.notified() => {}
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                Some(_) = rounds.join_next() => {}
                Ok(()) = reloads.changed(), if !is_once => self.follow_reload().await,
            }
        }
        while rounds.join_next().await.is_some() {}
    }

    /// Plans, and shows the result.
    pub(super) async fn replan(&self, state: &mut State) -> Result<Plan, MachineError> {
        let plan = state.plan().await?;
        self.view.send_replace(Some(Arc::new(state.view(&plan))));
        Ok(plan)
    }

    pub(super) async fn follow_reload(&self) {
        let mut state = self.state.lock().await;
        let Ok(engine) = self.daemon.engine().await else { return };
        if !Arc::ptr_eq(&engine.config, &state.engine.config) {
            state.configure(engine).await;
        }
    }

    /// Gives the time at which to look again. `holds` has the ids of those that have been told of.
    async fn pass(
        self: &Arc<Self>,
        rounds: &mut JoinSet<()>,
        holds: &mut BTreeMap<TaskName, String>,
    ) -> Result<Option<Timestamp>, MachineError> {
        let mut state = self.state.lock().await;
        let Plan { sets, mut next } = self.replan(&mut state).await?;
        for (name, plan) in sets {
            let set = state.sets.get(&name).map(|tracked| tracked.set.clone());
            match plan.hold.as_ref().zip(set.clone()) {
                Some((hold, set)) if holds.get(&name) != Some(&hold.id) => {
                    holds.insert(name.clone(), hold.id.clone());
                    rounds.spawn(self.clone().tell_of_hold(set, hold.into()));
                }
                Some(_) => {}
                None => _ = holds.remove(&name),
            }
            let retry_at = state.setbacks.get(&name).and_then(|setback| setback.retry_at);
            if !plan.has_work() {
                if state.setbacks.remove(&name).is_some() {
                    self.wake.notify_one();
                }
            } else if let Some(at) = retry_at.filter(|at| *at > state.now()) {
                next = Some(next.map_or(at, |next| next.min(at)));
            } else if self.deciding.lock().await.insert(name.clone()) {
                rounds.spawn(self.clone().round(name, set, plan));
            }
        }
        Ok(next)
    }

    async fn round(self: Arc<Self>, name: TaskName, set: Option<Arc<MachineSet>>, plan: SetPlan) {
        // Its hooks would otherwise hear of retirements that a lagging catalog only seemed to ask for.
        let plan = match self.confirm(&name, plan).await {
            Ok(plan) if plan.has_work() => plan,
            other => return drop(self.end_deciding(&name, other.map(|_| Vec::new())).await),
        };
        let mut details = details(&name, &plan);
        let decided = async {
            if let Some(set) =
                set.as_ref().filter(|it| hooks::has(&it.template, HookEvent::BeforeReconcile))
            {
                self.hook(set, HookEvent::BeforeReconcile, &details).await?;
                self.refresh(&name, &plan.decisions).await?;
            }
            match self.leave.is_cancelled() {
                true => Ok(Vec::new()),
                false => self.state.lock().await.commit(&name, plan.decisions).await,
            }
        };
        let errors = match self.end_deciding(&name, decided.await).await {
            Ok(steps) => {
                let results = join_all(steps.into_iter().map(|step| self.carry_out(step))).await;
                results.into_iter().filter_map(Result::err).collect()
            }
            Err(error) => vec![error],
        };
        details["error"] = json!((!errors.is_empty()).then(|| errors.join("\n")));
        if let Some(set) = set {
            self.tell(&set, HookEvent::AfterReconcile, &details).await;
        }
    }

    /// Nothing is retired but by a consistent read of the catalog.
    async fn confirm(&self, name: &TaskName, plan: SetPlan) -> Result<SetPlan, MachineError> {
        if !plan.decisions.iter().any(Decision::retires) {
            return Ok(plan);
        }
        self.refresh(name, &plan.decisions).await?;
        self.state.lock().await.plan_of(name).await
    }

    async fn refresh(&self, name: &TaskName, decisions: &[Decision]) -> Result<(), MachineError> {
        let census = self.state.lock().await.sets.get(name).and_then(|it| it.census.clone());
        match census.filter(|_| decisions.iter().any(Decision::retires)) {
            Some(census) => Ok(census.refresh().await?),
            None => Ok(()),
        }
    }

    /// Lets the set's next round begin: at once, or after a failure when its back-off has passed.
    async fn end_deciding(
        &self,
        name: &TaskName,
        decided: Result<Vec<Step>, MachineError>,
    ) -> Result<Vec<Step>, String> {
        let mut state = self.state.lock().await;
        let before = state.setbacks.remove(name);
        self.deciding.lock().await.remove(name);
        self.wake.notify_one();
        decided.map_err(|error| {
            tracing::error!(set = %name, %error, "cannot reconcile the machine set");
            let setback = work::failure(&error, before.as_ref(), state.backoff(name));
            state.setbacks.entry(name.clone()).or_insert(setback).message.clone()
        })
    }

    async fn tell_of_hold(self: Arc<Self>, set: Arc<MachineSet>, hold: HoldStatus) {
        tracing::warn!(set = %set.name, hold_id = hold.id, reason = hold.reason, "machine set held");
        let mut details = json!(hold.proposal);
        (details["set"], details["hold_id"]) = (json!(set.name), json!(hold.id));
        details["reason"] = json!(hold.reason);
        self.tell(&set, HookEvent::OnHold, &details).await;
    }

    async fn tell(&self, set: &MachineSet, event: HookEvent, details: &Value) {
        if let Err(error) = self.hook(set, event, details).await {
            tracing::error!(set = %set.name, %error, "a hook failed");
        }
    }

    async fn hook(
        &self,
        set: &MachineSet,
        event: HookEvent,
        details: &Value,
    ) -> Result<(), MachineError> {
        let called = hooks::call(&set.template, event, details, &self.tenure.lost).await;
        called.map_err(|error| MachineError::Failed(error.to_string()))
    }
}

/// What the hooks are told of a round.
fn details(name: &TaskName, plan: &SetPlan) -> Value {
    let (mut provision, mut destroy) = (Vec::new(), Vec::new());
    for step in &plan.steps {
        match step {
            Step::Place(id, _) | Step::Provision(id) => provision.push(id),
            Step::Destroy(id) => destroy.push(id),
        }
    }
    let mut details = json!(Proposal::from_iter(&plan.decisions));
    (details["set"], details["provision"]) = (json!(name), json!(provision));
    details["destroy"] = json!(destroy);
    details
}
