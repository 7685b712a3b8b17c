//! Runs a task again when its module changes, if the edit before left it held or failing, or took
//! files away. That edit may only have been a checkout in progress, and then nobody would know to ask for a run.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Daemon;
use crate::config::Config;
use crate::driver::local_module_digest;
use crate::engine::registry::TaskLife;
use crate::engine::scheduler::{Begin, Event};
use crate::files::blocking;
use crate::task::{ModuleIdentity, Task, TaskName, Trigger};

/// The pause between two looks at the module, which is longer once a checkout would be over.
const QUICK_POLL: Duration = Duration::from_secs(1);
const SLOW_POLL: Duration = Duration::from_secs(5);
const QUICK_FOR: Duration = Duration::from_secs(60);

impl Daemon {
    pub(super) fn watch_module(&mut self, name: &TaskName) {
        let (config, daemon) = (self.engine.config.clone(), self.handle());
        let Some(live) = self.tasks.get_mut(name).filter(|live| live.ownership.is_some()) else {
            return;
        };
        let Some(seen) = live.doubtful_module.clone() else { return };
        let task = live.task.clone();
        live.module_watcher = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            until_changed(&task, &config, seen).await;
            _ = daemon.send(move |daemon| {
                let Some(live) = daemon.tasks.get_mut(&task.name) else { return };
                live.doubtful_module = None;
                if live.life == TaskLife::Active && live.task.enabled {
                    daemon.tell(Event::Enabled(task.name.clone(), Begin::Now(Trigger::Module)));
                }
            });
        })));
    }
}

/// Returns once the module differs from `seen`, and has stayed the same for two looks.
async fn until_changed(task: &Arc<Task>, config: &Arc<Config>, seen: String) {
    let (began, seen) = (Instant::now(), Some(seen));
    let mut last = seen.clone();
    loop {
        let is_quick = began.elapsed() < QUICK_FOR || last != seen;
        sleep(if is_quick { QUICK_POLL } else { SLOW_POLL }).await;
        let (task, config) = (task.clone(), config.clone());
        let now = blocking(move || local_module_digest(&task, &config))
            .await
            .map(ModuleIdentity::shorten);
        if now != seen && now == last {
            return;
        }
        last = now;
    }
}
