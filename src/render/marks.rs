//! Tells Terraform which of the module's arguments are sensitive, so that it hides whatever the
//! module derives from them.
//!
//! A mark is set as deep in a value as is known, since Terraform refuses a `for_each` over a marked
//! map but not over a map of marked values. The marks are in the `module` block itself: if an
//! override file had them, Terraform would no longer refuse a misspelt argument of that block.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::RenderError;
use super::literal::{self, Identifier};
use crate::sensitive::Place;
use crate::task::{Inputs, Outputs, Purpose, Task};

/// Terraform's time grows with the square of a value's marks, so a value with more is marked whole.
const MAX_PER_VALUE: usize = 100;

/// A part of a variable that is sensitive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Mark {
    /// The variable's name, and then a key for each level.
    path: Vec<String>,
}

pub type Marks = BTreeSet<Mark>;

impl Mark {
    fn new(path: &[&str]) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect() }
    }

    /// The name of the variable that it is in, or of the other task's output.
    pub fn value(&self) -> String {
        if self.path[0] == Outputs::VARIABLE { self.path.join(".") } else { self.path[0].clone() }
    }
}

pub fn of(task: &Task, inputs: &Inputs) -> Marks {
    let mut marks = Marks::new();
    // A root declares for itself which of its variables are sensitive. Marks reach only its inputs.
    if task.root.is_some() && task.expressions.is_none() {
        return marks;
    }
    let is_input =
        |name: &String| task.expressions.as_ref().is_some_and(|it| it.contains_key(name));
    // A mark spreads to outputs, and a machine's `instance_id` cannot be sensitive.
    for (name, value) in task
        .variables
        .iter()
        .filter(|(name, _)| task.purpose == Purpose::Catalog && !is_input(name))
    {
        let mut guessed = Vec::new();
        guess(Place::named(name).only_if_sure(), &mut vec![name], value, &mut guessed);
        if task.sensitive_variables.contains(name) || guessed.len() > MAX_PER_VALUE {
            guessed = vec![Mark::new(&[name])];
        }
        marks.extend(guessed);
    }
    for (source, outputs) in inputs.outputs() {
        let names = outputs.sensitive.iter().filter(|name| outputs.values.contains_key(*name));
        marks.extend(names.map(|name| Mark::new(&[Outputs::VARIABLE, source.as_str(), name])));
    }
    marks
}

/// Passes over lists: one such as `ssh_keys` is most often turned into the keys of a `for_each`.
fn guess<'a>(place: Place, path: &mut Vec<&'a str>, value: &'a Value, marks: &mut Vec<Mark>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        path.push(key);
        guess(place.inside(key), path, value, marks);
        path.pop();
    }
    marks.extend(place.secret_parts(value).map(|_| Mark::new(path)));
}

/// For each variable that has a mark, the expression that gives it to the module.
pub fn expressions(marks: &Marks) -> Result<BTreeMap<&str, String>, RenderError> {
    let paths = Vec::from_iter(marks.iter().map(|mark| &mark.path[..]));
    let expression = |(name, paths): (_, Vec<&[String]>)| {
        Ok((name, marked(&format!("var.{}", Identifier::new(name)?.as_str()), &paths)?))
    };
    by_first_key(&paths).into_iter().map(expression).collect()
}

/// An expression for `reference` with a mark at each of `paths`.
fn marked(reference: &str, paths: &[&[String]]) -> Result<String, RenderError> {
    if paths.iter().any(|path| path.is_empty()) {
        // Before 0.15 Terraform has no such function.
        return Ok(format!("try(sensitive({reference}), {reference})"));
    }
    let mut entries = Vec::new();
    for (key, paths) in by_first_key(paths) {
        let key = literal::expression(key, &key.into(), 0)?;
        entries.push(format!("{key} = {}", marked(&format!("{reference}[{key}]"), &paths)?));
    }
    Ok(format!("merge({reference}, {{ {} }})", entries.join(", ")))
}

fn by_first_key<'a>(paths: &[&'a [String]]) -> BTreeMap<&'a str, Vec<&'a [String]>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, rest) in paths.iter().filter_map(|path| path.split_first()) {
        groups.entry(key.as_str()).or_default().push(rest);
    }
    groups
}
