//! What a root module and the modules under it say about providers.
//!
//! A provider is known here by its type alone, the last part of its address. Taking two for one
//! costs a wait or a cold start, and nothing else.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde_json::{Value, json};

use crate::driver::source::{ConfigurationFile, blocks, configuration, labelled};
use crate::driver::terraform::modules;
use crate::files::blocking;
use crate::render::file_names;
use crate::task::is_local_source;

/// The most modules that are read, so that a cycle of module calls ends.
const MAX_MODULES: usize = 500;

#[derive(Default)]
pub struct Needs {
    pub types: BTreeSet<String>,
    /// The providers that have another configuration besides the one that tfsync wrote.
    pub configured_elsewhere: BTreeSet<String>,
    /// Everything that constrains the providers' versions.
    pub requirements: Vec<Value>,
    /// A module has yet to be downloaded, or cannot be read.
    pub is_partial: bool,
}

impl Needs {
    pub async fn of(root: &Path) -> Self {
        let root = root.to_owned();
        blocking(move || Self::read(&root)).await
    }

    fn read(root: &Path) -> Self {
        let (mut needs, downloaded) = (Self::default(), modules::installed(root));
        let mut due = vec![(String::new(), root.to_owned())];
        for _ in 0..MAX_MODULES {
            let Some((key, dir)) = due.pop() else { break };
            let files = configuration(&dir);
            needs.is_partial |= !dir.is_dir() || files.iter().any(|file| file.body.is_null());
            needs.add(&files, key.is_empty());
            for (name, call) in files.iter().flat_map(|file| labelled(&file.body["module"])) {
                let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                let local = call["source"].as_str().filter(|source| is_local_source(source));
                match local.map(|path| dir.join(path)).or_else(|| downloaded.get(&key).cloned()) {
                    Some(dir) => due.push((key, dir)),
                    None => needs.is_partial = true,
                }
            }
        }
        needs.is_partial |= !due.is_empty();
        needs
    }

    fn add(&mut self, files: &[ConfigurationFile], is_root: bool) {
        let mut sources = HashMap::new();
        for settings in files.iter().flat_map(|file| blocks(&file.body["terraform"])) {
            for (name, requirement) in labelled(&settings["required_providers"]) {
                let source = requirement["source"].as_str().unwrap_or(name);
                let kind = source.rsplit('/').next().unwrap_or(source).to_lowercase();
                self.types.insert(kind.clone());
                sources.insert(name.as_str(), kind);
                self.requirements.push(json!([name, requirement]));
            }
        }
        let type_of = |name: &str| sources.get(name).cloned().unwrap_or_else(|| name.to_owned());
        let mut names = HashMap::new();
        for ConfigurationFile { name: file_name, body: file, .. } in files {
            let is_rendered = is_root && file_names().any(|name| name == file_name);
            for (name, block) in labelled(&file["provider"]) {
                let has_two_names = *names.entry(type_of(name)).or_insert(name) != name;
                if !is_rendered || has_two_names || !block["alias"].is_null() {
                    self.configured_elsewhere.insert(type_of(name));
                }
                self.types.insert(type_of(name));
                self.requirements.push(json!([name, block["version"]]));
            }
            for (kind, _) in
                ["resource", "data", "ephemeral"].iter().flat_map(|it| labelled(&file[it]))
            {
                self.types.insert(type_of(kind.split('_').next().unwrap_or(kind)));
            }
        }
        // The provider `terraform` is built in, and is never downloaded.
        self.types.remove("terraform");
    }
}
