//! Follows the other members' `/v1/events` for one client. It keeps each member's latest
//! statuses and a bounded number of other events, so a slow client costs no more than a quick one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::gather::{MAX_ANSWER, Reports};
use super::peers::Failure;
use super::{Cluster, READ_PATIENCE, Scope, others};
use crate::api::events::HEARTBEAT;
use crate::cluster::{Member, View};
use crate::machines::MachineStatus;
use crate::net::NetError;

/// Of each kind.
const MAX_EVENTS: usize = 1024;
const RECONNECT: Duration = Duration::from_secs(1);

pub struct Relay {
    cluster: Cluster,
    views: watch::Receiver<Arc<View>>,
    /// By member id and URL.
    followers: BTreeMap<(String, String), AbortOnDropHandle<()>>,
    inbox: watch::Sender<News>,
    arrivals: watch::Receiver<News>,
}

#[derive(Default)]
pub struct News {
    pub reports: Reports,
    /// The data of `run` events.
    pub runs: Vec<Value>,
    /// Those whose life has changed.
    pub machines: Vec<MachineStatus>,
    pub missed: Missed,
}

/// How many more there were.
#[derive(Default, PartialEq, Serialize)]
pub struct Missed {
    pub runs: u64,
    pub machines: u64,
}

impl Relay {
    /// Waits briefly for every member's opening. `None` if the scope has no other members.
    pub async fn start(scope: &Scope) -> Option<Self> {
        let Scope::All(cluster) = scope else { return None };
        let (inbox, arrivals) = watch::channel(News::default());
        let (views, followers) = (cluster.views.clone(), BTreeMap::new());
        let mut relay = Self { cluster: cluster.clone(), views, followers, inbox, arrivals };
        relay.follow_members();
        let all = relay.followers.len();
        _ = timeout(READ_PATIENCE, relay.arrivals.wait_for(|news| news.reports.len() >= all)).await;
        Some(relay)
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.views.changed() => {}
            _ = self.arrivals.changed() => {}
        }
    }

    /// The statuses as they are now, and what has happened since the last call.
    pub fn take(&mut self) -> News {
        let view = self.follow_members();
        self.arrivals.mark_unchanged();
        let mut taken = News::default();
        self.inbox.send_if_modified(|news| {
            std::mem::swap(news, &mut taken);
            news.reports = taken.reports.clone();
            false
        });
        taken.reports.retain(|id, _| others(&view).any(|member| member.id == *id));
        for member in others(&view) {
            let late = || Err(Failure::late(member).to_string());
            taken.reports.entry(member.id.clone()).or_insert_with(late);
        }
        taken
    }

    fn follow_members(&mut self) -> Arc<View> {
        let view = self.views.borrow_and_update().clone();
        self.followers.retain(|(id, url), follower| {
            let has_moved = others(&view).any(|member| member.id == *id && member.url != *url);
            !follower.is_finished() && !has_moved
        });
        for member in others(&view) {
            self.followers.entry((member.id.clone(), member.url.clone())).or_insert_with(|| {
                let (cluster, inbox) = (self.cluster.clone(), self.inbox.clone());
                let follower = Follower { cluster, member: member.clone(), inbox };
                AbortOnDropHandle::new(tokio::spawn(follower.run()))
            });
        }
        view
    }
}

struct Follower {
    cluster: Cluster,
    member: Member,
    inbox: watch::Sender<News>,
}

impl Follower {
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
        self.inbox.send_modify(|news| _ = news.reports.remove(id));
    }

    async fn read(&self) -> Result<Infallible, Failure> {
        let member = &self.member;
        let late = |_| Failure::late(member);
        let opening = timeout(READ_PATIENCE, self.cluster.peers.get(member, "/v1/events"));
        let mut response = opening.await.map_err(late)??;
        let (mut opening, mut rest) = (Some(Map::new()), Vec::new());
        while rest.len() < MAX_ANSWER {
            let chunk = timeout(HEARTBEAT + READ_PATIENCE, response.chunk()).await.map_err(late)?;
            let chunk = chunk.map_err(|why| Failure::unanswered(member, NetError::from(why)))?;
            rest.extend(chunk.ok_or_else(|| Failure::unanswered(member, "its events ended"))?);
            let Some(end) = rest.windows(2).rposition(|pair| pair == b"\n\n") else { continue };
            let frames: Vec<u8> = rest.drain(..end + 2).collect();
            for (kind, data) in String::from_utf8_lossy(&frames).split("\n\n").filter_map(parse) {
                self.hear(kind, data, &mut opening);
            }
        }
        Err(Failure::unanswered(member, "an event is too long"))
    }

    /// `opening` collects the statuses until the member has sent them all.
    fn hear(&self, kind: &str, data: Value, opening: &mut Option<Map<String, Value>>) {
        let name = data["task_name"].as_str().unwrap_or_default().to_owned();
        match (kind, opening.as_mut()) {
            ("task", Some(tasks)) => _ = tasks.insert(name, data),
            ("ready", Some(_)) => self.report(Ok(opening.take().unwrap_or_default())),
            _ => {
                self.inbox.send_modify(|news| match (kind, news.reports.get_mut(&self.member.id)) {
                    ("task", Some(Ok(tasks))) => _ = tasks.insert(name, data),
                    ("removed", Some(Ok(tasks))) => _ = tasks.remove(&name),
                    ("run", _) if news.runs.len() < MAX_EVENTS => news.runs.push(data),
                    ("run", _) => news.missed.runs += 1,
                    ("machine", _) => match serde_json::from_value(data) {
                        Ok(it) if news.machines.len() < MAX_EVENTS => news.machines.push(it),
                        _ => news.missed.machines += 1,
                    },
                    ("missed", _) => {
                        news.missed.runs += data["runs"].as_u64().unwrap_or_default();
                        news.missed.machines += data["machines"].as_u64().unwrap_or_default();
                    }
                    _ => {}
                })
            }
        }
    }

    fn report(&self, report: Result<Map<String, Value>, String>) {
        self.inbox.send_modify(|news| _ = news.reports.insert(self.member.id.clone(), report));
    }
}

/// An event's kind and data. A comment has neither.
fn parse(frame: &str) -> Option<(&str, Value)> {
    let (kind, data) = frame.strip_prefix("event: ")?.split_once("\ndata: ")?;
    Some((kind, serde_json::from_str(data).ok()?))
}
