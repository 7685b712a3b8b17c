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

use super::grouped::RequestQueue;
use super::reconcile::{FleetPlan, MachineDecision, MachineStep, SetPlan};
use super::state::{ControllerMode, FleetState};
use super::survey::Surveyor;
use super::view::{FleetView, HoldStatus, Proposal};
use super::{MachineError, work};
use crate::engine::daemon::{Handle, Ownership};
use crate::engine::hooks;
use crate::task::{HookEvent, MachineSet, Presence, TaskName};

/// The longest sleep before a deadline. Ages are by the wall clock, which can be set and which
/// advances while the computer is suspended.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(30);
const AFTER_STORE_FAILURE: Duration = Duration::from_secs(1);
/// The least pause between two passes, however busy the catalog is.
const MIN_THROTTLE: Duration = Duration::from_millis(20);
/// A pass visits every machine, and every machine's run asks for a pass. With a pause that grows
/// as a pass does, passes take the same share of the time whatever the number of machines.
const THROTTLE_PER_MACHINE: Duration = Duration::from_micros(100);

pub struct Controller {
    pub(super) state: Mutex<FleetState>,
    pub(super) daemon: Handle,
    pub(super) ownership: Ownership,
    /// Start nothing more, and let the runs in progress finish.
    pub(super) leave: CancellationToken,
    pub(super) wake: Arc<Notify>,
    pub(super) peers: watch::Receiver<Vec<String>>,
    pub(super) view: watch::Sender<Option<Arc<FleetView>>>,
    /// The sets that have a round which has yet to record its decisions.
    pub(super) deciding: Mutex<BTreeSet<TaskName>>,
    pub(super) plan_requests: RequestQueue<(), SetPlan>,
    pub(super) commit_requests: RequestQueue<Vec<MachineDecision>, Vec<MachineStep>>,
}

impl Controller {
    /// Runs until it is told to leave, or in `ControllerMode::Once` until there is nothing more to
    /// do. It then waits for its rounds to end.
    pub async fn run(self: Arc<Self>) {
        let (mut rounds, mut reloads) = (JoinSet::new(), self.daemon.reloads());
        let mut holds = BTreeMap::new();
        // A reload may have happened since the state was made.
        reloads.mark_changed();
        let mut freezes = self.state.lock().await.engine.runner.freeze_records.subscribe();
        let is_once = self.state.lock().await.mode != ControllerMode::Daemon;
        while !self.leave.is_cancelled() {
            let next = self.pass(&mut rounds, &mut holds).await;
            if is_once && rounds.is_empty() {
                break;
            }
            let pause = match next {
                Ok(next) => next.filter(|_| !is_once).map(|at| {
                    let left = Duration::try_from(at.duration_since(Timestamp::now()));
                    left.unwrap_or_default().min(CLOCK_POLL_INTERVAL)
                }),
                Err(error) => {
                    tracing::error!(%error, "cannot plan for the machines");
                    Some(AFTER_STORE_FAILURE)
                }
            };
            let machines = self.state.lock().await.store.machines().len();
            let throttle = THROTTLE_PER_MACHINE.mul_f64(machines as f64).max(MIN_THROTTLE);
            self.leave.run_until_cancelled(tokio::time::sleep(throttle)).await;
            // One pass serves all the rounds that have ended meanwhile.
            let has_ended = std::iter::from_fn(|| rounds.try_join_next()).count() > 0;
            tokio::select! {
                () = self.leave.cancelled() => {}
                () = self.ownership.lost.cancelled() => self.leave.cancel(),
                () = self.wake.notified() => {}
                Ok(()) = freezes.changed() => {}
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                () = std::future::ready(()), if has_ended => {}
                Some(_) = rounds.join_next() => {}
                Ok(()) = reloads.changed(), if !is_once => self.follow_reload().await,
            }
        }
        while rounds.join_next().await.is_some() {}
    }

    /// Plans, and shows the result.
    pub(super) async fn replan(&self, state: &mut FleetState) -> Result<FleetPlan, MachineError> {
        let plan = state.plan().await?;
        self.view.send_replace(Some(Arc::new(state.view(&plan))));
        Ok(plan)
    }

    pub(super) async fn follow_reload(&self) {
        let mut state = self.state.lock().await;
        let Ok(engine) = self.daemon.engine().await else { return };
        if !Arc::ptr_eq(&engine.config, &state.engine.config)
            && let Err(error) = state.configure(engine).await
        {
            tracing::error!(%error, "the machine sets stay as they were; reload again");
        }
    }

    /// Plans, starts the rounds that are due, and gives the time of the next pass. `holds` has the
    /// ids of the holds that have been announced.
    async fn pass(
        self: &Arc<Self>,
        rounds: &mut JoinSet<()>,
        holds: &mut BTreeMap<TaskName, String>,
    ) -> Result<Option<Timestamp>, MachineError> {
        let mut state = self.state.lock().await;
        let FleetPlan { sets, mut next } = self.replan(&mut state).await?;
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
            let retry_at = state.failures.get(&name).and_then(|failure| failure.retry_at);
            if !plan.has_work() {
                if state.failures.remove(&name).is_some() {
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
        if let Some(set) = set.clone().filter(|_| plan.needs_survey) {
            return drop(
                self.end_deciding(&name, self.survey(set).await.map(|()| Vec::new())).await,
            );
        }
        // The plan is confirmed first, so that hooks are not told of retirements due to a lagging
        // catalog.
        let confirmed = async { self.spare_hidden(&name, self.confirm(&name, plan).await?).await };
        let plan = match confirmed.await {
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
                false => self.commit(&name, plan.decisions).await,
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

    async fn survey(&self, set: Arc<MachineSet>) -> Result<(), MachineError> {
        let surveyor = Surveyor::new(&*self.state.lock().await, set.clone())?;
        let survey = surveyor.run(&self.leave).await?;
        self.state.lock().await.end_survey(&set.name, survey).await
    }

    /// Leaves out the decisions about machines that have no node, if the catalog may only be hiding
    /// it. Their `join_timeout` starts again.
    async fn spare_hidden(
        &self,
        name: &TaskName,
        mut plan: SetPlan,
    ) -> Result<SetPlan, MachineError> {
        let (node_watch, suspects) = {
            let state = self.state.lock().await;
            let Some(tracked) = state.sets.get(name) else { return Ok(plan) };
            let machines = plan
                .decisions
                .iter()
                .filter_map(|it| state.store.get(it.may_be_for_want_of_a_node()?).ok());
            let missing =
                machines.filter(|it| it.has_lacked_node_for(tracked.set.join_timeout, state.now()));
            (
                tracked.node_watch.clone(),
                Vec::from_iter(missing.map(|it| (it.id.clone(), it.last_node.clone()))),
            )
        };
        let Some(node_watch) = node_watch else { return Ok(plan) };
        for (id, node) in suspects {
            let Some(reason) = node_watch.why_hidden(node.as_deref()).await? else { continue };
            tracing::warn!(machine = %id, reason, "the machine's node may only be hidden, so it is kept");
            plan.decisions.retain(|it| it.may_be_for_want_of_a_node() != Some(&id));
            let mut state = self.state.lock().await;
            let since = state.now();
            state.store.note(&id, |machine| {
                if let Presence::NoNode { .. } = machine.presence {
                    (machine.presence, machine.hidden_by) =
                        (Presence::NoNode { since }, Some(reason));
                }
            });
        }
        Ok(plan)
    }

    /// Plans again after a consistent read of the catalog, if the plan retires any machine.
    async fn confirm(&self, name: &TaskName, plan: SetPlan) -> Result<SetPlan, MachineError> {
        if !plan.decisions.iter().any(MachineDecision::retires) {
            return Ok(plan);
        }
        self.refresh(name, &plan.decisions).await?;
        let confirmed = self.plan_requests.push(name, ());
        let mut state = self.state.lock().await;
        if let Some((_, requesters)) = self.plan_requests.take() {
            let plans = state.plan().await.map(|plan| plan.sets.into_iter());
            requesters.reply(plans.map(|plans| plans.map(|(set, it)| (set, Ok(it))).collect()));
        }
        drop(state);
        confirmed.await
    }

    async fn commit(
        &self,
        name: &TaskName,
        agreed: Vec<MachineDecision>,
    ) -> Result<Vec<MachineStep>, MachineError> {
        let steps = self.commit_requests.push(name, agreed);
        let mut state = self.state.lock().await;
        if let Some((agreed, requesters)) = self.commit_requests.take() {
            requesters.reply(state.commit(agreed).await);
        }
        drop(state);
        steps.await
    }

    async fn refresh(
        &self,
        name: &TaskName,
        decisions: &[MachineDecision],
    ) -> Result<(), MachineError> {
        let node_watch =
            self.state.lock().await.sets.get(name).and_then(|it| it.node_watch.clone());
        match node_watch.filter(|_| decisions.iter().any(MachineDecision::retires)) {
            Some(node_watch) => Ok(node_watch.refresh().await?),
            None => Ok(()),
        }
    }

    /// Lets the set's next round begin: at once, or after a failure when its back-off has passed.
    async fn end_deciding(
        &self,
        name: &TaskName,
        decided: Result<Vec<MachineStep>, MachineError>,
    ) -> Result<Vec<MachineStep>, String> {
        let mut state = self.state.lock().await;
        let before = state.failures.remove(name);
        self.deciding.lock().await.remove(name);
        self.wake.notify_one();
        decided.map_err(|error| {
            tracing::error!(set = %name, %error, "cannot reconcile the machine set");
            let failure = work::failure(&error, before.as_ref(), state.backoff(name));
            state.failures.entry(name.clone()).or_insert(failure).message.clone()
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
        let called = hooks::call(&set.template, event, details, &self.ownership.lost).await;
        called.map_err(|error| MachineError::Failed(error.to_string()))
    }
}

/// What the hooks are told of a round.
fn details(name: &TaskName, plan: &SetPlan) -> Value {
    let (mut provision, mut destroy) = (Vec::new(), Vec::new());
    for step in &plan.steps {
        match step {
            MachineStep::Place(id, _) | MachineStep::Provision(id) => provision.push(id),
            MachineStep::Destroy(id) => destroy.push(id),
        }
    }
    let mut details = json!(Proposal::from_iter(&plan.decisions));
    (details["set"], details["provision"]) = (json!(name), json!(provision));
    details["destroy"] = json!(destroy);
    details
}
