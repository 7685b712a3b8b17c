//! Why a root module cannot be written.

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(
        "{} has the keys {first:?} and {second:?} ({} and {}), which Terraform takes for one key \
         because it normalises Unicode; rename one of them",
        subscripts(.path), .first.escape_default(), .second.escape_default()
    )]
    KeysCollide { path: Vec<String>, first: String, second: String },
    #[error("{0:?} cannot be a name in Terraform: use letters, digits, `_` and `-`")]
    NotAName(String),
    #[error(
        "`outputs` carries the outputs of other tasks; give the task's own variable another name"
    )]
    OutputsTaken,
    #[error("the input `{0}` is not one Terraform expression")]
    NotAnExpression(String),
    #[error("a built-in template failed: {0}")]
    Template(#[from] tera::Error),
}

impl RenderError {
    /// Adds the enclosing key to the error's path, on its way out of a nested value.
    pub(super) fn within(mut self, key: &str) -> Self {
        if let Self::KeysCollide { path, .. } = &mut self {
            path.insert(0, key.to_owned());
        }
        self
    }
}

fn subscripts(path: &[String]) -> String {
    let keys = path.iter().skip(1).map(|key| format!("[{key:?}]"));
    path.first().cloned().into_iter().chain(keys).collect()
}
