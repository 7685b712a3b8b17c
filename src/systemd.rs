//! Tells systemd how the daemon is doing. Without `NOTIFY_SOCKET` it says nothing.
//!
//! Each sign of life follows an answer from the daemon's loop, so a loop that hangs is restarted.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio_util::sync::CancellationToken;

use crate::engine::Phase;
use crate::engine::daemon::{Handle, TaskStatus};
use crate::words;

const LONGEST_BEAT: Duration = Duration::from_secs(2);
/// Asked for at each beat of a stop.
const MORE_TIME: NotifyState = NotifyState::ExtendTimeoutUsec(60_000_000);

/// The API serves, or a reload has ended.
pub fn ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot reach systemd at NOTIFY_SOCKET");
    }
}

pub fn reloading() {
    // `Type=notify-reload` matches the message to its signal by the time.
    let now = NotifyState::monotonic_usec_now();
    tell(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

pub fn stopping() {
    tell(&[NotifyState::Stopping, MORE_TIME]);
}

/// Keeps the status line, the watchdog and the time for a stop fresh, until the loop ends.
pub async fn attend(daemon: Handle, drain: CancellationToken) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let watchdog = sd_notify::watchdog_enabled();
    let beat = watchdog.map_or(LONGEST_BEAT, |limit| LONGEST_BEAT.min(limit / 3));
    let pulse = async || {
        while let Ok(tasks) = daemon.statuses().await {
            let line = summary(&tasks);
            let mut news = vec![NotifyState::Status(&line)];
            news.extend(watchdog.map(|_| NotifyState::Watchdog));
            news.extend(drain.is_cancelled().then_some(MORE_TIME));
            tell(&news);
            tokio::time::sleep(beat).await;
        }
    };
    drain.run_until_cancelled(pulse()).await;
    stopping();
    pulse().await;
}

fn tell(news: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(news) {
        tracing::debug!(%error, "cannot reach systemd");
    }
}

/// As in "3 tasks, 1 running, 1 held".
fn summary(tasks: &[TaskStatus]) -> String {
    let count = |is: fn(&TaskStatus) -> bool| tasks.iter().filter(|task| is(task)).count();
    let counts = [
        ("running", count(|task| task.phase == Phase::Running)),
        ("retrying", count(|task| matches!(task.phase, Phase::Retrying { .. }))),
        ("held", count(|task| task.hold.is_some())),
        ("drifted", count(|task| task.drift.is_some())),
        ("stale", count(|task| task.stale.is_some())),
    ];
    let some = counts.into_iter().filter(|(_, count)| *count > 0);
    let rest: String = some.map(|(word, count)| format!(", {count} {word}")).collect();
    words::count(tasks.len(), "task") + &rest
}
