//! What can happen to a daemon, and seeded sequences of it.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

pub type Name = &'static str;

pub const TASKS: [Name; 3] = ["a", "b", "c"];
pub const SERVICES: [Name; 2] = ["web", "db"];
const INSTANCES: [Name; 3] = ["1", "2", "3"];

/// The module that the model of Terraform cannot find.
pub const ABSENT_MODULE: &str = "example/absent/model";

#[derive(Clone, Debug)]
pub enum Step {
    /// The service has these instances from now on.
    Catalog(Name, Vec<Name>),
    /// The catalog gives no answer until its next change.
    Outage,
    /// Writes the configuration, which takes effect at a reload or a start.
    Write(Vec<Definition>),
    WriteBroken,
    Ask(Call),
    /// Two commands at the same time.
    Race(Call, Call),
    /// The next apply fails, once it has made this many changes.
    FailApply(usize),
    /// The next apply's Terraform is killed, once it has made this many changes.
    KillTerraform(usize),
    /// The backend loses the state of a task that is at rest.
    LoseState(Name),
    /// The state of a task that is at rest goes back to what it was before its last change.
    RollBackState(Name),
    /// The module's file of resources is away until the next `Settle`, as during a checkout.
    ModuleAway,
    /// The process is killed at this await from now, counting from 0.
    Crash(u32),
    /// A stop that lets applies finish. The next step that needs the daemon starts it again.
    Stop,
    Wait {
        seconds: u64,
    },
    /// All faults end, and every task must come to rest in step with the catalog.
    Settle,
}

#[derive(Clone, Debug)]
pub enum Call {
    Create { definition: Definition, now: bool },
    Delete(Name),
    Destroy(Name),
    Enable { task: Name, now: bool },
    Disable(Name),
    Run(Name),
    Sync(Name),
    Cancel(Name),
    Approve(Name),
    Reject(Name),
    Restore(Name),
    Reload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Definition {
    pub name: Name,
    pub service: Name,
    /// An argument of the module, which each resource takes on.
    pub edition: u8,
    pub enabled: bool,
    /// Whether it has `min_instances = 1`.
    pub guarded: bool,
    pub after: Option<Name>,
    pub has_module: bool,
}

impl Call {
    pub fn task(&self) -> Option<Name> {
        match *self {
            Self::Create { definition: Definition { name, .. }, .. }
            | Self::Delete(name)
            | Self::Destroy(name)
            | Self::Enable { task: name, .. }
            | Self::Disable(name)
            | Self::Run(name)
            | Self::Sync(name)
            | Self::Cancel(name)
            | Self::Approve(name)
            | Self::Reject(name)
            | Self::Restore(name) => Some(name),
            Self::Reload => None,
        }
    }
}

impl Definition {
    pub const fn of(name: Name) -> Self {
        let (service, edition, after) = (SERVICES[0], 0, None);
        Self { name, service, edition, enabled: true, guarded: false, after, has_module: true }
    }

    /// The task's description, by which a listing shows which definition the daemon has.
    pub fn label(&self) -> String {
        let Self { service, edition, enabled, guarded, after, .. } = self;
        format!("{service} {edition} enabled={enabled} guarded={guarded} after={after:?}")
    }

    pub fn block(&self, module: &Path) -> Value {
        let mut block = json!({
            "name": self.name,
            "description": self.label(),
            "enabled": self.enabled,
            "module": if self.has_module { module } else { Path::new(ABSENT_MODULE) },
            "arguments": { "edition": self.edition },
            "depends_on": Vec::from_iter(self.after),
            // Its own name makes the query its own. Tasks that share a watch are woken in an order
            // that no seed controls.
            "condition": { "services": { "names": [self.service, self.name] } },
        });
        if self.guarded {
            block["guard"] = json!({ "min_instances": 1 });
        }
        block
    }
}

pub fn generate(seed: u64) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed);
    let mut steps = vec![Step::Catalog(SERVICES[0], instances(rng)), Step::Write(file(rng))];
    for _ in 0..rng.usize(4..14) {
        match rng.u8(..27) {
            0..4 => steps.push(Step::Catalog(pick(rng, &SERVICES), instances(rng))),
            4..6 => steps.extend([Step::Write(file(rng)), Step::Ask(Call::Reload)]),
            6 => steps.push(if rng.bool() { Step::Write(file(rng)) } else { Step::WriteBroken }),
            7 => steps.push(if rng.bool() { Step::Outage } else { Step::Stop }),
            8 => steps.push(Step::FailApply(rng.usize(..3))),
            9..12 => steps.push(Step::Crash(rng.u32(..48))),
            12..14 => steps.push(Step::Wait { seconds: rng.u64(..12) }),
            14..16 => steps.push(Step::Settle),
            16..18 => {
                let task = pick(rng, &TASKS);
                steps.push(Step::Race(command(rng, task), command(rng, task)));
            }
            18..21 => steps.extend(disaster(rng)),
            _ => {
                let task = pick(rng, &TASKS);
                steps.push(Step::Ask(command(rng, task)));
            }
        }
    }
    steps
}

/// Each strikes a daemon at rest. In the instant between its look at a state or a module and
/// Terraform's own, nothing could notice one.
fn disaster(rng: &mut Rng) -> Vec<Step> {
    let change = |rng: &mut Rng| Step::Catalog(SERVICES[0], instances(rng));
    let (task, wait) = (pick(rng, &TASKS), Step::Wait { seconds: rng.u64(..30) });
    let mut steps = vec![Step::Settle];
    match rng.u8(..4) {
        0 => steps.extend([Step::LoseState(task), change(rng), wait]),
        1 => steps.extend([Step::RollBackState(task), change(rng), wait]),
        2 => {
            steps.push(Step::KillTerraform(rng.usize(1..4)));
            steps.extend(rng.bool().then(|| Step::Crash(rng.u32(..96))));
            steps.extend([
                change(rng),
                wait,
                change(rng),
                Step::Wait { seconds: 60 },
                Step::Settle,
            ]);
        }
        _ => {
            steps.push(Step::ModuleAway);
            steps.extend(rng.bool().then_some(Step::Stop));
            steps.extend([change(rng), Step::Wait { seconds: 120 }, Step::Settle]);
        }
    }
    steps
}

fn command(rng: &mut Rng, task: Name) -> Call {
    match rng.u8(..19) {
        0..4 => {
            let definition = Definition { has_module: rng.u8(..6) > 0, ..definition(rng, task) };
            Call::Create { definition, now: rng.bool() }
        }
        4..7 => Call::Delete(task),
        7 => Call::Destroy(task),
        8..10 => Call::Enable { task, now: rng.bool() },
        10..12 => Call::Disable(task),
        12 => Call::Run(task),
        13 => Call::Sync(task),
        14 => Call::Cancel(task),
        15 => Call::Approve(task),
        16 => Call::Reject(task),
        _ => Call::Reload,
    }
}

fn file(rng: &mut Rng) -> Vec<Definition> {
    let mut file: Vec<Definition> = Vec::new();
    for name in TASKS {
        if rng.bool() {
            let after = file.last().map(|before| before.name).filter(|_| rng.u8(..4) == 0);
            file.push(Definition { after, ..definition(rng, name) });
        }
    }
    file
}

fn definition(rng: &mut Rng, name: Name) -> Definition {
    let mut rarely = || rng.u8(..5) == 0;
    let (service, edition) = (SERVICES[usize::from(rarely())], u8::from(rarely()));
    Definition { service, edition, enabled: !rarely(), guarded: rarely(), ..Definition::of(name) }
}

fn instances(rng: &mut Rng) -> Vec<Name> {
    INSTANCES.into_iter().filter(|_| rng.bool()).collect()
}

fn pick(rng: &mut Rng, names: &[Name]) -> Name {
    names[rng.usize(..names.len())]
}
