//! Seeded histories of one task with `for_each` and `slice_size`. They check that:
//!
//! - no instance is ever on the device twice, nor a port of one service in two slices;
//! - once faults end, each child has its service's instances, with nobody's help;
//! - a bad edit breaks one child at most, and the others go on following the catalog;
//! - no empty slice stays, and a start applies nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tempfile::TempDir;

use super::faults::Faults;
use super::history::Name;
use super::process::{Process, ProcessEnd, Surroundings};
use super::terraform::{BAD_EDITION, Mishap, ModelTerraform, RESOURCES_FILE, Resources};
use crate::catalog::ModelCatalog;
use crate::engine::daemon::{Apply, Handle};
use crate::store::Store;
use crate::task::{TaskName, as_slice};

const HISTORIES: u64 = 100;
const SERVICES: [Name; 3] = ["web", "db", "api"];
/// Two that start with the same number have the same port.
const INSTANCES: [Name; 7] = ["1", "2", "3", "4", "5", "1b", "4b"];

struct Family {
    around: Surroundings,
    dir: TempDir,
    running: Option<(Process, Handle)>,
    rng: Rng,
    instances: BTreeMap<Name, Vec<Name>>,
    edition: u8,
    slice_size: usize,
    log: Vec<String>,
}

#[test]
fn every_seeded_history_of_children_and_slices_converges() {
    for seed in super::seeds(HISTORIES) {
        let mut family = Family::new(seed);
        if let Err(fault) = family.play() {
            panic!("{fault}\nwith TFSYNC_TEST_SEED={seed}, after:\n{}", family.log.join("\n"));
        }
    }
}

#[test]
fn a_sync_that_waits_for_a_change_reads_only_its_slice_and_one_at_rest_reads_all() {
    let mut family = Family::new(0);
    let ids = vec!["1", "2", "3", "4", "5"];
    family.around.catalog.set("web", &ids);
    family.instances.insert("web", ids.clone());
    family.settle().unwrap();
    let read_by_sync = |family: &mut Family| {
        let reads = |family: &Family| {
            let infrastructure = family.around.terraform.infrastructure();
            Vec::from_iter(infrastructure.all().map(|(_, workspace)| workspace.reads))
        };
        let before = reads(family);
        family.with_daemon(async |daemon| daemon.sync(parent(), None).await.unwrap()).unwrap();
        assert!(family.has_instances("web"));
        before.iter().zip(reads(family)).filter(|(before, now)| *before < now).count()
    };

    let applies = family.applies();
    family.around.catalog.set("web", &ids[1..]);
    family.instances.insert("web", ids[1..].to_vec());
    while family.applies() == applies {
        family.with_daemon(async |_| tokio::time::sleep(Duration::from_millis(100)).await).unwrap();
    }
    assert_eq!(read_by_sync(&mut family), 1);
    assert_eq!(read_by_sync(&mut family), 3);
}

fn parent() -> TaskName {
    "p".parse().unwrap()
}

impl Family {
    fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let (dir, faults) = (TempDir::new().unwrap(), Faults::new(seed));
        let around = Surroundings {
            config_file: dir.path().join("tfsync.json"),
            module: dir.path().join("module"),
            store: Store::in_memory(),
            catalog: Arc::new(ModelCatalog::default()),
            terraform: ModelTerraform::new(faults.clone()),
            faults,
        };
        std::fs::create_dir(&around.module).unwrap();
        std::fs::write(around.module.join(RESOURCES_FILE), "").unwrap();
        let (rng, (instances, log)) = (Rng::with_seed(seed), Default::default());
        let family =
            Self { around, dir, running: None, rng, instances, edition: 0, slice_size: 2, log };
        family.write(0);
        family
    }

    fn play(&mut self) -> Result<(), String> {
        for _ in 0..self.rng.usize(4..14) {
            self.step()?;
            self.check_device()?;
        }
        self.settle()?;
        let applies = self.applies();
        self.stop()?;
        self.settle()?;
        if self.applies() == applies { Ok(()) } else { Err("a start applied".to_owned()) }
    }

    fn step(&mut self) -> Result<(), String> {
        let (choice, number) = (self.rng.u8(..20), self.rng.u8(..120));
        self.log.push(format!("step {choice} with {number}"));
        match choice {
            0..7 => self.change(),
            7..10 => self.wait(u64::from(number) / 6)?,
            10..12 => _ = self.around.faults.crash_in(Some(number.into())),
            12 => self
                .around
                .terraform
                .infrastructure()
                .mishaps
                .push_back(Mishap::Fails(usize::from(number % 3))),
            13 => self
                .around
                .terraform
                .infrastructure()
                .mishaps
                .push_back(Mishap::IsKilled(usize::from(number % 3))),
            14 => {
                (self.edition, self.slice_size) = (number % 2, usize::from(number % 3) + 1);
                self.reload(self.edition)?;
            }
            15 => self.stop()?,
            16 => {
                self.settle()?;
                self.stop()?;
                self.around.store = Store::in_memory();
            }
            17 => self.bad_edit()?,
            18 => {
                let synced = self.with_daemon(async |daemon| daemon.sync(parent(), None).await)?;
                if matches!(synced, Some(Ok(())))
                    && SERVICES.iter().any(|it| !self.has_instances(it))
                {
                    return Err("a sync said applied, and the device differs".to_owned());
                }
            }
            _ => {
                self.settle()?;
                let applies = self.applies();
                self.with_daemon(async |daemon| daemon.disable(parent()).await.unwrap())?;
                self.change();
                self.wait(60)?;
                if self.applies() != applies {
                    return Err("a child of a disabled task applied".to_owned());
                }
                self.with_daemon(async |daemon| {
                    daemon.enable(parent(), Apply::Later).await.unwrap()
                })?;
            }
        }
        Ok(())
    }

    fn change(&mut self) {
        let service = SERVICES[self.rng.usize(..SERVICES.len())];
        let is_gone = self.rng.u8(..6) == 0;
        self.set(service, is_gone);
    }

    fn set(&mut self, service: Name, is_gone: bool) {
        let mut ids = Vec::from_iter(INSTANCES.into_iter().filter(|_| !is_gone && self.rng.bool()));
        ids.extend((!is_gone && ids.is_empty()).then_some(INSTANCES[0]));
        self.log.push(format!("{service} has {ids:?}"));
        self.around.catalog.set(service, &ids);
        self.instances.insert(service, ids);
    }

    fn bad_edit(&mut self) -> Result<(), String> {
        SERVICES.into_iter().for_each(|service| self.set(service, false));
        self.settle()?;
        self.around.terraform.infrastructure().broken.clear();
        self.reload(BAD_EDITION)?;
        self.wait(60)?;
        if self.rng.bool() {
            self.stop()?;
        }
        SERVICES.into_iter().for_each(|service| self.set(service, false));
        self.wait(600)?;
        let broken = self.around.terraform.infrastructure().broken.clone();
        let broken = BTreeSet::from_iter(broken.iter().map(|it| child_of(it)));
        let lagging =
            SERVICES.iter().filter(|it| !self.has_instances(it) && !broken.contains(&**it));
        if let (1, None) = (broken.len(), lagging.clone().next()) {
            return self.reload(self.edition);
        }
        Err(format!(
            "a bad edit broke {broken:?}, and kept {:?} from the catalog",
            Vec::from_iter(lagging)
        ))
    }

    fn write(&self, edition: u8) {
        let task = json!({
            "name": parent(), "module": self.around.module, "arguments": { "edition": edition },
            "for_each": "service", "slice_size": self.slice_size,
            "condition": { "services": { "names": SERVICES } },
        });
        let config = json!({
            "working_dir": self.dir.path().join("tasks"),
            "removal": { "protect": false },
            "max_parallel_tasks": 2,
            "catalog": { "file": { "path": "unread" } },
            "driver": { "terraform": { "backend": { "local": {} } } },
            "task": [task],
        });
        std::fs::write(&self.around.config_file, config.to_string()).unwrap();
    }

    fn reload(&mut self, edition: u8) -> Result<(), String> {
        self.write(edition);
        self.with_daemon(async |daemon| daemon.reload().await.unwrap()).map(drop)
    }

    /// Starts the daemon if need be. `None` if it crashed.
    fn with_daemon<T>(
        &mut self,
        client: impl AsyncFnOnce(&Handle) -> T,
    ) -> Result<Option<T>, String> {
        let running = self.running.take().map_or_else(|| Process::start(&self.around), Ok);
        let result = running.and_then(|(process, daemon)| {
            let value = process.run(client(&daemon))?;
            self.running = Some((process, daemon));
            Ok(value)
        });
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(ProcessEnd::Hung) => return Err("the daemon never answered".to_owned()),
            Err(ProcessEnd::Crashed) => self.around.terraform.infrastructure().process_ended(),
        }
        Ok(None)
    }

    fn wait(&mut self, seconds: u64) -> Result<(), String> {
        self.with_daemon(async |_| tokio::time::sleep(Duration::from_secs(seconds)).await).map(drop)
    }

    fn stop(&mut self) -> Result<(), String> {
        let stopped = self.running.take().map(|(process, _)| process.stop());
        self.around.terraform.infrastructure().process_ended();
        match stopped {
            Some(Err(ProcessEnd::Hung)) => Err("the daemon never stopped".to_owned()),
            _ => Ok(()),
        }
    }

    fn settle(&mut self) -> Result<(), String> {
        self.around.faults.crash_in(None);
        self.around.terraform.infrastructure().mishaps.clear();
        self.wait(3600)?;
        self.check_device()?;
        let statuses = self.with_daemon(async |daemon| daemon.statuses().await.unwrap())?;
        for status in statuses.into_iter().flatten() {
            if let Some(why) = status.runs.first().and_then(|run| run.error()) {
                return Err(format!("task {} rests with: {why}", status.task.name));
            }
        }
        for service in SERVICES {
            let device = self.device(service);
            if !self.has_instances(service) || device.values().any(|it| *it != self.edition) {
                return Err(format!("{service} rests with {device:?} on the device"));
            }
        }
        let infrastructure = self.around.terraform.infrastructure();
        let empty = infrastructure
            .states()
            .find(|(name, it)| as_slice(name).is_some() && it.device.is_empty());
        empty.map_or(Ok(()), |(name, _)| Err(format!("the empty slice {name} stays")))
    }

    fn check_device(&self) -> Result<(), String> {
        let (infrastructure, mut places) =
            (self.around.terraform.infrastructure(), BTreeMap::new());
        for (name, workspace) in infrastructure.all() {
            for endpoint in workspace.device.keys().map(|key| key.trim_end_matches('b')) {
                if let Some(other) = places.insert(endpoint, name).filter(|other| *other != name) {
                    return Err(format!("{endpoint} is in both {other} and {name}"));
                }
            }
        }
        infrastructure.complaints.first().cloned().map_or(Ok(()), Err)
    }

    fn device(&self, service: &str) -> Resources {
        let infrastructure = self.around.terraform.infrastructure();
        let own = infrastructure.all().filter(|(name, _)| child_of(name) == service);
        own.flat_map(|(_, workspace)| workspace.device.clone()).collect()
    }

    fn has_instances(&self, service: &str) -> bool {
        let ids = self.instances.get(service).into_iter().flatten();
        self.device(service)
            .into_keys()
            .eq(BTreeSet::from_iter(ids.map(|id| ModelCatalog::key(service, id))))
    }

    fn applies(&self) -> usize {
        self.around.terraform.infrastructure().all().map(|(_, workspace)| workspace.applies).sum()
    }
}

/// The service that a child or one of its slices is for.
fn child_of(workspace: &str) -> &str {
    workspace.split('-').nth(1).unwrap_or_default()
}
