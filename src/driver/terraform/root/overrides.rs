//! Lets Terraform run in a root whose lock file is missing, or lacks what `init` would add to it,
//! such as this platform's checksums.
//!
//! Terraform reads the lock file only from the directory that it runs in. The one way around that
//! is `dev_overrides`, so those name the providers that `init` has installed and checked.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Sidecar;
use crate::config::Distribution;
use crate::driver::Job;
use crate::driver::source::DependencyLock;
use crate::driver::terraform::providers::{cli_config, installed_in, packages};
use crate::files::{self, FileError};

pub const FILE: &str = "terraformrc";
/// What a plan or an apply needs of the user's own CLI configuration, which this one hides.
const KEPT: [&str; 3] = ["credentials", "credentials_helper", "host"];

pub fn write(job: &Job, sidecar: &Sidecar, distribution: Distribution) -> Result<(), FileError> {
    let (own, theirs) = (DependencyLock::read(&sidecar.dir), job.source.lock());
    if own.is_like(&theirs) {
        return files::remove_if_present(&sidecar.dir.join(FILE));
    }
    // Terraform also looks for a provider that is locked and no longer used.
    let unused = theirs.addresses().map(|address| (address.clone(), sidecar.dir.clone()));
    let installed = installed_in(&sidecar.dir);
    let used = packages(&installed)
        .into_iter()
        .filter_map(|it| Some((own.address_of(&it)?, installed.join(it))));
    let places = BTreeMap::from_iter(unused.chain(used)).into_iter();
    let places = Value::from_iter(
        places.map(|(address, dir)| (address, dir.to_string_lossy().into_owned())),
    );

    let mut text = format!("provider_installation {{\n{}}}\n", setting("dev_overrides", &places));
    for (name, value) in cli_config::settings(job, distribution) {
        text.extend(KEPT.contains(&name.as_str()).then(|| setting(&name, &value)));
    }
    files::write_whole(&sidecar.dir.join(FILE), text.as_bytes(), 0o600)
}

/// In HCL 1, since Terraform takes no `provider_installation` in JSON.
fn setting(name: &str, value: &Value) -> String {
    let key = Value::from(name);
    match value {
        Value::Object(entries) => {
            format!(
                "{key} {{\n{}}}\n",
                String::from_iter(entries.iter().map(|(name, it)| setting(name, it)))
            )
        }
        Value::Array(blocks) if blocks.iter().any(Value::is_object) => {
            blocks.iter().map(|block| setting(name, block)).collect()
        }
        _ => format!("{key} = {value}\n"),
    }
}
