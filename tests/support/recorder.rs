//! The recorder: a Terraform module that writes down what it was given, and fails or waits on request.
//!
//! It needs no provider. Its files are in `records/TASK/`, where `record.sh` says what they mean.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::{World, until, until_eq};

/// Holds a task's applies in the middle, until it is opened or dropped.
#[must_use = "dropping the gate opens it"]
pub struct Gate {
    dir: PathBuf,
}

impl World {
    /// Writes a copy of the recorder to `dir`. A test may add files of its own beside it.
    pub fn write_recorder(&self, dir: &str) {
        let records = self.path("records");
        self.write(format!("{dir}/main.tf"), include_str!("recorder/main.tf"));
        self.write(format!("{dir}/record.sh"), include_str!("recorder/record.sh"));
        self.write(
            format!("{dir}/records.tf"),
            format!("locals {{\n  records = {records:?}\n}}\n"),
        );
    }

    /// A recorder that takes `nodes`, and records nothing else.
    pub fn write_recorder_of_nodes(&self, dir: &str) {
        self.write_recorder(dir);
        self.write(format!("{dir}/nodes.tf"), "variable \"nodes\" {}\n");
        let seen = "locals {\n  seen = jsonencode({ nodes = var.nodes })\n}\n";
        self.write(format!("{dir}/nodes_override.tf"), seen);
    }

    /// How many applies of the task changed something and succeeded.
    pub fn runs(&self, task: &str) -> usize {
        (1..).take_while(|run| self.path(record(task, *run)).exists()).count()
    }

    /// How many applies began to change something, whatever came of them.
    pub fn attempts(&self, task: &str) -> usize {
        self.read(format!("records/{task}/attempts")).lines().count()
    }

    /// The `services`, `consul_kv` and `catalog_services` of each of the runs, oldest first.
    pub fn history(&self, task: &str) -> Vec<Value> {
        (1..=self.runs(task)).map(|run| self.recorded(task, run)).collect()
    }

    /// The variables of the last run, as in `seen("lb")["consul_kv"]`; `Null` before the first.
    pub fn seen(&self, task: &str) -> Value {
        match self.runs(task) {
            0 => Value::Null,
            last => self.recorded(task, last),
        }
    }

    /// The sorted ids of the instances in the last run; `None` before the first.
    pub fn ids(&self, task: &str) -> Option<Vec<String>> {
        let seen = self.seen(task);
        let instances = seen["services"].as_object()?.values();
        let mut ids: Vec<_> = instances.map(|one| one["id"].as_str().unwrap().to_owned()).collect();
        ids.sort();
        Some(ids)
    }

    /// Waits until the last run had exactly these instances.
    #[track_caller]
    pub fn expect(&self, task: &str, ids: &[&str]) {
        let mut ids: Vec<String> = ids.iter().map(ToString::to_string).collect();
        ids.sort();
        until_eq(&format!("what {task} applied"), Some(ids), || self.ids(task));
    }

    /// Makes the task's applies fail, until [`World::heal`].
    pub fn fail(&self, task: &str) {
        self.write(format!("records/{task}/fail"), "");
    }

    pub fn heal(&self, task: &str) {
        self.remove(format!("records/{task}/fail"));
    }

    pub fn gate(&self, task: &str) -> Gate {
        let dir = self.path(format!("records/{task}"));
        let _ = fs::remove_file(dir.join("waiting"));
        self.write(dir.join("gate"), "");
        Gate { dir }
    }

    fn recorded(&self, task: &str, run: usize) -> Value {
        serde_json::from_str(&self.read(record(task, run))).unwrap()
    }
}

fn record(task: &str, run: usize) -> String {
    format!("records/{task}/{run}.json")
}

impl Gate {
    /// Whether an apply has come to this gate.
    pub fn is_reached(&self) -> bool {
        self.dir.join("waiting").exists()
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        until("an apply reaches the gate", || self.is_reached());
    }

    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.dir.join("gate"));
    }
}
