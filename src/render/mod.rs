//! A task and its inputs to a Terraform root module, through `templates/`. A pure function.
//!
//! The module keeps what CTS's has in the places that state depends on: the module block is named
//! after the task, and providers are default configurations that it inherits.
//!
//! A task with a `root` has its own root module. What is rendered for it only computes its inputs.

mod backend;
mod error;
mod expressions;
mod literal;
mod main_file;
mod marks;
mod origins;
mod providers;
mod task_variables;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tera::{Context, Tera};

pub use self::error::RenderError;
use self::literal::Attribute;
pub use self::literal::expression;
use self::main_file::MainFile;
pub use self::marks::{Mark, Marks};
use self::providers::ProviderBlock;
use crate::builtin;
use crate::config::Backend;
use crate::task::{Inputs, Purpose, Secret, Signature, Task, Values};

const MAIN: &str = "main.tf";
const VARIABLES: &str = "variables.tf";
const CATALOG_VALUES: &str = "terraform.tfvars";
pub const CATALOG_PARTS: &str = "catalog_override.tf.json";
const PROVIDER_VALUES: &str = "providers.auto.tfvars";
const NESTED_PROVIDERS: &str = "providers.nested.tf.json";
const TASK_VARIABLES: &str = "variables.module.tf";
pub const TASK_VALUES: &str = "variables.auto.tfvars";
/// The variables and arguments of a task with a `root`.
pub const ROOT_VALUES: &str = "tfsync.root.tfvars";
/// Not rendered: the values of a root's inputs, a line for each in the order of their names.
pub const ROOT_INPUTS: &str = "tfsync.inputs.tfvars";
/// In place of `MAIN` for a task with a `root`, whose errors speak of its own `main.tf`.
const INPUTS_MAIN: &str = "tfsync.inputs.tf";
const SIGNATURE: &str = "tfsync.signature.tf";
/// A task's directory may have it from an earlier release. It would override the providers.
const FORMER_NESTED_PROVIDERS: &str = "providers_override.tf.json";

const FILE_NAMES: [&str; 12] = [
    MAIN,
    VARIABLES,
    CATALOG_VALUES,
    CATALOG_PARTS,
    PROVIDER_VALUES,
    NESTED_PROVIDERS,
    TASK_VARIABLES,
    TASK_VALUES,
    ROOT_VALUES,
    INPUTS_MAIN,
    SIGNATURE,
    FORMER_NESTED_PROVIDERS,
];

/// Every path that a root module's file can have, so that a driver can remove those left over.
pub fn file_names() -> impl Iterator<Item = &'static str> {
    FILE_NAMES.into_iter().chain(builtin::FILE_NAMES)
}

static TEMPLATES: LazyLock<Tera> = LazyLock::new(|| {
    let mut tera = Tera::new();
    tera.add_raw_templates([
        ("header", include_str!("../../templates/header.tera")),
        ("expressions", include_str!("../../templates/expressions.tera")),
        (INPUTS_MAIN, include_str!("../../templates/inputs.tf.tera")),
        (MAIN, include_str!("../../templates/main.tf.tera")),
        (VARIABLES, include_str!("../../templates/variables.tf.tera")),
        (TASK_VARIABLES, include_str!("../../templates/variables.module.tf.tera")),
        (SIGNATURE, include_str!("../../templates/signature.tf.tera")),
        ("tfvars", include_str!("../../templates/tfvars.tera")),
    ])
    .expect("the built-in templates parse");
    tera
});

/// What the driver decides about a root module.
pub struct Site<'a> {
    /// `None` where whatever runs Terraform holds the state.
    pub backend: Option<&'a Backend>,
    /// The task's module, as Terraform is to find it from the root, unless it is built in.
    pub source: String,
    /// The aliases of providers that the module is known to declare.
    pub aliases: Vec<String>,
    /// Whether Terraform knows `sensitive` on a variable, as it does from 0.14.
    pub sensitive_variables: bool,
    /// Whether an apply may leave the task's signature in the state.
    pub can_sign: bool,
}

#[derive(Clone)]
pub struct RootModule {
    pub files: Vec<RootFile>,
    /// What the private files of values hold, for a driver that must keep them out of its files.
    pub private_values: Values,
    /// For Terraform's environment; never written to disk.
    pub env: BTreeMap<String, Secret>,
    /// The secrets that the module is given, which can therefore end up in the state.
    pub secrets: BTreeSet<String>,
    /// What Terraform is told is sensitive.
    pub marks: Marks,
    pub signature: Option<Signature>,
    /// The variables that are computed from expressions.
    pub input_names: BTreeSet<String>,
    main: Arc<MainFile>,
}

#[derive(Clone)]
pub struct RootFile {
    /// Its path from the root.
    pub name: &'static str,
    pub text: String,
    pub secrecy: Secrecy,
    /// What stands for the text in a digest, if the text can change and mean the same.
    essence: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Public,
    /// It may hold credentials.
    Private,
}

impl RootModule {
    pub fn with_marks(mut self, marks: Marks) -> Result<Self, RenderError> {
        for main in self.files.iter_mut().filter(|file| file.name == self.main.name) {
            main.text = self.main.text(&marks)?;
        }
        Ok(Self { marks, ..self })
    }

    /// Has an apply leave this signature in the state, or none.
    pub fn signed(mut self, signature: Option<&Signature>) -> Result<Self, RenderError> {
        self.files.retain(|file| file.name != SIGNATURE);
        if let Some(signature) = signature {
            let value = expression(Signature::OUTPUT, &json!(signature).to_string().into(), 1)?;
            let context =
                Context::from_serialize(&json!({ "name": Signature::OUTPUT, "value": value }))?;
            let text = TEMPLATES.render(SIGNATURE, &context)?;
            self.files.push(RootFile::new(SIGNATURE, text, Secrecy::Public));
        }
        Ok(Self { signature: signature.cloned(), ..self })
    }

    /// Whether it is given so much that a variable travels in parts.
    pub fn has_parts(&self) -> bool {
        self.files.iter().any(|file| file.name == CATALOG_PARTS)
    }

    /// A plan of this module in JSON, with each variable that travels in parts under its own name
    /// too. Otherwise a policy that reads `variables.services` would pass the largest services unseen.
    pub fn with_whole_variables(&self, plan: Vec<u8>) -> Vec<u8> {
        let parsed =
            self.has_parts().then(|| serde_json::from_slice::<Value>(&plan).ok()).flatten();
        let Some(mut parsed) = parsed else { return plan };
        if let Some(given) = parsed.get_mut("variables").and_then(Value::as_object_mut) {
            variables::join_parts(given);
        }
        parsed.to_string().into_bytes()
    }
}

impl RootFile {
    fn new(name: &'static str, text: String, secrecy: Secrecy) -> Self {
        Self { name, text, secrecy, essence: None }
    }

    /// A text that changes only if what Terraform builds from this file may change.
    pub fn essence(&self) -> &str {
        self.essence.as_ref().unwrap_or(&self.text)
    }

    /// Whether it gives variables their values, as against being configuration.
    pub fn is_values(&self) -> bool {
        self.name.ends_with(".tfvars")
    }

    /// Whether it says where the backend and the module are, as seen from this machine.
    pub fn has_places(&self) -> bool {
        self.name == MAIN
    }

    /// Whether it has nothing but what the catalogs say.
    pub fn is_catalog_data(&self) -> bool {
        [CATALOG_VALUES, CATALOG_PARTS].contains(&self.name)
    }
}

pub fn root_module(task: &Task, inputs: &Inputs, site: &Site) -> Result<RootModule, RenderError> {
    let fed = match task.purpose {
        Purpose::Catalog => variables::fed(inputs, &task.variables)?,
        Purpose::Machine => variables::Fed::default(),
    };
    let providers = providers::blocks(task, &site.aliases)?;
    let task_values = task_variables::task_values(task, inputs)?;
    let main = MainFile::new(task, site, fed.variables, &task_values, &providers)?;
    let marks = marks::of(task, inputs);

    let configuration = |name: &'static str| -> Result<RootFile, RenderError> {
        Ok(RootFile::new(name, TEMPLATES.render(name, &main.context)?, Secrecy::Public))
    };
    let assignments = |values: Vec<Attribute>| -> Result<String, RenderError> {
        let mut context = main.context.clone();
        context.insert("values", &values);
        Ok(TEMPLATES.render("tfvars", &context)?)
    };
    let plain = |values: &Values| assignments(Attribute::all(values, 0)?);
    let as_written = |name: &'static str, values: &Values| -> Result<RootFile, RenderError> {
        let text = assignments(task_variables::as_written(task, values)?)?;
        Ok(RootFile { name, text, secrecy: Secrecy::Private, essence: Some(plain(values)?) })
    };
    let provider_values: Values = providers.iter().map(ProviderBlock::setting).collect();
    // A backend's credentials can be nowhere else: its block takes no variables.
    let main_file = RootFile::new(main.name, main.text(&marks)?, Secrecy::Private);
    let mut files = vec![
        RootFile { essence: Some(main.essence()?), ..main_file },
        configuration(VARIABLES)?,
        RootFile::new(CATALOG_VALUES, plain(&fed.values)?, Secrecy::Public),
        RootFile::new(PROVIDER_VALUES, plain(&provider_values)?, Secrecy::Private),
    ];
    if !fed.in_parts.is_empty() {
        files.push(RootFile::new(CATALOG_PARTS, fed.in_parts, Secrecy::Public));
    }
    if let Some(text) = providers::nested_blocks(&providers) {
        files.push(RootFile::new(NESTED_PROVIDERS, text, Secrecy::Public));
    }
    if !task_values.is_empty() {
        files.extend([configuration(TASK_VARIABLES)?, as_written(TASK_VALUES, &task_values)?]);
    }
    if task.root.is_some() {
        let mut values = task_values.clone();
        values.retain(|name, _| task_variables::is_passed_on(task, name));
        values.extend(task.arguments.clone());
        files.push(as_written(ROOT_VALUES, &values)?);
    }
    for &(name, text) in builtin::find(&task.module).iter().flat_map(|module| module.files) {
        files.push(RootFile::new(name, text.to_owned(), Secrecy::Public));
    }
    let of_outputs = inputs.outputs().values().flat_map(|outputs| outputs.secrets());
    Ok(RootModule {
        files,
        private_values: provider_values.into_iter().chain(task_values).collect(),
        env: task.providers.iter().flat_map(|provider| provider.env.clone()).collect(),
        secrets: task.secrets().chain(of_outputs).collect(),
        marks,
        signature: None,
        input_names: main.input_names.clone(),
        main: Arc::new(main),
    })
}
