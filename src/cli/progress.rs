//! For a person at a terminal: a line for each task while it runs, and a table at the end.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output;
use crate::engine::batch::BatchProgress;
use crate::task::TaskName;

const FRAME: Duration = Duration::from_millis(100);

/// Draws nothing unless standard error is a terminal.
pub struct Board {
    screen: MultiProgress,
    /// What a running task is doing: "applying".
    verb: &'static str,
    total: ProgressBar,
    running: RefCell<BTreeMap<TaskName, ProgressBar>>,
    took: RefCell<BTreeMap<TaskName, Duration>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

impl Board {
    pub fn new(screen: &MultiProgress, verb: &'static str, tasks: usize) -> Self {
        let total = screen.add(ProgressBar::new(tasks as u64));
        total.set_style(style("{bar:24} {pos} of {len} tasks done"));
        total.tick();
        let (running, took) = Default::default();
        Self { screen: screen.clone(), verb, total, running, took }
    }

    pub fn show(&self, progress: BatchProgress) {
        match progress {
            BatchProgress::Started(task) => {
                let line = self.screen.insert_before(&self.total, ProgressBar::new_spinner());
                line.set_style(style("{spinner:.cyan} {msg} {elapsed:.dim}"));
                line.set_message(format!("{} {task}", self.verb));
                if !self.screen.is_hidden() {
                    line.enable_steady_tick(FRAME);
                }
                self.running.borrow_mut().insert(task.clone(), line);
            }
            BatchProgress::Ended(task) => {
                if let Some(line) = self.running.borrow_mut().remove(task) {
                    self.took.borrow_mut().insert(task.clone(), line.elapsed());
                    line.finish_and_clear();
                }
                self.total.inc(1);
            }
        }
    }

    /// Each row is a task, its result and its changes.
    pub fn close<'a>(self, rows: impl Iterator<Item = (&'a TaskName, &'a str, String)>) {
        self.total.finish_and_clear();
        if self.screen.is_hidden() {
            return;
        }
        let took = self.took.into_inner();
        let rows = rows.map(|(task, result, changes)| {
            let time = took.get(task).map(|time| format!("{:.1}s", time.as_secs_f64()));
            [task.to_string(), result.to_owned(), changes, time.unwrap_or_default()]
        });
        output::complain(&format!(
            "\n{}",
            output::table(["TASK", "RESULT", "CHANGES", "TIME"], rows)
        ));
    }
}
