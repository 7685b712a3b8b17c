//! Follows the other members' `/v1/events` for one client. It keeps each member's latest
//! statuses and a bounded number of other events, so a slow client costs no more than a quick one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde_json::from_str;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::gather::Reports;
use super::link::{ClusterLink, READ_TIMEOUT, others};
use super::peers::{MAX_ANSWER, PeerError};
use super::scope::TaskScope;
use crate::api::event_data::{HEARTBEAT, MissedEvent, RemovedEvent, RunEvent, TaskEvent};
use crate::cluster::{ClusterView, Member};
use crate::machines::MachineStatus;
use crate::net::NetError;
use crate::task::TaskName;

/// How many run events, and how many machine events, are kept for a slow client.
const MAX_EVENTS: usize = 1024;
const RECONNECT: Duration = Duration::from_secs(1);

type TaskEvents = BTreeMap<TaskName, TaskEvent>;

pub struct Relay {
    cluster: ClusterLink,
    views: watch::Receiver<Arc<ClusterView>>,
    /// The stream from each other member, by its id and URL.
    streams: BTreeMap<(String, String), AbortOnDropHandle<()>>,
    inbox: watch::Sender<Updates>,
    arrivals: watch::Receiver<Updates>,
}

#[derive(Default)]
pub struct Updates {
    pub reports: Reports<TaskEvent>,
    pub runs: Vec<RunEvent>,
    /// The machines whose life has changed.
    pub machines: Vec<MachineStatus>,
    pub missed: MissedEvent,
}

impl Relay {
    /// Waits briefly for every member's first statuses. `None` if the scope has no other members.
    pub async fn start(scope: &TaskScope) -> Option<Self> {
        let TaskScope::All(cluster) = scope else { return None };
        let (inbox, arrivals) = watch::channel(Updates::default());
        let (views, streams) = (cluster.views.clone(), BTreeMap::new());
        let mut relay = Self { cluster: cluster.clone(), views, streams, inbox, arrivals };
        relay.follow_members();
        let all = relay.streams.len();
        _ = timeout(READ_TIMEOUT, relay.arrivals.wait_for(|updates| updates.reports.len() >= all))
            .await;
        Some(relay)
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.views.changed() => {}
            _ = self.arrivals.changed() => {}
        }
    }

    /// The statuses as they are now, and what has happened since the last call.
    pub fn take(&mut self) -> Updates {
        let view = self.follow_members();
        self.arrivals.mark_unchanged();
        let mut taken = Updates::default();
        self.inbox.send_if_modified(|updates| {
            std::mem::swap(updates, &mut taken);
            updates.reports = taken.reports.clone();
            false
        });
        taken.reports.retain(|id, _| others(&view).any(|member| member.id == *id));
        for member in others(&view) {
            let late = || Err(PeerError::late(member).to_string());
            taken.reports.entry(member.id.clone()).or_insert_with(late);
        }
        taken
    }

    fn follow_members(&mut self) -> Arc<ClusterView> {
        let view = self.views.borrow_and_update().clone();
        self.streams.retain(|(id, url), stream| {
            let has_moved = others(&view).any(|member| member.id == *id && member.url != *url);
            !stream.is_finished() && !has_moved
        });
        for member in others(&view) {
            self.streams.entry((member.id.clone(), member.url.clone())).or_insert_with(|| {
                let (cluster, inbox) = (self.cluster.clone(), self.inbox.clone());
                let stream = MemberStream { cluster, member: member.clone(), inbox };
                AbortOnDropHandle::new(tokio::spawn(stream.run()))
            });
        }
        view
    }
}

struct MemberStream {
    cluster: ClusterLink,
    member: Member,
    inbox: watch::Sender<Updates>,
}

impl MemberStream {
    async fn run(self) {
        let id = &self.member.id;
        let following = async {
            loop {
                let Err(failure) = self.read().await;
                self.report(Err(failure.to_string()));
                sleep(RECONNECT).await;
            }
        };
        tokio::select! {
            () = self.cluster.loses(id) => {}
            () = following => {}
        }
        self.inbox.send_modify(|updates| _ = updates.reports.remove(id));
    }

    async fn read(&self) -> Result<Infallible, PeerError> {
        let member = &self.member;
        let late = |_| PeerError::late(member);
        let opening = timeout(READ_TIMEOUT, self.cluster.peers.get(member, "/v1/events", None));
        let mut response = opening.await.map_err(late)??;
        let (mut opening, mut rest) = (Some(TaskEvents::new()), Vec::new());
        while rest.len() < MAX_ANSWER {
            let chunk = timeout(HEARTBEAT + READ_TIMEOUT, response.chunk()).await.map_err(late)?;
            let chunk = chunk.map_err(|why| PeerError::unanswered(member, NetError::from(why)))?;
            rest.extend(chunk.ok_or_else(|| PeerError::unanswered(member, "its events ended"))?);
            let Some(end) = rest.windows(2).rposition(|pair| pair == b"\n\n") else { continue };
            let frames: Vec<u8> = rest.drain(..end + 2).collect();
            for (kind, data) in String::from_utf8_lossy(&frames).split("\n\n").filter_map(parse) {
                self.receive(kind, data, &mut opening)
                    .map_err(|why| PeerError::unreadable(member, why))?;
            }
        }
        Err(PeerError::unanswered(member, "an event is too long"))
    }

    /// `opening` collects the statuses until the member has sent them all.
    fn receive(
        &self,
        kind: &str,
        data: &str,
        opening: &mut Option<TaskEvents>,
    ) -> serde_json::Result<()> {
        match kind {
            "task" => {
                let task: TaskEvent = from_str(data)?;
                let name = task.status.task_name.clone();
                match opening {
                    Some(tasks) => _ = tasks.insert(name, task),
                    None => self.edit_report(|tasks| _ = tasks.insert(name, task)),
                }
            }
            "ready" => opening.take().into_iter().for_each(|tasks| self.report(Ok(tasks))),
            "removed" => {
                let RemovedEvent { task_name } = from_str(data)?;
                self.edit_report(|tasks| _ = tasks.remove(&task_name));
            }
            "run" => {
                let run = from_str(data)?;
                self.inbox.send_modify(|it| push(run, &mut it.runs, &mut it.missed.runs));
            }
            "machine" => {
                let machine = from_str(data)?;
                self.inbox
                    .send_modify(|it| push(machine, &mut it.machines, &mut it.missed.machines));
            }
            "missed" => {
                let MissedEvent { runs, machines } = from_str(data)?;
                self.inbox.send_modify(|updates| {
                    updates.missed.runs += runs;
                    updates.missed.machines += machines;
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn report(&self, report: Result<TaskEvents, String>) {
        self.inbox
            .send_modify(|updates| _ = updates.reports.insert(self.member.id.clone(), report));
    }

    fn edit_report(&self, edit: impl FnOnce(&mut TaskEvents)) {
        self.inbox.send_modify(|updates| {
            if let Some(Ok(tasks)) = updates.reports.get_mut(&self.member.id) {
                edit(tasks);
            }
        });
    }
}

/// Keeps the event if there is room, and otherwise counts it as missed.
fn push<T>(event: T, kept: &mut Vec<T>, missed: &mut u64) {
    if kept.len() < MAX_EVENTS { kept.push(event) } else { *missed += 1 }
}

/// An event's kind and data. A comment has neither.
fn parse(frame: &str) -> Option<(&str, &str)> {
    frame.strip_prefix("event: ")?.split_once("\ndata: ")
}
