//! Carries one run through its statuses, with real Terraform.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

use super::resources::{Resource, Resources};
use super::{Service, archive, runs};
use crate::support::{Outcome, Signal, tools};

const TICK: Duration = Duration::from_millis(10);
/// How long an accepted action takes to show, as it does in the service.
const LAG: Duration = Duration::from_millis(100);

/// `Err` has the status in which the run ends early.
type Step<T = ()> = Result<T, &'static str>;

struct Worker {
    service: Arc<Service>,
    /// As they were when the run was made.
    run: Resource,
    workspace: Resource,
}

pub fn start(service: &Arc<Service>, run: &str) -> JoinHandle<()> {
    let (service, id) = (service.clone(), run.to_owned());
    thread::spawn(move || {
        let run = service.state().all[&id].clone();
        let workspace = service.state().all[&run.owner].clone();
        let worker = Worker { service, run, workspace };
        let end = worker.carry_out().err().unwrap_or("applied");
        for phase in ["plan", "apply"].map(|name| worker.phase(name)) {
            let phase = &mut worker.service.state().all[&phase];
            match phase.text("status") {
                "pending" => phase.set(json!({ "status": "unreachable" })),
                "running" => phase.set(json!({ "status": end })),
                _ => phase,
            };
        }
        worker.enter(end);
    })
}

impl Worker {
    fn carry_out(&self) -> Step {
        let plan_only = self.run.is("plan-only");
        if !plan_only {
            self.wait(|all| self.is_next(all))?;
            self.service.state().all[&self.workspace.id].relate(
                "current-run",
                "runs",
                &self.run.id,
            );
        }
        let has_changes = self.plan()?;
        let fails_policy = has_changes && self.workspace.private["policy"] == true;
        let skips_apply = self.workspace.private["skips_applies"] == true;
        match (plan_only || skips_apply, fails_policy) {
            (true, true) => return Err("policy_soft_failed"),
            (true, false) => return Err("planned_and_finished"),
            _ if !has_changes && !self.run.is("allow-empty-apply") => {
                return Err("planned_and_finished");
            }
            (false, true) => {
                self.enter("policy_override");
                self.wait(|_| false)?;
                self.enter("policy_checked");
            }
            (false, false) => self.enter("planned"),
        }
        // Even a run that applies by itself can be seen to await confirmation for a moment.
        thread::sleep(LAG);
        self.wait(|_| self.run.is("auto-apply"))?;
        self.apply()
    }

    fn is_next(&self, all: &Resources) -> bool {
        let mut queue = all.owned("runs", &self.workspace.id);
        let first = queue.find(|run| !run.is("plan-only") && !runs::is_final(run));
        first.is_some_and(|run| run.id == self.run.id) && !all[&self.workspace.id].is("locked")
    }

    /// Gives whether there are changes.
    fn plan(&self) -> Step<bool> {
        let plan = self.begin("plan", "planning");
        self.lay_out().map_err(|error| {
            self.service.world.write(format!("hcp/{plan}.log"), format!("Error: {error}\n"));
            "errored"
        })?;
        self.follow(&plan, self.terraform(&["init", "-input=false"]).env_remove("TF_WORKSPACE"))?;
        let mut command = self.operation("plan");
        command.args([
            "-detailed-exitcode",
            "-lock=false",
            "-var-file=terraform.tfvars",
            "-out=run.tfplan",
        ]);
        command.args(self.run.is("is-destroy").then_some("-destroy"));
        let has_changes = self.follow(&plan, &mut command)? == 2;

        let shown =
            Outcome::of(&mut self.terraform(&["show", "-json", "run.tfplan"])).succeeds().stdout;
        self.service.world.write(format!("hcp/{plan}.json"), &shown);
        let shown: Value = serde_json::from_str(&shown).unwrap();
        let count = |action: &str| {
            let changes = shown["resource_changes"].as_array().into_iter().flatten();
            let actions = changes.flat_map(|one| one["change"]["actions"].as_array().unwrap());
            actions.filter(|one| *one == action).count()
        };
        let counts = json!({
            "resource-additions": count("create"),
            "resource-changes": count("update"),
            "resource-destructions": count("delete"),
        });
        let all = &mut self.service.state().all;
        all[&self.phase("apply")].private = counts.clone();
        all[&plan].set(counts).set(json!({ "status": "finished", "has-changes": has_changes }));
        all[&self.run.id].set(json!({ "has-changes": has_changes }));
        Ok(has_changes)
    }

    fn apply(&self) -> Step {
        let apply = self.begin("apply", "applying");
        let outcome = self.follow(&apply, self.operation("apply").arg("run.tfplan"));
        self.publish_state();
        outcome?;
        let apply = &mut self.service.state().all[&apply];
        apply.set(apply.private.clone()).set(json!({ "status": "finished" }));
        Ok(())
    }

    fn publish_state(&self) {
        let file = format!("hcp/state/{}/terraform.tfstate", self.workspace.text("name"));
        let Ok(state) = serde_json::from_str::<Value>(&self.service.world.read(file)) else {
            return;
        };
        let all = &mut self.service.state().all;
        let attributes = json!({ "serial": state["serial"], "resources-processed": true });
        let version = all.add("state-versions", &self.workspace.id, attributes).id.clone();
        for (name, output) in state["outputs"].as_object().into_iter().flatten() {
            let sensitive = output["sensitive"] == true;
            let attributes =
                json!({ "name": name, "value": output["value"], "sensitive": sensitive });
            all.add("state-version-outputs", &version, attributes);
        }
        let resources = state["resources"].as_array().map_or(0, Vec::len);
        let workspace = all[&self.workspace.id].set(json!({ "resource-count": resources }));
        workspace.relate("current-state-version", "state-versions", &version);
    }

    /// Unpacks the upload. As in the service, its backend and its `terraform.tfvars` are replaced.
    fn lay_out(&self) -> std::io::Result<()> {
        let world = &self.service.world;
        let version = self.run.related("configuration-version").unwrap();
        archive::unpack(&self.service, &version, &world.path(format!("hcp/{}", self.run.id)))?;
        let backend = json!({ "local": { "workspace_dir": world.path("hcp/state") } });
        let settings = json!({ "terraform": { "backend": backend } });
        world.write(self.dir().join("zzz_backend_override.tf.json"), settings.to_string());

        let mut values = serde_json::Map::new();
        for one in self.variables("terraform") {
            let literal = one["value"].to_string().replace("${", "$${").replace("%{", "%%{");
            let value = if one["hcl"] == true { one["value"].clone() } else { literal.into() };
            values.insert(text(&one["key"]).to_owned(), value);
        }
        for one in self.run.attributes["variables"].as_array().into_iter().flatten() {
            values.insert(text(&one["key"]).to_owned(), one["value"].clone());
        }
        let mut file = String::new();
        for (key, value) in &values {
            writeln!(file, "{key} = {}", text(value)).unwrap();
        }
        world.write(self.dir().join("terraform.tfvars"), file);
        Ok(())
    }

    fn variables(&self, category: &str) -> impl Iterator<Item = &Value> {
        let all = self.run.private["variables"].as_array().unwrap();
        all.iter().filter(move |one| one["category"] == category)
    }

    fn dir(&self) -> PathBuf {
        let top = self.service.world.path(format!("hcp/{}", self.run.id));
        top.join(self.workspace.text("working-directory"))
    }

    /// Terraform, with nothing of tfsync's environment.
    fn terraform(&self, args: &[&str]) -> Command {
        let world = &self.service.world;
        let mut command = Command::new(tools::TERRAFORM.path());
        command.args(args).current_dir(self.dir()).env_clear();
        command.envs(self.variables("env").map(|one| (text(&one["key"]), text(&one["value"]))));
        command.envs([
            ("PATH", "/usr/bin:/bin"),
            ("CHECKPOINT_DISABLE", "1"),
            ("TF_IN_AUTOMATION", "1"),
        ]);
        command
            .env("HOME", world.path("home"))
            .env("TF_CLI_CONFIG_FILE", world.path("terraformrc"));
        command.env("TF_WORKSPACE", self.workspace.text("name"));
        command
    }

    /// Its log is in colour, or in JSON lines.
    fn operation(&self, name: &str) -> Command {
        let mut command = self.terraform(&[name, "-input=false"]);
        command.args(self.workspace.is("structured-run-output-enabled").then_some("-json"));
        command
    }

    /// Runs `command` into the log of a plan or an apply, and gives its exit code.
    fn follow(&self, phase: &str, command: &mut Command) -> Step<i32> {
        let mut process = self.service.world.spawn(&format!("hcp/{phase}"), command);
        let mut canceled = false;
        loop {
            match process.exit_code() {
                Some(_) if canceled => return Err("canceled"),
                Some(code @ (0 | 2)) => return Ok(code),
                Some(_) => return Err("errored"),
                None => {}
            }
            if self.asked()?.is_some() && !std::mem::replace(&mut canceled, true) {
                process.signal(Signal::INT);
            }
            thread::sleep(TICK);
        }
    }

    /// Waits until `ready`, or until somebody lets the run go on or ends it.
    fn wait(&self, ready: impl Fn(&Resources) -> bool) -> Step {
        loop {
            if let Some(verb) = self.asked()? {
                thread::sleep(LAG);
                self.service.state().all[&self.run.id].private["asked"].take();
                return match verb.as_str() {
                    "discard" => Err("discarded"),
                    "cancel" => Err("canceled"),
                    _ => Ok(()),
                };
            }
            if ready(&self.service.state().all) {
                return Ok(());
            }
            thread::sleep(TICK);
        }
    }

    fn asked(&self) -> Step<Option<String>> {
        let state = self.service.state();
        let verb = state.all[&self.run.id].private["asked"].as_str().map(str::to_owned);
        if state.stopped { Err("canceled") } else { Ok(verb) }
    }

    /// Starts the plan or the apply, and gives its id.
    fn begin(&self, phase: &str, status: &str) -> String {
        let id = self.phase(phase);
        self.service.state().all[&id].set(json!({ "status": "running" }));
        self.enter(status);
        id
    }

    fn phase(&self, name: &str) -> String {
        self.run.related(name).unwrap()
    }

    fn enter(&self, status: &str) {
        let run = &mut self.service.state().all[&self.run.id];
        run.set(json!({ "status": status, "actions": runs::actions(status) }));
        // A confirmation that came too late to matter must not pass for a cancellation.
        if run.private["asked"] == "apply" {
            run.private["asked"].take();
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
