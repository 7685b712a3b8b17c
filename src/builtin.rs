//! The modules of `modules/`, compiled in, for `module = "builtin:NAME"`.
//!
//! They become part of the task's root module, so whatever writes, compares or digests that
//! covers them too.

pub const PREFIX: &str = "builtin:";

/// Where the files go in the task's directory.
pub const DIR: &str = "tfsync-module";

const MAIN: &str = "tfsync-module/main.tf";
const INSTANCES: ModuleFile =
    ("tfsync-module/instances.tf", include_str!("../modules/shared/instances.tf"));
const POOLS: ModuleFile = ("tfsync-module/pools.tf", include_str!("../modules/shared/pools.tf"));
const FILE: ModuleFile = ("tfsync-module/file.tf", include_str!("../modules/shared/file.tf"));
const WRITE: ModuleFile = ("tfsync-module/write.sh", include_str!("../modules/shared/write.sh"));

/// Every path that one of them uses.
pub const FILE_NAMES: [&str; 5] = [MAIN, INSTANCES.0, POOLS.0, FILE.0, WRITE.0];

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
    module!("dns", INSTANCES),
    module!("haproxy", INSTANCES, POOLS, FILE, WRITE),
    module!("nginx", INSTANCES, POOLS, FILE, WRITE),
    module!("prometheus", INSTANCES, FILE, WRITE),
];

/// Whether one host name that does not resolve would make the reader of the task's file refuse all
/// of it. With the parameter `resolve`, nginx looks names up as it runs.
pub fn needs_resolvable_hosts(source: &str, server_options: Option<&str>) -> bool {
    find(source).is_some_and(|module| module.name == "nginx")
        && !server_options.unwrap_or_default().split_whitespace().any(|word| word == "resolve")
}

/// The one that a task's `module` names.
pub fn find(source: &str) -> Option<&'static Module> {
    let name = source.strip_prefix(PREFIX)?;
    ALL.iter().find(|module| module.name == name)
}
