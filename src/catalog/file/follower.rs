//! The thread that reads a catalog's files again whenever they may have changed.
//!
//! A notification only says when to look; what changed is learnt from the files. So a lost or
//! unavailable notification delays a change by one period and never loses it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;

use super::listing;
use super::reader::{FileReader, Reading};

/// How often the files are read anyway. Some writes send no notification, such as another host's
/// to a network file system.
const PERIOD: Duration = Duration::from_secs(5);
/// A missing directory cannot be watched, so its return has to be looked for.
const PERIOD_WHILE_STALE: Duration = Duration::from_secs(1);
/// The pause after a needless notification, so that a busy file beside the catalog, such as a log,
/// costs only a few listings a second.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct FileFollower {
    wake: SyncSender<()>,
    /// Requests to catch up are numbered from 1, so that one reading can answer many.
    asked: Arc<AtomicU64>,
    answered: watch::Receiver<u64>,
    readings: watch::Receiver<Reading>,
}

struct Worker {
    path: PathBuf,
    woken: Receiver<()>,
    asked: Arc<AtomicU64>,
    answered: watch::Sender<u64>,
    readings: watch::Sender<Reading>,
}

impl FileFollower {
    /// Touches no file before the first `catch_up`.
    pub fn start(path: PathBuf) -> io::Result<Self> {
        let (wake, woken) = mpsc::sync_channel(1);
        let asked = Arc::new(AtomicU64::new(0));
        let (answered, readings) = (watch::Sender::default(), watch::Sender::default());
        let follower = Self {
            wake: wake.clone(),
            asked: asked.clone(),
            answered: answered.subscribe(),
            readings: readings.subscribe(),
        };
        let worker = Worker { path, woken, asked, answered, readings };
        thread::Builder::new().name("file-catalog".into()).spawn(move || worker.run(wake))?;
        Ok(follower)
    }

    /// Returns once `latest` is a reading that began after this call.
    pub async fn catch_up(&mut self) {
        let number = self.asked.fetch_add(1, Ordering::SeqCst) + 1;
        // A full channel means that the thread is about to wake anyway.
        let _ = self.wake.try_send(());
        let answered = self.answered.wait_for(|answered| *answered >= number).await;
        answered.expect("the thread outlives its followers");
    }

    pub fn latest(&mut self) -> Reading {
        self.readings.borrow_and_update().clone()
    }

    /// Waits until there is a reading that `latest` has not given. Safe to cancel.
    pub async fn changed(&mut self) {
        self.readings.changed().await.expect("the thread outlives its followers");
    }
}

impl Worker {
    fn run(self, wake: SyncSender<()>) {
        let mut reader = FileReader::new(self.path.clone());
        let mut notifier = Notifier { wake, watcher: None, dirs: BTreeSet::new(), warned: false };
        let mut due = Instant::now() + PERIOD;
        while !self.readings.is_closed() {
            let _ = self.woken.recv_timeout(due.saturating_duration_since(Instant::now()));
            let asked = self.asked.load(Ordering::SeqCst);
            if asked == 0 {
                due = Instant::now() + PERIOD;
            } else if asked > *self.answered.borrow() || due <= Instant::now() || reader.is_behind()
            {
                let reading = reader.read();
                due = Instant::now()
                    + if reading.problem.is_some() { PERIOD_WHILE_STALE } else { PERIOD };
                if !reading.is_same(&self.readings.borrow()) {
                    self.readings.send_replace(reading);
                }
                self.answered.send_replace(asked);
                notifier.watch(listing::directories_to_watch(&self.path));
            } else {
                thread::sleep(PAUSE);
            }
        }
    }
}

/// Wakes the thread when something is written in one of a set of directories.
struct Notifier {
    wake: SyncSender<()>,
    watcher: Option<RecommendedWatcher>,
    dirs: BTreeSet<PathBuf>,
    warned: bool,
}

impl Notifier {
    fn watch(&mut self, dirs: BTreeSet<PathBuf>) {
        if let Err(error) = self.try_watch(dirs)
            && !std::mem::replace(&mut self.warned, true)
        {
            tracing::warn!(%error, "cannot watch the catalog's files; reading them every {PERIOD:?}");
        }
        // Wakes the thread once, since a file may have been written before the watch began.
        let _ = self.wake.try_send(());
    }

    fn try_watch(&mut self, dirs: BTreeSet<PathBuf>) -> notify::Result<()> {
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            vacant => {
                let wake = self.wake.clone();
                // Without read events, which each reading would cause for the next.
                let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
                vacant.insert(RecommendedWatcher::new(move |_| _ = wake.try_send(()), config)?)
            }
        };
        for dir in self.dirs.difference(&dirs) {
            // The watch of a deleted directory has gone with it.
            let _ = watcher.unwatch(dir);
        }
        self.dirs = dirs;
        // Directories that are watched already are included, since the same name may be a new directory by now.
        let results = self.dirs.iter().map(|dir| watcher.watch(dir, RecursiveMode::NonRecursive));
        // One that can be watched is enough; a parent may well be closed to this user.
        results.reduce(Result::or).unwrap_or(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The periodic reading would hide a broken notifier from every other test.
    #[test]
    fn a_write_wakes_the_thread_also_in_a_directory_that_was_made_anew() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("catalog");
        let (wake, woken) = mpsc::sync_channel(1);
        let mut notifier = Notifier { wake, watcher: None, dirs: BTreeSet::new(), warned: false };
        for _ in 0..2 {
            fs::create_dir(&dir).unwrap();
            notifier.try_watch([dir.clone()].into()).unwrap();
            while woken.try_recv().is_ok() {}
            fs::write(dir.join("a.hcl"), "services = []").unwrap();
            woken.recv_timeout(Duration::from_secs(120)).unwrap();
            fs::remove_dir_all(&dir).unwrap();
        }
    }
}
