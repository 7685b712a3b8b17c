//! What a root module and the modules under it say about providers.
//!
//! A provider is known here by its type alone, the last part of its address. Taking two for one
//! costs a wait or a cold start, and nothing else.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::driver::terraform::DATA_DIR;
use crate::files::blocking;
use crate::render::{CATALOG_PARTS, file_names};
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
        let (mut needs, downloaded) = (Self::default(), downloaded_modules(root));
        let mut due = vec![(String::new(), root.to_owned())];
        for _ in 0..MAX_MODULES {
            let Some((key, dir)) = due.pop() else { break };
            let Some(files) = configuration(&dir, key.is_empty()) else {
                needs.is_partial = true;
                continue;
            };
            needs.add(&files, key.is_empty());
            for (name, call) in files.iter().flat_map(|(_, file)| labelled(&file["module"])) {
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

    fn add(&mut self, files: &[(String, Value)], is_root: bool) {
        let mut sources = HashMap::new();
        for settings in files.iter().flat_map(|(_, file)| blocks(&file["terraform"])) {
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
        for (file_name, file) in files {
            let is_rendered = is_root && file_names().any(|name| name == file_name);
            for (name, block) in labelled(&file["provider"]) {
                let has_two_names = *names.entry(type_of(name)).or_insert(name) != name;
                if !is_rendered || has_two_names {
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

/// Each file of a module by name, in the shape of Terraform's JSON syntax.
fn configuration(dir: &Path, is_root: bool) -> Option<Vec<(String, Value)>> {
    let entries = fs::read_dir(dir).ok()?.flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.retain(|name| {
        let stem = name.trim_end_matches(".json");
        !name.starts_with('.') && (stem.ends_with(".tf") || stem.ends_with(".tofu"))
    });
    // The catalog's data names no provider, and would take ten times its size once parsed.
    names.retain(|name| !(is_root && name == CATALOG_PARTS));
    names.sort();
    let parse = |name: String| {
        let text = fs::read_to_string(dir.join(&name)).ok()?;
        let file = match name.ends_with(".json") {
            true => serde_json::from_str(&text).ok()?,
            false => hcl::from_str(&text).ok()?,
        };
        Some((name, file))
    };
    names.into_iter().map(parse).collect()
}

/// Terraform's list of where each module call led.
fn downloaded_modules(root: &Path) -> HashMap<String, PathBuf> {
    let text = fs::read(root.join(DATA_DIR).join("modules/modules.json")).unwrap_or_default();
    let list: Value = serde_json::from_slice(&text).unwrap_or_default();
    let entry = |it: &Value| Some((it["Key"].as_str()?.to_owned(), root.join(it["Dir"].as_str()?)));
    blocks(&list["Modules"]).iter().filter_map(entry).collect()
}

/// A block that repeats is a list.
fn blocks(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn labelled(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let labels = blocks(value).iter().filter_map(Value::as_object).flatten();
    labels.flat_map(|(label, value)| blocks(value).iter().map(move |block| (label, block)))
}
