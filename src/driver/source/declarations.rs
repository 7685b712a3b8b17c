//! What the Terraform files in one directory declare. Nothing is evaluated.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::config::Backend;
use crate::driver::diagnostics::pattern;
use crate::files::without_dots;
use crate::hcl2;
use crate::render::CATALOG_PARTS;
use crate::sensitive::secrets_in;
use crate::task::is_local_source;

#[derive(Default)]
pub struct Declarations {
    pub variables: BTreeSet<String>,
    /// Its `configuration_aliases`, such as `aws.east`.
    pub aliases: Vec<String>,
    /// A `cloud` block counts as a backend of that kind.
    pub backend: Option<Backend>,
    /// Whether it has OpenTofu encrypt the state.
    pub encrypts: bool,
    /// The source of each local module that it calls.
    pub calls: BTreeSet<PathBuf>,
    /// What its functions read under `path.module`: a file, or a directory of which they choose one.
    pub reads: BTreeSet<PathBuf>,
    /// What they read from the directory in which Terraform runs.
    pub reads_from_root: BTreeSet<PathBuf>,
    /// Each path upwards that its expressions have.
    pub mentions: BTreeSet<Mention>,
    /// What looks secret in the variable files that Terraform would load, were it a root.
    pub secrets: Vec<String>,
    /// Whether every file could be read.
    pub is_whole: bool,
    pub is_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub levels: usize,
    /// How the name there begins.
    pub start: String,
    /// Whether it is known to start at `path.module`, and has no computed name.
    pub is_written_out: bool,
}

pub struct ConfigurationFile {
    pub name: String,
    /// Its text without the comments.
    code: String,
    /// In the shape of Terraform's JSON syntax; null if it cannot be read.
    pub body: Value,
}

/// The Terraform files of a module, in the order of their names.
pub fn configuration(dir: &Path) -> Vec<ConfigurationFile> {
    // The catalog's data declares nothing, and would take ten times its size once parsed.
    read_files(dir, |name| is_terraform(name) && name != CATALOG_PARTS)
}

pub fn is_terraform(name: &str) -> bool {
    let stem = name.trim_end_matches(".json");
    !name.starts_with('.') && (stem.ends_with(".tf") || stem.ends_with(".tofu"))
}

/// Whether Terraform loads this variable file of a root by itself.
pub fn is_loaded_values(name: &str) -> bool {
    let stem = name.trim_end_matches(".json");
    stem == "terraform.tfvars" || stem.ends_with(".auto.tfvars")
}

fn read_files(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<ConfigurationFile> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let names =
        entries.filter_map(|it| it.file_name().into_string().ok()).filter(|it| is_wanted(it));
    let read = |name: String| {
        let text = fs::read_to_string(dir.join(&name)).ok();
        let read = text.and_then(|text| match name.ends_with(".json") {
            true => Some((serde_json::from_str(&text).ok()?, text)),
            false => hcl2::body(&text).ok().map(|it| (it.to_json().into(), it.expressions(&text))),
        });
        let (body, code) = read.unwrap_or_default();
        ConfigurationFile { name, code, body }
    };
    BTreeSet::from_iter(names).into_iter().map(read).collect()
}

impl Declarations {
    pub fn of(dir: &Path) -> Self {
        let mut files = configuration(dir);
        // An override file has the last word on the backend.
        files.sort_by_key(|file| file.name.contains("override."));
        let mut declared = Self {
            is_whole: files.iter().all(|file| !file.body.is_null()),
            is_empty: files.is_empty(),
            ..Self::default()
        };
        for ConfigurationFile { code, body, .. } in &files {
            declared.add_blocks(body);
            declared.add_paths(code);
        }
        declared
    }

    /// As `of`, with `secrets`.
    pub fn of_root(dir: &Path) -> Self {
        let values = read_files(dir, is_loaded_values);
        let secrets = values.iter().flat_map(|file| secrets_in("", &file.body)).collect();
        Self { secrets, ..Self::of(dir) }
    }

    /// What it calls or reads by a path that starts with `..`.
    pub fn paths_outside(&self) -> impl Iterator<Item = &PathBuf> {
        self.calls.iter().chain(&self.reads).filter(|path| path.starts_with(".."))
    }

    fn add_blocks(&mut self, file: &Value) {
        self.variables.extend(labelled(&file["variable"]).map(|(name, _)| name.clone()));
        let sources = labelled(&file["module"]).filter_map(|(_, call)| call["source"].as_str());
        let local = sources.filter(|source| is_local_source(source));
        self.calls.extend(local.map(|source| without_dots(source.as_ref())));
        for settings in blocks(&file["terraform"]) {
            let required = labelled(&settings["required_providers"]);
            let aliases = required.flat_map(|(_, it)| blocks(&it["configuration_aliases"]));
            self.aliases.extend(aliases.filter_map(hcl2::first_line).map(str::to_owned));
            self.encrypts |= !settings["encryption"].is_null();
            let cloud = blocks(&settings["cloud"]).iter().map(|body| ("cloud", body));
            for (kind, body) in
                labelled(&settings["backend"]).map(|(kind, it)| (&**kind, it)).chain(cloud)
            {
                if let Some(arguments) = body.as_object().cloned() {
                    self.backend = Some(Backend { kind: kind.to_owned(), arguments });
                }
            }
        }
    }

    pub fn add_paths(&mut self, text: &str) {
        static READ: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?:file[a-z0-9]*)\([ \n]*\\?"(\$\{path\.[a-z]+\}/)?([^"$\\\n]*)(\$)?"#)
        });
        static UPWARDS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r#"(path\.module(?:\}/|, *\\?"))?((?:\.\./)+)([^"$*?{/\\ \r\n]*)(\$)?"#,
                r#"|/\.\.\\?"|dirname\(path\."#
            ))
        });
        for found in READ.captures_iter(text) {
            let (path, is_computed) = (&found[2], found.get(3).is_some());
            let path =
                if is_computed { path.rsplit_once('/').map_or("", |(dir, _)| dir) } else { path };
            let is_in_module = found.get(1).is_some_and(|it| it.as_str().contains("module"));
            let reads = if is_in_module { &mut self.reads } else { &mut self.reads_from_root };
            let path = without_dots(path.as_ref());
            reads.extend(Some(path).filter(|it| it.is_relative() && it.file_name().is_some()));
        }
        for found in UPWARDS.captures_iter(text) {
            let levels = found.get(2).map_or(1, |dots| dots.len() / "../".len());
            let (levels, start) = match found.get(3).map_or("", |name| name.as_str()) {
                ".." => (levels + 1, String::new()),
                name => (levels, name.to_owned()),
            };
            let is_written_out = found.get(1).is_some() && found.get(4).is_none();
            self.mentions.insert(Mention { levels, start, is_written_out });
        }
    }
}

/// A block that repeats is a list.
pub fn blocks(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn labelled(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let labels = blocks(value).iter().filter_map(Value::as_object).flatten();
    labels.flat_map(|(label, value)| blocks(value).iter().map(move |block| (label, block)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paths_that_functions_read_are_found_as_far_as_they_are_written_out() {
        let mut declared = Declarations::default();
        declared.add_paths(
            r#"a = templatefile("${path.module}/../tpl/${var.kind}.cfg", {})
               b = filebase64("${path.module}/./key"), file("notes.txt"), file("/etc/hosts")
               c = file("${path.module}/../../${var.name}"), "sh ${path.module}/../run.sh now""#,
        );
        assert_eq!(declared.reads, ["../tpl", "key"].map(PathBuf::from).into());
        assert_eq!(declared.reads_from_root, ["notes.txt".into()].into());
        let mentions =
            declared.mentions.iter().map(|it| (it.levels, &*it.start, it.is_written_out));
        assert_eq!(
            Vec::from_iter(mentions),
            [(1, "run.sh", true), (1, "tpl", true), (2, "", false)]
        );
    }
}
