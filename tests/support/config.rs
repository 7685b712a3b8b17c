//! Builders for the text of a configuration, with the defaults that most tests want.

use std::fmt::{self, Display};
use std::path::PathBuf;

use super::{Consul, Hcp, World, tools};

pub(super) const DEFAULT_FILE: &str = "tfsync.hcl";

/// A configuration with a free port, the pinned Terraform and no buffer period.
#[must_use = "nothing is written until `write`"]
pub struct Config<'a> {
    world: &'a World,
    terraform: Option<PathBuf>,
    hcp: Option<String>,
    buffer: String,
    driver: String,
    body: String,
}

impl World {
    pub fn config(&self) -> Config<'_> {
        let buffer = "enabled = false".to_owned();
        let (driver, body) = Default::default();
        Config { world: self, terraform: None, hcp: None, buffer, driver, body }
    }
}

impl Config<'_> {
    /// Adds top-level text.
    pub fn text(mut self, text: impl Display) -> Self {
        self.body += &format!("{text}\n");
        self
    }

    pub fn task(self, task: TaskText) -> Self {
        self.text(task)
    }

    pub fn consul(self, consul: &Consul) -> Self {
        self.consul_with(consul, "")
    }

    /// A `consul` block with the agent's address and `extra`.
    pub fn consul_with(self, consul: &Consul, extra: &str) -> Self {
        self.text(format!("consul {{\n  address = {:?}\n  {extra}\n}}", consul.address()))
    }

    pub fn file_catalog(self, path: &str) -> Self {
        self.text(format!("catalog \"file\" {{\n  path = {path:?}\n}}"))
    }

    /// Turns the buffer period on.
    pub fn buffer(mut self, min: &str, max: &str) -> Self {
        self.buffer = format!("enabled = true\n  min = {min:?}\n  max = {max:?}");
        self
    }

    /// Adds text to the `driver` block.
    pub fn driver(mut self, text: &str) -> Self {
        self.driver += &format!("  {text}\n");
        self
    }

    /// Sets the driver's `path`.
    pub fn terraform_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.terraform = Some(dir.into());
        self
    }

    /// Runs the tasks in the stand-in for HCP Terraform, with no local Terraform.
    pub fn hcp(mut self, hcp: &Hcp) -> Self {
        self.hcp = Some(hcp.settings());
        self
    }

    pub fn opentofu(self) -> Self {
        self.terraform_dir(tools::OPENTOFU.dir()).driver(r#"distribution = "opentofu""#)
    }

    /// Writes `tfsync.hcl`, which tfsync reads when no flag names another file.
    pub fn write(self) {
        self.write_to(DEFAULT_FILE);
    }

    /// Each file has a port of its own, `world.port(file)`.
    pub fn write_to(self, file: &str) {
        let Self { world, terraform, hcp, buffer, driver, body } = self;
        let port = world.port(file);
        let (kind, settings) = match hcp {
            Some(settings) => ("terraform-cloud", settings),
            None => {
                let path = terraform.unwrap_or_else(|| tools::TERRAFORM.dir());
                ("terraform", format!("path = {path:?}"))
            }
        };
        let text = format!(
            "port = {port}\n\
             buffer_period {{\n  {buffer}\n}}\n\
             driver {kind:?} {{\n  {settings}\n{driver}}}\n\
             {body}"
        );
        world.write(file, text);
    }
}

#[derive(Clone)]
pub struct TaskText {
    name: String,
    /// The line with its `module` or its `root`.
    source: String,
    condition: String,
    extra: String,
}

/// A task that gives the service `web` to the recorder module.
pub fn task(name: &str) -> TaskText {
    let (source, condition, extra) = Default::default();
    TaskText { name: name.to_owned(), source, condition, extra }
        .module("./module")
        .services(&["web"])
}

impl TaskText {
    pub fn module(self, source: &str) -> Self {
        Self { source: format!("module = {source:?}"), ..self }
    }

    pub fn root(self, dir: &str) -> Self {
        Self { source: format!("root = {dir:?}"), ..self }
    }

    pub fn services(self, names: &[&str]) -> Self {
        self.condition("services", &format!("names = {names:?}"))
    }

    /// Replaces the condition.
    pub fn condition(mut self, kind: &str, body: &str) -> Self {
        self.condition = format!("condition {kind:?} {{\n    {body}\n  }}");
        self
    }

    /// Adds text to the block.
    pub fn with(mut self, text: &str) -> Self {
        self.extra += &format!("  {text}\n");
        self
    }
}

impl Display for TaskText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, source, condition, extra } = self;
        writeln!(f, "task {{\n  name = {name:?}\n  {source}\n  {condition}\n{extra}}}")
    }
}
