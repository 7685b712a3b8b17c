//! Says which task last applied a state. It is written into the state as a root output, so a
//! tfsync that has no record of that apply can still tell its own state from another's, and an
//! edit from a change of the catalog. It holds no secret, and no change of the catalog changes it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Digest, Feed, Input, Inputs, Pattern, Provider, Selector, Subject, Task};
use crate::sensitive::{redact, redact_urls};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub format: u32,
    pub module: ModuleIdentity,
    /// A short digest of the arguments, the variables and the providers' settings.
    pub settings: u32,
    /// What the task asks its catalogs for, each with a short digest of the query's options.
    pub watches: BTreeMap<String, u32>,
    /// `None` if `tfsync run` made the apply.
    pub daemon: Option<DaemonIdentity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ModuleIdentity {
    /// As the task has it, without any credential.
    pub source: String,
    pub version: Option<String>,
    /// The start of the digest of a local module's files.
    pub contents: Option<String>,
    /// How many files a local module has.
    pub files: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DaemonIdentity {
    /// A short digest of its store's key. The members of a cluster share it.
    pub store: u32,
    /// Its cluster's name, or else its `id` if that is configured.
    pub name: Option<String>,
    /// Its host and working directory, unless it is in a cluster.
    pub place: Option<(String, String)>,
}

const SERVICE: &str = "service ";
const SERVICES: &str = "services matching ";
const KEYS: &str = "keys at ";

impl Signature {
    pub const FORMAT: u32 = 1;
    /// The name of the root output.
    pub const OUTPUT: &str = "tfsync_signature";

    /// `contents` are the digest and the number of a local module's files. `has_secrets` saves the
    /// search for secrets in variables that are known to have none.
    pub fn of(task: &Task, contents: Option<(Digest, usize)>, has_secrets: bool) -> Self {
        let variables = match has_secrets {
            true => Digest::of(&Vec::from_iter(task.variables.iter().map(|(name, value)| {
                let is_declared = task.sensitive_variables.contains(name);
                (name, if is_declared { shape(value) } else { redact(name, value) })
            }))),
            false => task.variables.digest(),
        };
        let provider = |it: &Provider| (it.id.clone(), redact("", &it.arguments.clone().into()));
        let providers = Vec::from_iter(task.providers.iter().map(provider));
        let arguments = redact("", &task.arguments.clone().into());
        let feeds =
            task.inputs.iter().flat_map(|input| input.feeds.iter().map(move |it| (input, it)));
        let mut watches = BTreeMap::new();
        for (input, feed) in feeds {
            let (subjects, options) = watched(input, feed);
            for subject in subjects {
                let other = watches.remove(&subject);
                watches.insert(subject, other.map_or(options, |other: u32| other ^ options));
            }
        }
        Self {
            format: Self::FORMAT,
            module: ModuleIdentity {
                source: redact_urls(&task.module).into_owned(),
                version: task.version.clone(),
                contents: contents.map(|(digest, _)| ModuleIdentity::shorten(digest)),
                files: contents.map(|(_, files)| files),
            },
            settings: Digest::of(&(arguments, variables, providers, task.output_sources())).short(),
            watches,
            daemon: None,
        }
    }

    /// The parts of the task that differ from those of `before`, in words.
    pub fn edits_since(&self, before: &Self) -> Vec<&'static str> {
        let parts = [
            (self.module != before.module, "module"),
            (self.settings != before.settings, "variables or settings"),
            (self.watches != before.watches, "query"),
        ];
        parts.into_iter().filter_map(|(differs, part)| differs.then_some(part)).collect()
    }

    /// Whether the task still asks for all that it asked for `before`.
    pub fn asks_all_of(&self, before: &Self) -> bool {
        before.watches.iter().all(|(subject, options)| self.watches.get(subject) == Some(options))
    }

    /// Whether the two watch anything in common, so that one can be an edit of the other. `inputs`
    /// are this task's, and show which services its patterns stand for.
    pub fn overlaps(&self, other: &Self, inputs: &Inputs) -> bool {
        let matches_any = |signature: &Self, names: &[&str]| {
            let mut patterns =
                signature.subjects(SERVICES).filter_map(|it| it.parse::<Pattern>().ok());
            patterns.any(|pattern| names.iter().any(|name| pattern.is_match(name)))
        };
        let is_nested = |one: &str, two: &str| one.starts_with(two) || two.starts_with(one);
        let own_names = || {
            let present = inputs.services().into_values().map(|(instance, _)| &*instance.name);
            Vec::from_iter(present.chain(self.subjects(SERVICE)))
        };
        self.watches.is_empty()
            || other.watches.is_empty()
            || self.watches.keys().any(|subject| other.watches.contains_key(subject))
            || self.subjects(KEYS).any(|one| other.subjects(KEYS).any(|two| is_nested(one, two)))
            || matches_any(self, &Vec::from_iter(other.subjects(SERVICE)))
            || other.subjects(SERVICES).next().is_some() && matches_any(other, &own_names())
    }

    fn subjects(&self, kind: &'static str) -> impl Iterator<Item = &str> {
        self.watches.keys().filter_map(move |subject| subject.strip_prefix(kind))
    }
}

/// All that may be known of a sensitive value: how many parts it has.
fn shape(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(entries) => entries.values().map(shape).collect(),
        _ => Value::Null,
    }
}

/// What a feed asks for, and the digest of how it asks.
fn watched(input: &Input, Feed { query, user_meta, key_suffix }: &Feed) -> (Vec<String>, u32) {
    let (subjects, options): (_, Value) = match &query.subject {
        Subject::Services { select: Selector::Names(names), filter } => {
            (names.iter().map(|name| format!("{SERVICE}{name}")).collect(), json!(filter))
        }
        Subject::Services { select: Selector::Regexp(pattern), filter } => {
            (vec![format!("{SERVICES}{pattern}")], json!(filter))
        }
        Subject::CatalogServices { regexp, node_meta } => {
            (vec![format!("{SERVICES}{regexp}")], json!(["names", node_meta]))
        }
        Subject::Kv { path, recurse } => (vec![format!("{KEYS}{path}")], json!(recurse)),
        Subject::Nodes { node_meta, filter } => {
            (vec!["nodes".to_owned()], json!([node_meta, filter]))
        }
        Subject::Occupied { .. } => Default::default(),
    };
    let place = (&query.catalog, &query.datacenter, &query.namespace, &query.objects);
    let use_of_it = (input.role.reaches_module(), user_meta, key_suffix);
    (subjects, Digest::of(&(options, place, use_of_it)).short())
}

impl ModuleIdentity {
    /// The digest of a module's files, as `contents` has it.
    pub fn shorten(contents: Digest) -> String {
        format!("{contents:?}")
    }

    /// Whether it is the same module, perhaps in another version or another directory.
    pub fn resembles(&self, other: &Self) -> bool {
        self.source.split('?').next() == other.source.split('?').next()
            || self.contents.is_some() && self.contents == other.contents
    }
}

impl fmt::Display for ModuleIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.version.iter().chain(&self.contents).try_for_each(|it| write!(f, " at {it}"))
    }
}

/// Describes the task that signed, for a person who wonders whose state it is.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a task with the module {}", self.module.source)?;
        if let Some(first) = self.watches.keys().next() {
            let more = if self.watches.len() > 1 { " and more" } else { "" };
            write!(f, " that watches {first}{more}")?;
        }
        let Some(DaemonIdentity { name, place, .. }) = &self.daemon else { return Ok(()) };
        f.write_str(", in a daemon")?;
        name.iter().try_for_each(|name| write!(f, " called {name:?}"))?;
        place.iter().try_for_each(|(host, dir)| write!(f, " on {host} in {dir}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::test_task;

    fn signature(keys: Value) -> Signature {
        Signature::of(&test_task("", keys), None, true)
    }

    fn watching(kind: &str, query: Value) -> Signature {
        signature(json!({ "condition": { kind: query } }))
    }

    #[test]
    fn only_what_can_change_a_plan_is_an_edit_and_no_secret_is() {
        let with = |size: u8, password: &str| json!({ "arguments": { "size": size }, "variables": { "password": format!("{password:?}") } });
        let before = signature(with(1, "first-secret"));
        assert_eq!(signature(with(1, "second-secret")), before);
        assert_eq!(
            signature(with(2, "first-secret")).edits_since(&before),
            ["variables or settings"]
        );
        let harmless =
            json!({ "description": "new", "timeout": "1m", "guard": { "max_destroy": 1 } });
        assert_eq!(signature(harmless), signature(json!({})));
    }

    #[test]
    fn tasks_overlap_if_they_watch_anything_in_common() {
        let names = |names: &[&str]| watching("services", json!({ "names": names }));
        let pattern = |regexp: &str| watching("services", json!({ "regexp": regexp }));
        let keys = |path: &str| watching("consul-kv", json!({ "path": path, "recurse": true }));
        for (one, other, overlap) in [
            (names(&["web"]), names(&["web", "api"]), true),
            (names(&["web"]), pattern("^we"), true),
            (keys("app/"), keys("app/web/"), true),
            (names(&["web"]), names(&["db"]), false),
            (names(&["web"]), pattern("^db"), false),
            (names(&["web"]), keys("web"), false),
        ] {
            assert_eq!(one.overlaps(&other, &Inputs::default()), overlap, "{one} and {other}");
            assert_eq!(other.overlaps(&one, &Inputs::default()), overlap, "{other} and {one}");
        }
        assert!(names(&["web", "api"]).asks_all_of(&names(&["web"])));
        assert!(!names(&["web"]).asks_all_of(&names(&["web", "api"])));
        let filtered =
            watching("services", json!({ "names": ["web"], "filter": "v1 in Service.Tags" }));
        assert!(!filtered.asks_all_of(&names(&["web"])));
    }
}
