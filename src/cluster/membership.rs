//! A member across its sessions: it joins, serves a `term` for as long as the session lasts, stands
//! down, and joins again.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use uuid::Uuid;

use super::departures::{Departures, SessionHome};
use super::groups::{Group, TaskDigests};
use super::live::LiveKeys;
use super::machines::MachineDuty;
use super::newest::{Configuration, Occasion};
use super::placement::Record;
use super::session::{self, ConsulSession};
use super::term::Term;
use super::{ClusterView, FORMAT, RETRY, recovery};
use crate::config::{ClusterConfig, Config};
use crate::consul::Error;
use crate::consul::kv::Kv;
use crate::engine::Stop;
use crate::engine::daemon::{Handle, Stopped, TaskOwnership};
use crate::files::blocking;
use crate::machines::Fleet;
use crate::store::{Store, StoreError};
use crate::task::{Digest, Secret};

pub const STORE_LOST: &str =
    "Consul has lost the cluster's store, and the members are writing it back";

pub struct Membership {
    pub config: ClusterConfig,
    pub kv: Kv,
    pub daemon: Handle,
    pub fleet: Fleet,
    pub keeping: Option<MachineDuty>,
    pub store: Store,
    pub departures: Departures,
    pub stop: Stop,
    definitions: Arc<Mutex<Option<TaskDigests>>>,
    /// What `configuration` was made from.
    loaded: Option<Arc<Config>>,
    pub configuration: Configuration,
    /// Why `configuration` was made; `None` once the cluster has been told of it.
    pub occasion: Option<Occasion>,
    /// How many tasks it leaves to a newer configuration.
    overruled: usize,
    /// The id of its last session, until Consul has confirmed that the session is destroyed.
    unended: Option<String>,
    pub record: Record,
    pub view: watch::Sender<Arc<ClusterView>>,
}

impl Membership {
    pub fn new(
        config: &ClusterConfig,
        kv: Kv,
        daemon: Handle,
        fleet: Fleet,
        store: Store,
        stop: Stop,
    ) -> Self {
        let ClusterConfig { name, member_id: id, service_name, url, .. } = config.clone();
        let trouble = Some("it has not joined yet".to_owned());
        let key = Secret::new(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()));
        let key_digest = Some(Digest::of(key.expose()));
        let view =
            ClusterView { name, me: id.clone(), key: Some(key), trouble, ..ClusterView::default() };
        let view = watch::Sender::new(Arc::new(view));
        let record =
            Record { format: FORMAT, id, service_name, url, key_digest, ..Record::default() };
        Self {
            config: config.clone(),
            kv,
            daemon,
            fleet,
            keeping: None,
            store,
            departures: Departures::default(),
            stop,
            definitions: Arc::default(),
            loaded: None,
            configuration: Configuration::default(),
            occasion: None,
            overruled: 0,
            unended: None,
            record,
            view,
        }
    }

    pub async fn run(mut self) {
        let daemon = self.daemon.clone();
        loop {
            let joined = tokio::select! {
                joined = self.join() => joined,
                () = daemon.stopped() => return,
            };
            let (session, live) = match joined {
                Ok(joined) => joined,
                Err(error) => {
                    self.report(error.to_string());
                    sleep(RETRY).await;
                    continue;
                }
            };
            self.store.set_session(Some(session.id.clone()));
            let lost = session.ownership.lost.clone();
            tokio::select! {
                Stopped = Term::new(&mut self, &session, live).serve() => {}
                () = daemon.stopped() => {}
                () = lost.cancelled() => {
                    if !self.stop.interrupt.is_cancelled() && self.view.borrow().trouble.as_deref() != Some(STORE_LOST) {
                        self.report("its session was not renewed in time, so its runs are interrupted".to_owned());
                    }
                }
            }
            self.keeping.iter().for_each(MachineDuty::leave);
            let stood_down = self.stand_down().await;
            if let Some(mut keeping) = self.keeping.take() {
                keeping.ended().await;
            }
            self.store.set_session(None);
            self.unended = Some(session.id.clone());
            session.end().await;
            if stood_down.is_err() || self.stop.drain.is_cancelled() {
                return;
            }
        }
    }

    async fn join(&mut self) -> Result<(ConsulSession, LiveKeys), Error> {
        // After an outage Consul gives every session its whole TTL again, and the locks would wait.
        if let Some(id) = &self.unended {
            session::destroy(&self.kv, id).await?;
            self.unended = None;
        }
        self.recover_if_lost().await.map_err(|error| Error::Invalid(error.to_string()))?;
        let live = LiveKeys::read(&self.kv, 0).await?;
        // The first member restores deleted tasks, as a daemon without a cluster does at its start.
        if self.loaded.is_none() && live.members.is_empty() {
            self.store
                .restore_deleted()
                .await
                .map_err(|error| Error::Invalid(error.to_string()))?;
        }
        let lost = self.stop.interrupt.child_token();
        let session = ConsulSession::create(&self.kv, &self.config, lost).await?;
        self.record.home = SessionHome::of(&self.kv, &session.id).await.unwrap_or_default();
        Ok((session, live))
    }

    async fn recover_if_lost(&self) -> Result<(), StoreError> {
        if self.store.is_lost().await?
            && let Ok((config, ownerships)) = self.daemon.ownerships().await
        {
            self.report(STORE_LOST.to_owned());
            let tasks = ownerships.iter().map(|it| it.task.name.clone()).collect();
            let view = self.view.borrow().clone();
            recovery::recover(&self.store, (&self.config, &config), tasks, &view).await?;
        }
        Ok(())
    }

    /// Returns once no task is this member's, and none runs here.
    async fn stand_down(&self) -> Result<(), Stopped> {
        loop {
            let (_, ownerships) = self.daemon.ownerships().await?;
            if ownerships.iter().all(|share| !share.is_own && !share.is_busy) {
                return Ok(());
            }
            self.daemon
                .give_up(ownerships.iter().map(|share| share.task.name.clone()).collect())
                .await?;
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Brings the record up to date with the daemon's tasks, and gives the groups that it may own.
    pub async fn describe(
        &mut self,
        config: Arc<Config>,
        ownerships: &[TaskOwnership],
        live: &LiveKeys,
    ) -> Vec<Group> {
        let staying = ownerships.iter().filter(|share| !share.is_leaving);
        let tasks = Vec::from_iter(staying.map(|share| share.task.clone()));
        let (key, known) = (self.store.key().clone(), self.definitions.clone());
        let (mut groups, loaded) = blocking(move || {
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            let current = known.take().filter(|it| Arc::ptr_eq(&it.config, &config));
            let definitions =
                known.insert(current.unwrap_or_else(|| TaskDigests::new(key, config.clone())));
            (definitions.group(&tasks), (config, definitions.configuration.clone()))
        })
        .await;
        let (config, configuration) = loaded;
        if self.loaded.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &config)) {
            let has_changed =
                self.loaded.replace(config).is_some() && configuration != self.configuration;
            self.occasion = Some(if has_changed { Occasion::Changed } else { Occasion::AsItWas });
            (self.record.configuration, self.configuration) = (configuration.id(), configuration);
        }

        let is_overruled = |group: &mut Group| {
            group.tasks.iter().any(|task| {
                live.newest.overrules(&self.configuration, task.written_name().as_str())
            })
        };
        let tasks: usize = groups.extract_if(.., is_overruled).map(|group| group.tasks.len()).sum();
        if self.occasion.is_none()
            && std::mem::replace(&mut self.overruled, tasks) != tasks
            && tasks > 0
        {
            tracing::warn!(
                tasks,
                "the cluster has a newer configuration, so this member leaves the tasks that differ \
                 to others; update it, or to go back, reload it once no member has the newer one"
            );
        }

        let record = &mut self.record;
        record.leaving = self.stop.drain.is_cancelled();
        record.tasks.clear();
        record.claims.clear();
        let arriving =
            Vec::from_iter(ownerships.iter().filter(|it| it.is_arriving).map(|it| &it.task.name));
        for Group { tasks, digest, .. } in &groups {
            let names = tasks.iter().map(|task| task.name.to_string());
            record.tasks.extend(names.clone().map(|name| (name, *digest)));
            if tasks.iter().any(|task| arriving.contains(&&task.name)) {
                record.claims.extend(names);
            }
        }
        groups
    }

    pub fn show(&self, live: &LiveKeys) {
        let before = self.view.borrow().clone();
        let mut view = ClusterView {
            name: before.name.clone(),
            me: before.me.clone(),
            key: before.key.clone(),
            ..ClusterView::default()
        };
        live.show_in(&mut view);
        self.fleet.set_peers(view.members.iter().map(|member| member.url.clone()).collect());
        if before.trouble.is_some() {
            tracing::info!(cluster = view.name, id = view.me, "joined the cluster");
        }
        match (before.configurations_differ(), view.configurations_differ()) {
            (false, true) => tracing::warn!(
                "the members' configurations differ; the newest has the tasks that do"
            ),
            (true, false) => tracing::info!("the members' configurations agree again"),
            _ => {}
        }
        if view != *before {
            self.view.send_replace(Arc::new(view));
        }
    }

    pub fn report(&self, trouble: String) {
        let before = ClusterView::clone(&self.view.borrow());
        if before.trouble.as_ref() != Some(&trouble) {
            tracing::warn!(reason = trouble, "this member is out of touch with the cluster");
            self.view.send_replace(Arc::new(ClusterView { trouble: Some(trouble), ..before }));
        }
    }
}
