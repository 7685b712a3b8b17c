//! A task and its inputs to a Terraform root module, through `templates/`. A pure function.
//!
//! The module keeps what CTS's has in the places that state depends on: the module block is named
//! after the task, and providers are default configurations that it inherits.

mod error;
mod literal;
mod marks;
mod providers;
mod task_variables;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tera::{Context, Tera};

pub use self::error::RenderError;
pub use self::literal::expression;
use self::literal::{Attribute, Identifier};
pub use self::marks::{Mark, Marks};
use self::providers::ProviderBlock;
use self::variables::FedVariable;
use crate::builtin;
use crate::config::Backend;
use crate::task::{Inputs, MachineSet, Purpose, Secret, Signature, Task, Values};

const MAIN: &str = "main.tf";
const VARIABLES: &str = "variables.tf";
const CATALOG_VALUES: &str = "terraform.tfvars";
pub const CATALOG_PARTS: &str = "catalog_override.tf.json";
const PROVIDER_VALUES: &str = "providers.auto.tfvars";
const NESTED_PROVIDERS: &str = "providers.nested.tf.json";
const TASK_VARIABLES: &str = "variables.module.tf";
pub const TASK_VALUES: &str = "variables.auto.tfvars";
const SIGNATURE: &str = "tfsync.signature.tf";
/// A task's directory may have it from an earlier release. It would override the providers.
const FORMER_NESTED_PROVIDERS: &str = "providers_override.tf.json";

const FILE_NAMES: [&str; 10] = [
    MAIN,
    VARIABLES,
    CATALOG_VALUES,
    CATALOG_PARTS,
    PROVIDER_VALUES,
    NESTED_PROVIDERS,
    TASK_VARIABLES,
    TASK_VALUES,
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
    /// What `main.tf` is rendered from, and its text without any mark.
    unmarked_main: Arc<(Context, String)>,
}

#[derive(Clone)]
pub struct RootFile {
    /// Its path from the root.
    pub name: &'static str,
    pub text: String,
    pub secrecy: Secrecy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Public,
    /// It may hold credentials.
    Private,
}

impl RootModule {
    pub fn with_marks(mut self, marks: Marks) -> Result<Self, RenderError> {
        let mut context = self.unmarked_main.0.clone();
        context.insert("marked", &marks::expressions(&marks)?);
        for main in self.files.iter_mut().filter(|file| file.name == MAIN) {
            main.text = TEMPLATES.render(MAIN, &context)?;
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
            self.files.push(RootFile { name: SIGNATURE, text, secrecy: Secrecy::Public });
        }
        Ok(Self { signature: signature.cloned(), ..self })
    }

    /// The text that one of its files has without the marks, which change nothing that is built.
    pub fn unmarked_text<'a>(&'a self, file: &'a RootFile) -> &'a str {
        if file.name == MAIN { &self.unmarked_main.1 } else { &file.text }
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
        Purpose::Catalog => variables::fed(inputs)?,
        Purpose::Machine => variables::Fed::default(),
    };
    let providers = task.providers.iter().map(|provider| ProviderBlock::new(provider, task));
    let providers: Vec<ProviderBlock> = providers.collect::<Result<_, _>>()?;
    let task_values = task_variables::task_values(task, inputs)?;
    let context = context(task, site, &fed.variables, &task_values, &providers)?;

    let configuration = |name: &'static str, secrecy: Secrecy| -> Result<RootFile, RenderError> {
        Ok(RootFile { name, text: TEMPLATES.render(name, &context)?, secrecy })
    };
    let values = |name: &'static str, values: &Values, secrecy| -> Result<RootFile, RenderError> {
        let mut context = context.clone();
        context.insert("values", &Attribute::all(values, 0)?);
        Ok(RootFile { name, text: TEMPLATES.render("tfvars", &context)?, secrecy })
    };
    let provider_values: Values = providers.iter().map(ProviderBlock::setting).collect();
    let mut files = vec![
        // A backend's credentials can be nowhere else: its block takes no variables.
        configuration(MAIN, Secrecy::Private)?,
        configuration(VARIABLES, Secrecy::Public)?,
        values(CATALOG_VALUES, &fed.values, Secrecy::Public)?,
        values(PROVIDER_VALUES, &provider_values, Secrecy::Private)?,
    ];
    if !fed.in_parts.is_empty() {
        files.push(RootFile { name: CATALOG_PARTS, text: fed.in_parts, secrecy: Secrecy::Public });
    }
    if let Some(text) = providers::nested_blocks(&providers) {
        files.push(RootFile { name: NESTED_PROVIDERS, text, secrecy: Secrecy::Public });
    }
    if !task_values.is_empty() {
        files.push(configuration(TASK_VARIABLES, Secrecy::Public)?);
        files.push(values(TASK_VALUES, &task_values, Secrecy::Private)?);
    }
    for &(name, text) in builtin::find(&task.module).iter().flat_map(|module| module.files) {
        files.push(RootFile { name, text: text.to_owned(), secrecy: Secrecy::Public });
    }
    let env = task.providers.iter().flat_map(|provider| provider.env.clone()).collect();
    let private_values = provider_values.into_iter().chain(task_values).collect();
    let of_outputs = inputs.outputs().values().flat_map(|outputs| outputs.secrets());
    let secrets = task.secrets().chain(of_outputs).collect();
    let unmarked_main = Arc::new((context, files[0].text.clone()));
    let (marks, signature) = Default::default();
    let root = RootModule { files, private_values, env, secrets, marks, signature, unmarked_main };
    let marks = marks::of(task, inputs);
    if marks.is_empty() { Ok(root) } else { root.with_marks(marks) }
}

/// All that the templates see. Each piece is an [`Identifier`], an [`Attribute`] or a comment line,
/// so a template cannot paste a user's text as code.
fn context(
    task: &Task,
    site: &Site,
    fed: &[FedVariable],
    task_values: &Values,
    providers: &[ProviderBlock],
) -> Result<Context, RenderError> {
    let task_variables = task_values.keys().map(|name| Identifier::new(name));
    let task_variables: Vec<Identifier> = task_variables.collect::<Result<_, _>>()?;
    let requirements = task.providers.iter();
    let requirements: Values =
        requirements.filter_map(|one| Some((one.name.clone(), one.requirement.clone()?))).collect();
    let source = match builtin::find(&task.module) {
        Some(_) => format!("./{}", builtin::DIR),
        None => site.source.clone(),
    };
    let mut module = Values::from_iter([("source".to_owned(), json!(source))]);
    module.extend(task.version.iter().map(|version| ("version".to_owned(), json!(version))));
    module.extend(builtin::named_services(task));
    module.extend(task.arguments.clone());
    let description = task.description.split(char::is_control).filter(|line| !line.is_empty());

    let backend = |Backend { kind, arguments }: &Backend| -> Result<Value, RenderError> {
        Ok(json!({ "kind": Identifier::new(kind)?, "arguments": Attribute::all(arguments, 2)? }))
    };

    Ok(Context::from_serialize(&json!({
        "task": task.state_name(),
        "description": Vec::from_iter(description),
        "requirements": Attribute::all(&requirements, 2)?,
        "backend": site.backend.map(backend).transpose()?,
        "providers": providers,
        "sensitive_variables": site.sensitive_variables,
        "module": Attribute::all(&module, 1)?,
        "fed": fed,
        "attributes": task.extra_attributes(),
        "exports_outputs": task.links.exports_outputs,
        "task_variables": task_variables,
        "marked": {},
        "secret_variable": (task.purpose == Purpose::Machine).then_some(MachineSet::PASSWORD),
    }))?)
}
