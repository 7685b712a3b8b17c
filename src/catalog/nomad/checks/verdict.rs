//! Which of an allocation's check results belong to which of its registrations, and what they say.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::declared::{
    DeclaredCheck, DeclaredService, DeclaredServices, can_become, literal_parts,
};
use crate::secrets::mask;
pub use crate::task::FailingChecks;

const PENDING: &str = " (pending)";

/// An allocation's results, by the id of their check.
pub type CheckResults = BTreeMap<String, NomadCheckResult>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NomadCheckResult {
    check: String,
    /// That of a task's service has its variables still in it.
    service: String,
    task: String,
    status: String,
    output: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Registered {
    pub id: String,
    pub service: String,
}

/// What is known of one allocation.
#[derive(Default)]
pub struct CheckEvidence {
    registered: BTreeSet<Registered>,
    /// `None` until its client has answered.
    results: Option<CheckResults>,
    /// `None` until it is needed, and whenever the job may have been updated in place.
    declared: Option<DeclaredServices>,
}

impl CheckEvidence {
    pub fn register(&mut self, registered: BTreeSet<Registered>) {
        if self.registered != registered {
            (self.registered, self.declared) = (registered, None);
        }
    }

    pub fn hear(&mut self, mut results: CheckResults) {
        // A check that is awaited may have been taken out of the job before it was ever seen.
        let is_awaited = self.verdicts().any(|it| it.1.iter().any(|name| name.ends_with(PENDING)));
        let before = self.results.take().unwrap_or_default();
        if is_awaited || !before.keys().eq(results.keys()) {
            self.declared = None;
        }
        // A client that restarts sets its checks back to pending, while its tasks go on serving.
        for (id, old) in before {
            if let Some(new) = results.get_mut(&id).filter(|new| new.is_pending()) {
                *new = old;
            }
        }
        self.results = Some(results);
    }

    pub fn declare(&mut self, declared: DeclaredServices) {
        self.declared = Some(declared);
    }

    pub fn lacks_declaration(&self) -> bool {
        self.declared.is_none() && self.registered.iter().any(|it| self.plainly_of(it).is_none())
    }

    pub fn has_results(&self) -> bool {
        self.results().next().is_some()
    }

    /// By the id of each registration that can be judged.
    pub fn verdicts(&self) -> impl Iterator<Item = (&String, FailingChecks)> {
        self.registered.iter().filter_map(|one| Some((&one.id, self.verdict(one)?)))
    }

    fn verdict(&self, one: &Registered) -> Option<FailingChecks> {
        if let Some(results) = self.plainly_of(one) {
            return Some(failing(results, Vec::new()));
        }
        let all = &self.declared.as_ref()?.0;
        let Some(service) = one.declaration(all).filter(|it| !it.checks().is_empty()) else {
            return Some(FailingChecks::default());
        };
        self.results.as_ref()?;
        let (mut results, mut missing) = (Vec::new(), Vec::new());
        for check in service.checks() {
            match self.of_check(one, service, check, all) {
                Some(found) => results.extend(found),
                None => missing.push(check.name.clone()),
            }
        }
        Some(failing(results, missing))
    }

    /// The registration's results, where their names leave no doubt. That saves reading the job.
    fn plainly_of(&self, one: &Registered) -> Option<Vec<&NomadCheckResult>> {
        let is_own = |result: &&NomadCheckResult| match &*result.task {
            _ if result.service != one.service => false,
            "" => one.is_under("group-"),
            task => one.is_under(&format!("{task}-{}", one.service)),
        };
        let namesakes = self.registered.iter().filter(|other| other.service == one.service);
        let results = Vec::from_iter(self.results().filter(is_own));
        (namesakes.count() == 1 && !results.is_empty()).then_some(results)
    }

    /// `None` if the check has not begun, or has ended because the allocation is stopping.
    fn of_check(
        &self,
        one: &Registered,
        service: &DeclaredService,
        check: &DeclaredCheck,
        all: &[DeclaredService],
    ) -> Option<Vec<&NomadCheckResult>> {
        let named = self
            .results()
            .filter(|it| it.task == service.task_name && can_become(&check.name, &it.check));
        let is_own = |it: &&NomadCheckResult| [&one.service, &service.name].contains(&&it.service);
        let own = Vec::from_iter(named.clone().filter(is_own));
        if !own.is_empty() {
            return Some(own);
        }
        // Of services that declare the same check, Nomad runs it for one alone. Its result says
        // nothing of a service on another port, which will never have one.
        let twins = all.iter().filter(|other| {
            other.name != service.name
                && other.task_name == service.task_name
                && other.checks().contains(check)
        });
        let mut run = twins.filter_map(|twin| {
            Some((twin, named.clone().find(|it| can_become(&twin.name, &it.service))?))
        });
        let (twin, result) = run.next()?;
        let is_same_port = !check.port_label.is_empty() || twin.port_label == service.port_label;
        Some(Vec::from_iter((is_same_port && twin.address == service.address).then_some(result)))
    }

    fn results(&self) -> impl Iterator<Item = &NomadCheckResult> + Clone {
        self.results.iter().flat_map(BTreeMap::values)
    }
}

impl Registered {
    /// An id is `_nomad-task-ALLOCATION-OWNER-SERVICE-PORT`. One of another form rules nobody out.
    fn is_under(&self, owner: &str) -> bool {
        let uuid_and_dash = 37;
        let rest = self.id.strip_prefix("_nomad-task-").and_then(|rest| rest.get(uuid_and_dash..));
        rest.is_none_or(|rest| rest.starts_with(owner))
    }

    /// Of the declarations that fit, the one that leaves the least to variables.
    fn declaration<'a>(&self, all: &'a [DeclaredService]) -> Option<&'a DeclaredService> {
        let fitting = all.iter().filter(|it| {
            can_become(&it.name, &self.service)
                && self.is_under(&format!("{}-{}", it.owner, self.service))
        });
        fitting.min_by_key(|it| {
            let has_port = self.id.ends_with(&format!("{}-{}", self.service, it.port_label));
            Reverse((has_port, literal_parts(&it.name).concat().len()))
        })
    }
}

impl NomadCheckResult {
    fn is_pending(&self) -> bool {
        self.status == "pending"
    }
}

fn failing(mut results: Vec<&NomadCheckResult>, missing: Vec<String>) -> FailingChecks {
    results.retain(|result| result.status != "success");
    results.sort_by_key(|result| (result.is_pending(), &result.check));
    let pending = |name: &String| format!("{name}{PENDING}");
    let checks = results.iter().map(|result| match result.is_pending() {
        true => (pending(&result.check), "".into()),
        false => (result.check.clone(), mask(&result.output)),
    });
    FailingChecks::with_outputs(checks.chain(missing.iter().map(|it| (pending(it), "".into()))))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn service(name: &str, task: &str, port: &str, checks: &[&str]) -> Value {
        let checks = Value::from_iter(checks.iter().map(|name| json!({ "Name": name })));
        json!({ "Name": name, "TaskName": task, "PortLabel": port, "Checks": checks })
    }

    /// `results` are each a task, a service, a check and a status.
    fn verdict(registered: &[[&str; 3]], results: &[[&str; 4]]) -> Vec<String> {
        let of_group = [
            service("web", "", "a", &["alive"]),
            service("web", "", "b", &["other"]),
            service("alias", "", "a", &["alive"]),
            service("admin", "", "b", &["alive"]),
            service("plain", "", "a", &[]),
            service("lent", "t", "a", &["lent"]),
        ];
        let of_task = [
            service("web", "t", "a", &[]),
            service("${NOMAD_META_name}", "t", "a", &["main"]),
            service("${NOMAD_META_name}-admin", "t", "a", &["side"]),
        ];
        let tasks = json!([{ "Name": "t", "Services": of_task }]);
        let groups = json!([{ "Name": "g", "Services": of_group, "Tasks": tasks }]);
        let allocation = json!({ "TaskGroup": "g", "Job": { "TaskGroups": groups } });
        let registered = Vec::from_iter(registered.iter().map(|[owner, service, port]| {
            let id = format!("_nomad-task-{}-{owner}-{service}-{port}", uuid::Uuid::nil());
            Registered { id, service: (*service).into() }
        }));
        let results = results.iter().map(|fields| {
            let [task, service, check, status] = fields.map(str::to_owned);
            (
                fields.concat(),
                NomadCheckResult { check, service, task, status, output: String::new() },
            )
        });
        let mut evidence = CheckEvidence::default();
        evidence.register(registered.iter().cloned().collect());
        evidence.hear(results.collect());
        if evidence.lacks_declaration() {
            evidence.declare(serde_json::from_value(allocation).unwrap());
        }
        registered.iter().map(|one| evidence.verdict(one).unwrap().join(", ")).collect()
    }

    #[test]
    fn a_registration_has_the_results_of_its_own_declaration_and_no_others() {
        let results = [
            ["", "web", "alive", "failure"],
            ["", "web", "other", "success"],
            ["t", "lent", "lent", "failure"],
            ["t", "${NOMAD_META_name}", "main", "failure"],
            ["t", "${NOMAD_META_name}-admin", "side", "pending"],
        ];
        let cases = [
            (["group-g", "web", "a"], "alive"),
            (["group-g", "web", "b"], ""),
            (["group-g", "alias", "a"], "alive"),
            (["group-g", "admin", "b"], ""),
            (["group-g", "plain", "a"], ""),
            (["group-g", "lent", "a"], "lent"),
            (["t", "web", "a"], ""),
            (["t", "shop", "a"], "main"),
            (["t", "shop-admin", "a"], "side (pending)"),
        ];
        assert_eq!(verdict(&cases.map(|it| it.0), &results), cases.map(|it| it.1));
    }

    #[test]
    fn a_check_without_a_result_has_not_passed() {
        let registered = [["group-g", "web", "a"], ["t", "shop", "a"], ["group-g", "plain", "a"]];
        assert_eq!(verdict(&registered, &[]), ["alive (pending)", "main (pending)", ""]);
    }
}
