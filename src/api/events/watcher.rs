//! One client of `/v1/events`.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use axum::response::sse::Event;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::{sleep, timeout};

use super::{HEARTBEAT, THROTTLE, event};
use crate::api::cluster::{Membership, News, Relay, Reports, Scope, Standing};
use crate::api::machines::Filter;
use crate::api::task_status::{Plans, Status};
use crate::engine::daemon::{EndedRun, Handle, TaskStatus};
use crate::machines::{Fleet, MachineStatus, View};
use crate::task::{Run, TaskName};

pub struct Watcher {
    daemon: Handle,
    activity: watch::Receiver<()>,
    ended_runs: broadcast::Receiver<EndedRun>,
    fleet_activity: watch::Receiver<Option<Arc<View>>>,
    lives: broadcast::Receiver<MachineStatus>,
    /// If it is given, the client wants machines and nothing else.
    filter: Filter,
    /// The client has had its first batch.
    is_ready: bool,
    hasher: RandomState,
    /// Hashes of what the client has.
    tasks: BTreeMap<String, u64>,
    catalogs: Option<Value>,
    scope: Scope,
    relay: Option<Relay>,
    membership: Option<Value>,
    /// Since when each task has lacked its owner's word.
    doubted: BTreeMap<TaskName, Timestamp>,
}

impl Watcher {
    pub fn new(daemon: Handle, fleet: &Fleet, scope: Scope, filter: Filter) -> Self {
        Self {
            activity: daemon.activity(),
            ended_runs: daemon.ended_runs(),
            daemon,
            fleet_activity: fleet.activity(),
            lives: fleet.lives(),
            filter,
            is_ready: false,
            hasher: RandomState::new(),
            tasks: BTreeMap::new(),
            catalogs: None,
            scope,
            relay: None,
            membership: None,
            doubted: BTreeMap::new(),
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
        let News { reports, runs, machines, missed } = self.news();
        let about_tasks = self.statuses(&reports).await?;

        let machines = machines.iter().filter(|machine| self.filter.admits(machine));
        let mut events = Vec::from_iter(machines.map(|it| event("machine", &json!(it))));
        if missed != Default::default() {
            events.push(event("missed", &json!(missed)));
        }
        if !self.filter.is_given() {
            events.extend(runs.iter().map(|run| event("run", run)).chain(about_tasks));
        }
        if !std::mem::replace(&mut self.is_ready, true) {
            events.push(event("ready", &json!({ "time": Timestamp::now() })));
        }
        Some(events)
    }

    /// What has happened here and on the other members since the last look.
    fn news(&mut self) -> News {
        let mut news = self.relay.as_mut().map(Relay::take).unwrap_or_default();
        let runs = drain(&mut self.ended_runs, &mut news.missed.runs);
        news.runs.extend(runs.iter().map(|it| json!({ "task_name": it.task, "run": it.run })));
        news.machines.extend(drain(&mut self.lives, &mut news.missed.machines));
        news
    }

    /// How the cluster, the tasks and the catalogs differ from what the client has.
    async fn statuses(&mut self, reports: &Reports) -> Option<Vec<Event>> {
        let mut events = Vec::new();
        let statuses = self.daemon.statuses().await.ok()?;
        let membership = self.scope.view().map(|view| json!(Membership::of(&view, &statuses)));
        if self.membership != membership {
            events.extend(membership.as_ref().map(|membership| event("cluster", membership)));
            self.membership = membership;
        }
        let doubted = std::mem::take(&mut self.doubted);
        let statuses = self.scope.merge(statuses, reports, |status, mut standing| {
            if let Some(doubt) = &mut standing.doubt {
                doubt.since = doubted.get(&status.task.name).copied().unwrap_or(doubt.since);
                self.doubted.insert(status.task.name.clone(), doubt.since);
            }
            describe(status, standing)
        });
        events.extend(self.changes(statuses));

        let catalogs = self.daemon.catalogs().await.ok()?.into_iter();
        let catalogs = catalogs.map(|one| json!({ "name": one.name, "stale": one.stale }));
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

    fn changes(&mut self, statuses: Map<String, Value>) -> Vec<Event> {
        let mut before = std::mem::take(&mut self.tasks);
        let mut events = Vec::new();
        for (name, status) in statuses {
            let data = status.to_string();
            let hash = self.hasher.hash_one(&data);
            if before.remove(&name) != Some(hash) {
                events.push(Event::default().event("task").data(data));
            }
            self.tasks.insert(name, hash);
        }
        let removed = before.keys().map(|name| event("removed", &json!({ "task_name": name })));
        events.extend(removed);
        events
    }
}

/// Takes what is waiting, and counts what came too long ago.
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

/// The task's status, and what an overview needs besides.
fn describe(status: TaskStatus, standing: Standing) -> Value {
    // Without the inputs and errors, which can be long.
    let brief = |run: &Run| {
        let result = json!(run.outcome)["result"].take();
        json!({ "id": run.id, "trigger": run.trigger, "result": result, "end_time": run.end_time })
    };
    let runs = status.runs.iter().map(|run| brief(run)).collect();
    let running =
        status.progress.as_ref().map(|run| json!({ "trigger": run.trigger, "since": run.since }));
    let instances = status.instances;
    let mut task = json!(Status::new(status, standing, false, Plans::Counted));
    task["instances"] = instances.into();
    task["running"] = running.into();
    task["runs"] = runs;
    task
}
