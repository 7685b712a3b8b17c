//! Shares tasks among the members of a cluster, on Consul's sessions and keys.
//!
//! `placement` says who should own each of the `groups`; a `term` takes and hands over tasks to
//! match; and the `session`'s lease says for how long this member may go on running them.

mod departures;
mod digest;
mod groups;
mod live;
mod machines;
mod membership;
mod newest;
mod placement;
mod recovery;
mod session;
mod term;
mod view;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::live::LiveKeys;
use self::membership::Membership;
pub use self::recovery::wait_for_recovery;
pub use self::session::ConsulSession;
pub use self::view::{ClusterView, Member};
use crate::config::ClusterConfig;
use crate::consul::Error;
use crate::consul::kv::Kv;
use crate::engine::Stop;
use crate::engine::daemon::Handle;
use crate::machines::Fleet;
use crate::store::Store;
use crate::task::Task;

/// The version of the format of the keys under `live/`.
const FORMAT: u32 = 2;
const RETRY: Duration = Duration::from_millis(500);

/// This daemon's part in a cluster.
pub struct Cluster {
    pub view: watch::Receiver<Arc<ClusterView>>,
    member: JoinHandle<()>,
    _edits: AbortOnDropHandle<()>,
}

impl Cluster {
    /// Joins in the background, and again whenever the session is lost.
    pub fn join(
        config: &ClusterConfig,
        kv: Kv,
        daemon: Handle,
        fleet: Fleet,
        store: Store,
        stop: Stop,
    ) -> Self {
        let edits = tokio::spawn(follow_edits(kv.clone(), daemon.clone()));
        let member = Membership::new(config, kv, daemon, fleet, store, stop);
        Self {
            view: member.view.subscribe(),
            member: tokio::spawn(member.run()),
            _edits: AbortOnDropHandle::new(edits),
        }
    }

    /// Frees the last locks. It is called after the daemon has stopped.
    pub async fn leave(self) {
        _ = self.member.await;
    }
}

/// Takes the locks of `tasks` and of the machines for one run outside the daemon. Losing them
/// interrupts it.
pub async fn borrow(
    config: &ClusterConfig,
    kv: &Kv,
    tasks: &[Arc<Task>],
    stop: &Stop,
) -> Result<ConsulSession, Error> {
    let session = ConsulSession::create(kv, config, stop.interrupt.clone()).await?;
    let keys = tasks.iter().flat_map(|task| groups::keys(task));
    let keys = Vec::from_iter(keys.chain([Kv::MACHINES_LOCK.to_owned()]));
    let is_alone = LiveKeys::read(kv, 0).await?.members.is_empty();
    if is_alone && session.lock(&Vec::from_iter(&keys), config.member_id.as_bytes()).await? {
        return Ok(session);
    }
    session.end().await;
    Err(Error::Invalid(format!(
        "the cluster {:?} is running these tasks; use `tfsync task run`, or stop its members",
        config.name
    )))
}

/// Has the daemon hear of the tasks that other members create, enable, disable and delete.
async fn follow_edits(kv: Kv, daemon: Handle) {
    let (mut index, mut known) = (0, None);
    loop {
        let Ok((next, entries)) = kv.watch("roster/", index, live::WAIT).await else {
            sleep(RETRY).await;
            continue;
        };
        let versions =
            Some(Vec::from_iter(entries.into_iter().map(|it| (it.key, it.modify_index))));
        if versions == known || daemon.follow_edits().await.is_ok() {
            (index, known) = (if next < index { 0 } else { next }, versions);
        } else {
            sleep(RETRY).await;
        }
    }
}
