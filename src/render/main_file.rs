//! `main.tf`, which is rendered again for each choice of sensitive marks, and all that the other
//! templates see.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tera::Context;

use super::backend::BackendBlock;
use super::literal::{Attribute, Identifier};
use super::marks::{self, Marks};
use super::providers::ProviderBlock;
use super::variables::FedVariable;
use super::{INPUTS_MAIN, MAIN, RenderError, Site, TEMPLATES, expressions, task_variables};
use crate::builtin;
use crate::task::{Generated, MachineSet, Purpose, Task, Values};

pub struct MainFile {
    /// Each piece is an [`Identifier`], an [`Attribute`], a checked expression or a comment line, so
    /// a template cannot paste a user's text as code.
    pub context: Context,
    pub input_names: BTreeSet<String>,
    pub name: &'static str,
    fed: Vec<FedVariable>,
    variables: Vec<Identifier>,
    generated: Option<Generated>,
}

impl MainFile {
    pub fn new(
        task: &Task,
        site: &Site,
        fed: Vec<FedVariable>,
        task_values: &Values,
        providers: &[ProviderBlock],
    ) -> Result<Self, RenderError> {
        let variables = task_values.keys().map(|name| Identifier::new(name));
        let variables: Vec<Identifier> = variables.collect::<Result<_, _>>()?;
        let passed = variables.iter().filter(|it| task_variables::is_passed_on(task, it.as_str()));
        let passed = passed.map(Identifier::as_str);
        let passed_data = fed.iter().filter(|_| task.expressions.is_none()).map(|it| it.name);
        let requirements = task.providers.iter();
        let requirements: Values = requirements
            .filter_map(|it| Some((it.name.clone(), it.requirement.clone()?)))
            .collect();
        let source = match builtin::find(&task.module) {
            Some(_) => format!("./{}", builtin::DIR),
            None => site.source.clone(),
        };
        let mut module = Values::from_iter([("source".to_owned(), json!(source))]);
        module.extend(task.version.iter().map(|version| ("version".to_owned(), json!(version))));
        module.extend(builtin::named_services(task));
        module.extend(task.arguments.clone());
        let description = task.description.split(char::is_control).filter(|line| !line.is_empty());
        let expressions = expressions::of(task, &fed)?;

        let context = Context::from_serialize(&json!({
            "task": task.state_name(),
            "description": Vec::from_iter(description),
            "requirements": Attribute::all(&requirements, 2)?,
            "backend": site.backend.map(BackendBlock::of).transpose()?,
            "providers": providers,
            "has_aliases": providers.iter().any(ProviderBlock::has_alias),
            "sensitive_variables": site.sensitive_variables,
            "module": Attribute::all(&module, 1)?,
            "fed": fed,
            "passed_data": Vec::from_iter(passed_data),
            "expressions": expressions,
            "attributes": task.extra_attributes(),
            "exports_outputs": task.links.exports_outputs,
            "task_variables": variables,
            "passed_variables": Vec::from_iter(passed),
            "secret_variable": (task.purpose == Purpose::Machine).then_some(MachineSet::PASSWORD),
        }))?;
        let input_names = expressions.iter().map(|it| it.name.as_str().to_owned()).collect();
        let name = if task.root.is_some() { INPUTS_MAIN } else { MAIN };
        Ok(Self { context, input_names, name, fed, variables, generated: task.generated.clone() })
    }

    pub fn text(&self, marks: &Marks) -> Result<String, RenderError> {
        self.render(marks, true)
    }

    /// The text without what changes nothing that is built: the marks, and the care for ephemeral outputs.
    pub fn essence(&self) -> Result<String, RenderError> {
        self.render(&Marks::new(), false)
    }

    fn render(&self, marks: &Marks, drops_ephemeral: bool) -> Result<String, RenderError> {
        let names = self.variables.iter().map(Identifier::as_str);
        let mut variables = BTreeMap::from_iter(names.map(|name| (name, format!("var.{name}"))));
        variables.extend(marks::expressions(marks)?);
        let mut context = self.context.clone();
        context
            .insert("scope", &expressions::scope(self.generated.as_ref(), &self.fed, &variables));
        context.insert("variables", &variables);
        context.insert("drops_ephemeral", &drops_ephemeral);
        Ok(TEMPLATES.render(self.name, &context)?)
    }
}
