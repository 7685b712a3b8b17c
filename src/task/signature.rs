//! Says which task last applied a state. It is written into the state as a root output, so a
//! tfsync that has no record of that apply can still tell its own state from another's, and an
//! edit from a change of the catalog. It holds no secret, and only that of a slice changes with the catalog.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Digest, Generated, InstanceEndpoint, Provider, Task, Watches, redact_expressions};
use crate::sensitive::{redact, redact_urls};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub format: u32,
    pub module: ModuleIdentity,
    /// A short digest of the arguments, the variables, the inputs and the providers' settings.
    pub settings: u32,
    pub watches: Watches,
    /// `None` if `tfsync run` made the apply.
    pub daemon: Option<DaemonIdentity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    /// The key and the endpoint of each instance in the state, if it is one of the task's slices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice: Option<Vec<(String, InstanceEndpoint)>>,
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
    /// The commit that a Git source's branch or tag stood for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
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

impl Signature {
    pub const FORMAT: u32 = 1;
    /// The name of the root output.
    pub const OUTPUT: &str = "tfsync_signature";

    /// `has_secrets` saves the search for secrets in variables that are known to have none.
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
        let mut settings = Digest::of(&(arguments, variables, providers, task.output_sources()));
        if let Some(expressions) = task.expressions.clone() {
            settings = Digest::of(&(settings, redact_expressions(&expressions.into())));
        }
        Self {
            format: Self::FORMAT,
            module: ModuleIdentity::of(task, contents),
            settings: settings.short(),
            watches: Watches::of(task),
            daemon: None,
            generated: task.generated.clone(),
            slice: None,
        }
    }

    /// Whether the task has the source and the settings that signed, whatever the module's files are now.
    pub fn has_settings_of(&self, task: &Task) -> bool {
        [true, false].into_iter().map(|has_secrets| Self::of(task, None, has_secrets)).any(|it| {
            (it.settings, &it.module.source, &it.module.version)
                == (self.settings, &self.module.source, &self.module.version)
        })
    }

    pub fn of_slice(self, members: Vec<(String, InstanceEndpoint)>) -> Self {
        Self { slice: Some(members), ..self }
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
}

/// All that may be known of a sensitive value: how many parts it has.
fn shape(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(entries) => entries.values().map(shape).collect(),
        _ => Value::Null,
    }
}

impl ModuleIdentity {
    /// `contents` are the digest and the number of a local module's files.
    pub fn of(task: &Task, contents: Option<(Digest, usize)>) -> Self {
        Self {
            source: redact_urls(task.source()).into_owned(),
            version: task.version.clone(),
            contents: contents.map(|(digest, _)| Self::shorten(digest)),
            files: contents.map(|(_, files)| files),
            commit: None,
        }
    }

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
        let mut exact = self.version.iter().chain(&self.contents).chain(&self.commit);
        exact.try_for_each(|it| write!(f, " at {it}"))
    }
}

/// Describes the task that signed, for a person who wonders whose state it is.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a task with the module {}", self.module.source)?;
        self.watches.summary().iter().try_for_each(|it| write!(f, " that watches {it}"))?;
        let Some(DaemonIdentity { name, place, .. }) = &self.daemon else { return Ok(()) };
        f.write_str(", in a daemon")?;
        name.iter().try_for_each(|name| write!(f, " called {name:?}"))?;
        place.iter().try_for_each(|(host, dir)| write!(f, " on {host} in {dir}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::test_task;

    fn signature(keys: Value) -> Signature {
        Signature::of(&test_task("", keys), None, true)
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
}
