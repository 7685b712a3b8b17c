//! Runs a module that cannot take all of its sensitive marks, without those that it cannot take.
//!
//! Terraform refuses a `for_each` over a sensitive value, and only Terraform can tell whether a
//! module has one. It says so while it plans, before it changes anything. Such a value is then
//! passed unmarked, and is still masked as text.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use regex::Regex;

use super::{Prepared, RunError};
use crate::driver::{DriverError, Job};
use crate::render::{Mark, Marks, RootModule};
use crate::task::Digest;

/// The marks that each module has refused, by the module's digest, so that later runs start without them.
#[derive(Clone, Default)]
pub struct RefusedMarks(Arc<Mutex<HashMap<Digest, Marks>>>);

impl RefusedMarks {
    /// Calls `command` with the run's job, and as many of its marks as the module takes.
    pub(super) async fn run<T, F: Future<Output = Result<T, DriverError>>>(
        &self,
        Prepared { job, module, .. }: &Prepared<'_>,
        command: impl Fn(Job) -> F,
    ) -> Result<T, RunError> {
        let known = self.all().get(module).cloned().unwrap_or_default();
        let mut refused = known.clone();
        loop {
            let marks = &job.root.marks - &refused;
            let root = match marks == job.root.marks {
                true => job.root.clone(),
                false => {
                    Arc::new(RootModule::clone(&job.root).with_marks(&job.task, marks.clone())?)
                }
            };
            let result = command(Job { root, ..job.clone() }).await;
            let refusal = result.as_ref().err().and_then(refusal);
            match refusal {
                Some(diagnostics) if !marks.is_empty() => {
                    let dropped = suspects(&marks, diagnostics);
                    job.transcript.push(&format!("Trying again, unmarked: {}\n", names(&dropped)));
                    refused.extend(dropped);
                }
                // With every mark gone, the module fails for a reason of its own.
                Some(_) => return Ok(result?),
                None => {
                    if refused != known {
                        tracing::warn!(
                            task_name = %job.task.name, values = names(&(&refused - &known)),
                            "the module uses sensitive values where Terraform allows none, as in a \
                             `for_each`; they are masked as text only"
                        );
                        self.all().entry(*module).or_default().extend(refused);
                    }
                    return Ok(result?);
                }
            }
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Digest, Marks>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The errors, if they are about a sensitive value in a place that takes none.
fn refusal(error: &DriverError) -> Option<&str> {
    static REFUSES: LazyLock<Regex> = LazyLock::new(|| {
        let words = "derived from sensitive values|refers to sensitive values|value is marked|\
                     (?:cannot|must not) be sensitive|Invalid dynamic for_each value";
        Regex::new(&words.replace(' ', r"\s+")).expect("the pattern is valid")
    });
    error.own_diagnostics().filter(|diagnostics| REFUSES.is_match(diagnostics))
}

/// The marks that are the likeliest cause, and at least one: those that the errors name, else
/// those on collections, else all.
fn suspects(marks: &Marks, diagnostics: &str) -> Marks {
    let is_named = |name: &String| {
        [format!(".{name}"), format!("[\"{name}\"]")].iter().any(|reference| {
            let mut rests = diagnostics.split(reference.as_str()).skip(1);
            rests.any(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
        })
    };
    let tests: [&dyn Fn(&Mark) -> bool; 4] = [
        &|mark| mark.path.last().is_some_and(is_named),
        &|mark| mark.is_collection,
        &|mark| mark.path.first().is_some_and(is_named),
        &|_| true,
    ];
    let found = tests.map(|test| Marks::from_iter(marks.iter().filter(|it| test(it)).cloned()));
    found.into_iter().find(|marks| !marks.is_empty()).unwrap_or_default()
}

fn names(marks: &Marks) -> String {
    Vec::from_iter(marks.iter().map(|mark| mark.path.join("."))).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fewest_marks_are_suspected() {
        let mark = |path: &str, is_collection| Mark {
            path: path.split('.').map(str::to_owned).collect(),
            is_collection,
        };
        let scalars = [mark("key", false), mark("db.password", false)];
        let all = Marks::from_iter(scalars.iter().cloned().chain([mark("outputs.up.users", true)]));
        for (marks, diagnostics, expected) in [
            (&all, "for_each = toset([var.key])", "key"),
            (&all, r#"for_each = var.outputs["up"]["users"]"#, "outputs.up.users"),
            (&all, "for_each = local.keys", "outputs.up.users"),
            (&scalars.clone().into(), "for_each = toset(values(var.db))", "db.password"),
            (&scalars.clone().into(), "for_each = local.keys", "db.password, key"),
        ] {
            assert_eq!(names(&suspects(marks, diagnostics)), expected, "{diagnostics}");
        }
    }
}
