//! Tells people when trouble begins and when it ends. It only watches the daemon, so it delays no run.
//!
//! `survey` says what is wrong now. For each `notify` block, a `tracker` finds what is news,
//! `message` puts that into words, and `delivery` posts them.

mod delivery;
mod message;
mod outages;
mod survey;
mod tracker;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use self::delivery::Outbox;
use self::outages::OutageClaims;
use self::tracker::Tracker;
use crate::cluster::ClusterView;
use crate::config::NotifyConfig;
use crate::engine::daemon::{Handle, Stopped};
use crate::machines::Fleet;

/// What begins or ends within this time shares a message. Slack takes about one a second.
const ROUND: Duration = Duration::from_secs(1);
/// How long the last messages may delay the exit.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

struct Audience {
    config: NotifyConfig,
    tracker: Tracker,
    outbox: Outbox,
    /// What went wrong before this time counts as told.
    last_round: Timestamp,
}

/// Returns after the daemon has stopped. What went wrong before `started` counts as told.
pub async fn attend(
    daemon: Handle,
    fleet: Fleet,
    cluster: Option<watch::Receiver<Arc<ClusterView>>>,
    started: Timestamp,
) {
    let deliveries = TaskTracker::new();
    tokio::select! {
        () = daemon.stopped() => {}
        _ = watch_over(&daemon, &fleet, OutageClaims::new(cluster), started, &deliveries) => {}
    }
    deliveries.close();
    _ = tokio::time::timeout(GRACE_PERIOD, deliveries.wait()).await;
}

async fn watch_over(
    daemon: &Handle,
    fleet: &Fleet,
    mut claims: OutageClaims,
    started: Timestamp,
    deliveries: &TaskTracker,
) -> Result<(), Stopped> {
    let (mut configs, mut activity, mut fleet_activity) =
        (daemon.reloads(), daemon.activity(), fleet.activity());
    let (mut audiences, mut runs, mut is_calm) = (Vec::<Audience>::new(), None, false);
    let mut told_until = started;
    loop {
        let wanted = configs.borrow_and_update().notify.clone();
        let mut before = std::mem::take(&mut audiences);
        for config in wanted {
            let kept = before
                .iter()
                .position(|it| it.config == config)
                .map(|place| before.swap_remove(place));
            is_calm &= kept.is_some();
            audiences.push(kept.unwrap_or_else(|| Audience {
                tracker: Tracker::new(config.events.clone()),
                outbox: Outbox::open(config.clone(), daemon.clone(), deliveries),
                last_round: told_until,
                config,
            }));
        }
        drop(before);
        // A block that comes with a reload has been told nothing.
        told_until = Timestamp::MIN;
        if audiences.is_empty() {
            runs = None;
            configs.changed().await.map_err(|_| Stopped)?;
            continue;
        }

        let (runs, now) = (runs.get_or_insert_with(|| daemon.ended_runs()), Timestamp::now());
        let is_active = [activity.has_changed(), fleet_activity.has_changed()]
            .into_iter()
            .any(|it| it.unwrap_or(false));
        if is_active || !is_calm {
            activity.mark_unchanged();
            fleet_activity.mark_unchanged();
            let all = survey::take(daemon, fleet, runs, &mut claims).await?;
            is_calm = all.iter().all(|it| it.troubles.is_empty() && !it.is_stale);
            for Audience { config, tracker, outbox, last_round } in &mut audiences {
                let own = all.iter().filter(|it| it.concerns(&config.tasks));
                tracker.news(own, *last_round, now).into_iter().for_each(|it| outbox.post(it));
            }
        }
        audiences.iter_mut().for_each(|it| it.last_round = now);
        tokio::time::sleep(ROUND).await;
    }
}
