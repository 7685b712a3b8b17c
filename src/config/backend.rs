//! Where Terraform keeps state, and what tfsync must know of each kind of backend.

use serde_json::Value;

use crate::task::{TaskName, Values};

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub kind: String,
    /// With the defaults of the Consul backend filled in. They may hold secrets.
    pub arguments: Values,
}

impl Backend {
    /// The backends that have workspaces, since each task keeps its state in one.
    pub(super) const KINDS: &[&str] = &[
        "azurerm",
        "consul",
        "cos",
        "gcs",
        "kubernetes",
        "local",
        "manta",
        "oci",
        "oss",
        "pg",
        "remote",
        "s3",
    ];

    /// Whether Terraform takes this setting as a block. HCL 1 cannot tell a block from a map.
    pub fn is_block(&self, name: &str) -> bool {
        matches!(
            (self.kind.as_str(), name),
            ("remote", "workspaces") | ("kubernetes", "exec") | ("cos" | "oss", "assume_role")
        )
    }

    /// Whether `init` can use the workspace `default` without harm. The other backends lock it and
    /// write a state there, or have no such workspace.
    pub fn has_free_default(&self) -> bool {
        ["local", "consul", "pg", "s3"].contains(&self.kind.as_str())
    }

    /// Says why the backend cannot have a workspace of this name, if it cannot.
    pub(super) fn check_workspace(&self, name: &TaskName) -> Result<(), String> {
        let (name, kind) = (name.as_str(), self.kind.as_str());
        let workspaces = self.arguments.get("workspaces").unwrap_or(&Value::Null);
        let prefix = workspaces["prefix"].as_str();
        let is_label = name.len() <= 63
            && !name.contains(|it: char| it == '_' || it.is_ascii_uppercase())
            && !name.ends_with('-');
        let rule = match kind {
            _ if !name.is_ascii() => "ASCII".to_owned(),
            "kubernetes" if !is_label => {
                "up to 63 lower-case letters, digits and `-`, with no `-` at the end".to_owned()
            }
            "remote" if prefix.is_none() && workspaces["name"].is_string() && name != "default" => {
                "`default`, unless `workspaces` has a `prefix` in place of its `name`".to_owned()
            }
            "remote"
                if prefix.is_some_and(|it| name == "default" || it.len() + name.len() > 90) =>
            {
                "up to 90 characters with the `prefix`, and not `default`".to_owned()
            }
            _ => return Ok(()),
        };
        Err(format!("with the `{kind}` backend, the name of a workspace must be {rule}"))
    }

    /// Which state it names, without how this machine gets there: each has its own Consul agent.
    pub fn anywhere(&self) -> (&str, Values) {
        const ROUTE: [&str; 7] =
            ["address", "scheme", "ca_file", "cert_file", "key_file", "access_token", "http_auth"];
        let mut arguments = self.arguments.clone();
        arguments.retain(|key, _| self.kind != "consul" || !ROUTE.contains(&key.as_str()));
        (&self.kind, arguments)
    }

    /// What to do, if the backend is known to let two applies in at once.
    pub(super) fn cannot_lock(&self) -> Option<&'static str> {
        let is = |key: &str, wanted: bool| {
            self.arguments
                .get(key)
                .is_some_and(|it| *it == wanted || it.as_str() == Some(&wanted.to_string()))
        };
        let has = |key: &str| self.arguments.contains_key(key);
        match self.kind.as_str() {
            "local" => Some("`local` is on one machine; choose another backend"),
            "consul" if is("lock", false) => Some("remove `lock = false`"),
            "s3" if !has("dynamodb_table") && !is("use_lockfile", true) => {
                Some("set `use_lockfile = true`")
            }
            "oss" if !has("tablestore_table") => Some("set `tablestore_table`"),
            _ => None,
        }
    }
}
