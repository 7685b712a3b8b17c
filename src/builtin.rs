//! The modules of `modules/`, compiled in, for `module = "builtin:NAME"`.
//!
//! They become part of the task's root module, so whatever writes, compares or digests that
//! covers them too.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::task::{Selector, Subject, Task};

pub const PREFIX: &str = "builtin:";

/// Where the files go in the task's directory.
pub const DIR: &str = "tfsync-module";

const MAIN: &str = "tfsync-module/main.tf";
const INSTANCES: ModuleFile =
    ("tfsync-module/instances.tf", include_str!("../modules/shared/instances.tf"));
const NAMESPACES: ModuleFile =
    ("tfsync-module/namespaces.tf", include_str!("../modules/shared/namespaces.tf"));
const POOLS: ModuleFile = ("tfsync-module/pools.tf", include_str!("../modules/shared/pools.tf"));
const FILE: ModuleFile = ("tfsync-module/file.tf", include_str!("../modules/shared/file.tf"));
const WRITE: ModuleFile = ("tfsync-module/write.sh", include_str!("../modules/shared/write.sh"));
const RELOAD: ModuleFile =
    ("tfsync-module/reload.sh", include_str!("../modules/haproxy/reload.sh"));

/// Every path that one of them uses.
pub const FILE_NAMES: [&str; 7] =
    [MAIN, INSTANCES.0, NAMESPACES.0, POOLS.0, FILE.0, WRITE.0, RELOAD.0];

/// A file's path from the task's directory, and its text.
type ModuleFile = (&'static str, &'static str);

pub struct Module {
    pub name: &'static str,
    pub files: &'static [ModuleFile],
}

macro_rules! module {
    ($name:literal, $($shared:ident),+) => {
        Module {
            name: $name,
            files: &[(MAIN, include_str!(concat!("../modules/", $name, "/main.tf"))), $($shared),+],
        }
    };
}

pub static ALL: [Module; 5] = [
    module!("aws-target-group", INSTANCES),
    module!("dns", INSTANCES, NAMESPACES),
    module!("haproxy", INSTANCES, NAMESPACES, POOLS, FILE, WRITE, RELOAD),
    module!("nginx", INSTANCES, NAMESPACES, POOLS, FILE, WRITE),
    module!("prometheus", INSTANCES, FILE, WRITE),
];

/// Whether one host name that does not resolve would make the reader of the task's file refuse all
/// of it. With the parameter `resolve`, nginx looks names up as it runs.
pub fn needs_resolvable_hosts(source: &str, server_options: Option<&str>) -> bool {
    find(source).is_some_and(|module| module.name == "nginx")
        && !server_options.unwrap_or_default().split_whitespace().any(|word| word == "resolve")
}

/// The argument that tells the task's module, if it takes one, of the services that the task names.
/// `services` cannot, since it has nothing of a service with no instances.
pub fn named_services(task: &Task) -> Option<(String, Value)> {
    find(&task.module)?.files.iter().find(|file| file.0 == NAMESPACES.0)?;
    let mut asked = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    let inputs = task.inputs.iter().filter(|input| input.role.reaches_module());
    for query in inputs.flat_map(|input| &input.feeds).map(|feed| &feed.query) {
        let Subject::Services { select: Selector::Names(names), .. } = &query.subject else {
            continue;
        };
        for name in names {
            let namespace = query.namespace.as_deref().unwrap_or("default");
            // A child has only its own services, and by a meta key none that it could name.
            if task
                .generated
                .as_ref()
                .is_some_and(|it| it.by.key_of_service(name, namespace) != Some(&it.key))
            {
                continue;
            }
            let namespaces = asked.entry((name, &query.catalog)).or_default();
            namespaces.extend(Some(namespace).filter(|it| *it != "*"));
        }
    }
    let mut named = BTreeMap::<&str, BTreeSet<&str>>::new();
    for ((name, _), namespaces) in asked {
        let apart = named.entry(name).or_default();
        if namespaces.len() > 1 {
            apart.extend(namespaces);
        }
    }
    (!named.is_empty()).then(|| ("named_services".to_owned(), json!(named)))
}

/// The one that a task's `module` names.
pub fn find(source: &str) -> Option<&'static Module> {
    let name = source.strip_prefix(PREFIX)?;
    ALL.iter().find(|module| module.name == name)
}
