//! One client of `/v1/events`.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use axum::response::sse::Event;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::{sleep, timeout};

use super::sse::{THROTTLE, encode, event};
use crate::api::cluster::members::ClusterStatus;
use crate::api::cluster::{Relay, Reports, TaskScope, Updates};
use crate::api::event_data::{HEARTBEAT, RemovedEvent, RunEvent, TaskEvent};
use crate::api::machines::MachineFilter;
use crate::engine::daemon::{EndedRun, Handle};
use crate::machines::{Fleet, FleetView, MachineStatus};
use crate::task::{NamePatterns, TaskName};

pub struct Watcher {
    daemon: Handle,
    fleet: Fleet,
    /// The tasks and sets that the client may know of.
    visible: NamePatterns,
    activity: watch::Receiver<()>,
    ended_runs: broadcast::Receiver<EndedRun>,
    fleet_activity: watch::Receiver<Option<Arc<FleetView>>>,
    lives: broadcast::Receiver<MachineStatus>,
    /// If it is given, the client wants machines and nothing else.
    filter: MachineFilter,
    /// The client has had its first batch.
    is_ready: bool,
    hasher: RandomState,
    /// Hashes of what the client has.
    tasks: BTreeMap<TaskName, u64>,
    catalogs: Option<Value>,
    scope: TaskScope,
    relay: Option<Relay>,
    membership: Option<Value>,
    /// Since when each task has had no status from its owner.
    stale_since: BTreeMap<TaskName, Timestamp>,
}

impl Watcher {
    pub fn new(
        daemon: Handle,
        fleet: Fleet,
        scope: TaskScope,
        visible: NamePatterns,
        filter: MachineFilter,
    ) -> Self {
        Self {
            activity: daemon.activity(),
            ended_runs: daemon.ended_runs(),
            daemon,
            fleet_activity: fleet.activity(),
            lives: fleet.lives(),
            fleet,
            visible,
            filter,
            is_ready: false,
            hasher: RandomState::new(),
            tasks: BTreeMap::new(),
            catalogs: None,
            scope,
            relay: None,
            membership: None,
            stale_since: BTreeMap::new(),
        }
    }

    /// `None` once the daemon has stopped.
    pub async fn next(&mut self) -> Option<Vec<Event>> {
        if self.is_ready {
            _ = timeout(HEARTBEAT, self.changed()).await;
            sleep(THROTTLE).await;
        } else {
            self.relay = Relay::start(&self.scope).await;
        }
        self.activity.mark_unchanged();
        self.fleet_activity.mark_unchanged();
        let Updates { reports, runs, machines, missed } = self.updates();
        let about_tasks = self.statuses(&reports).await?;

        let machines =
            machines.iter().filter(|it| self.visible.matches(&it.set) && self.filter.admits(it));
        let mut events = Vec::from_iter(machines.map(|it| event("machine", it)));
        if missed != Default::default() {
            events.push(event("missed", &missed));
        }
        if !self.filter.is_given() {
            let is_visible = |it: &&RunEvent| {
                self.visible.matches(it.task_name.as_str())
                    || self.tasks.contains_key(&it.task_name)
            };
            events.extend(
                runs.iter().filter(is_visible).map(|run| event("run", run)).chain(about_tasks),
            );
        }
        if !std::mem::replace(&mut self.is_ready, true) {
            events.push(event("ready", &json!({ "time": Timestamp::now() })));
        }
        Some(events)
    }

    /// What has happened here and on the other members since the last batch.
    fn updates(&mut self) -> Updates {
        let mut updates = self.relay.as_mut().map(Relay::take).unwrap_or_default();
        let runs = drain(&mut self.ended_runs, &mut updates.missed.runs);
        updates
            .runs
            .extend(runs.into_iter().map(|it| RunEvent { task_name: it.task, run: it.run }));
        updates.machines.extend(drain(&mut self.lives, &mut updates.missed.machines));
        updates
    }

    /// How the cluster, the tasks and the catalogs differ from what the client has.
    async fn statuses(&mut self, reports: &Reports<TaskEvent>) -> Option<Vec<Event>> {
        let mut events = Vec::new();
        let statuses = self.daemon.statuses().await.ok()?;
        let membership = self
            .scope
            .view()
            .map(|view| json!(ClusterStatus::of(&view, &statuses, &self.daemon, &self.visible)));
        if self.membership != membership {
            events.extend(membership.as_ref().map(|membership| event("cluster", membership)));
            self.membership = membership;
        }
        let stale_since = std::mem::take(&mut self.stale_since);
        let mut statuses = self.scope.merge(statuses, reports, |status, mut owner| {
            if let Some(stale) = &mut owner.stale {
                stale.since = stale_since.get(&status.task.name).copied().unwrap_or(stale.since);
                self.stale_since.insert(status.task.name.clone(), stale.since);
            }
            TaskEvent::new(status, owner)
        });
        statuses.retain(|(_, it)| it.status.is_within(&self.visible));
        events.extend(self.changes(statuses));

        let catalogs = self.fleet.add_staleness(self.daemon.catalogs().await.ok()?).into_iter();
        let catalogs = catalogs.map(|one| {
            let is_concerned = self.visible.is_all()
                || one.stale_for.iter().any(|it| self.visible.covers(it, None));
            json!({ "name": one.name, "stale": one.stale.filter(|_| is_concerned) })
        });
        let catalogs = json!({ "catalogs": catalogs.collect::<Value>() });
        if self.catalogs.as_ref() != Some(&catalogs) {
            events.push(event("catalogs", &catalogs));
            self.catalogs = Some(catalogs);
        }
        Some(events)
    }

    async fn changed(&mut self) {
        let elsewhere = OptionFuture::from(self.relay.as_mut().map(Relay::changed));
        tokio::select! {
            _ = self.activity.changed() => {}
            Ok(()) = self.fleet_activity.changed() => {}
            Some(()) = elsewhere => {}
        }
    }

    fn changes(&mut self, statuses: Vec<(TaskName, TaskEvent)>) -> Vec<Event> {
        let mut before = std::mem::take(&mut self.tasks);
        let mut events = Vec::new();
        for (name, status) in statuses {
            let data = encode(&status);
            let hash = self.hasher.hash_one(&data);
            if before.remove(&name) != Some(hash) {
                events.push(Event::default().event("task").data(data));
            }
            self.tasks.insert(name, hash);
        }
        let removed =
            before.into_keys().map(|task_name| event("removed", &RemovedEvent { task_name }));
        events.extend(removed);
        events
    }
}

/// Takes the waiting items, and adds to `missed` those that the channel has dropped.
fn drain<T: Clone>(receiver: &mut broadcast::Receiver<T>, missed: &mut u64) -> Vec<T> {
    let mut taken = Vec::new();
    for _ in 0..receiver.len() {
        match receiver.try_recv() {
            Ok(item) => taken.push(item),
            Err(TryRecvError::Lagged(count)) => *missed += count,
            Err(TryRecvError::Empty | TryRecvError::Closed) => break,
        }
    }
    taken
}
