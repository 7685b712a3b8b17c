//! Terraform's lock file, which says what version and build of each provider a directory uses.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::files::{self, FileError};
use crate::hcl2;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

/// The entries by the provider's address. A file that is missing or damaged has none.
#[derive(Default)]
pub struct DependencyLock(BTreeMap<String, LockEntry>);

pub struct LockEntry {
    pub version: String,
    pub hashes: Vec<Value>,
    text: String,
}

impl DependencyLock {
    pub fn read(dir: &Path) -> Self {
        Self::parse(&fs::read_to_string(dir.join(LOCK_FILE)).unwrap_or_default())
    }

    pub fn parse(text: &str) -> Self {
        let blocks = hcl2::body(text).unwrap_or_default().blocks.into_iter();
        let entries = blocks.filter(|block| block.kind == "provider").filter_map(|mut block| {
            let entry = LockEntry {
                version: block.body.get("version")?.as_str()?.to_owned(),
                hashes: block
                    .body
                    .get("hashes")
                    .and_then(Value::as_array)
                    .cloned()
                    .unwrap_or_default(),
                text: text[block.range].to_owned(),
            };
            Some((block.labels.pop()?, entry))
        });
        Self(entries.collect())
    }

    pub fn get(&self, address: &str) -> Option<&LockEntry> {
        self.0.get(address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Whether the two lock the same builds of the same providers.
    pub fn is_like(&self, other: &Self) -> bool {
        let builds = |(address, it): (&String, &LockEntry)| {
            (address.clone(), it.version.clone(), it.hashes.clone())
        };
        self.0.iter().map(builds).eq(other.0.iter().map(builds))
    }

    /// The address of the package `HOST/NAMESPACE/TYPE/VERSION/PLATFORM`, if that version is locked.
    pub fn address_of(&self, package: &Path) -> Option<String> {
        let version = package.parent()?;
        let address = version.parent()?.to_str()?;
        version.ends_with(&self.get(address)?.version).then(|| address.to_owned())
    }

    /// Has the lock file in `dir` say what this one does of each provider that this one has.
    pub fn impose_on(self, dir: &Path) -> Result<(), FileError> {
        let mut own = Self::read(dir);
        own.0.extend(self.0);
        own.write(dir)
    }

    /// Has the next `init` in `dir` choose these providers anew. Gives whether it had any of them.
    pub fn release(dir: &Path, addresses: &[String]) -> Result<bool, FileError> {
        let mut own = Self::read(dir);
        let released = addresses.iter().filter_map(|address| own.0.remove(address)).count();
        if released > 0 {
            own.write(dir)?;
        }
        Ok(released > 0)
    }

    fn write(&self, dir: &Path) -> Result<(), FileError> {
        let text = String::from_iter(self.0.values().flat_map(|entry| [&*entry.text, "\n\n"]));
        files::write_whole(&dir.join(LOCK_FILE), text.as_bytes(), 0o644)
    }
}
