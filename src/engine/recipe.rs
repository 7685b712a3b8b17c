//! Puts back into the recipe of a machine or an orphan the secrets that its record leaves out, such as the password
//! in a module's source.

use std::path::Path;

use serde_json::Value;

use crate::hcl2::{self, HclBlock};
use crate::sensitive::{MASK, redact};
use crate::task::{Task, TaskName, Values};

/// Takes each secret from the `present` definition, where only secrets differ. Otherwise it takes it
/// from the root module that last ran for `id` in `dir`. Gives whether the module's source is whole.
pub fn restore(task: &mut Task, id: &TaskName, dir: &Path, present: Option<&Task>) -> bool {
    let last_run =
        std::cell::LazyCell::new(|| module_block(&dir.join("main.tf"), id).unwrap_or_default());
    let whole = |name: &str, stored: &Value, now: Option<&Value>| {
        if !stored.to_string().contains(MASK) {
            return stored.clone();
        }
        let fits = |value: &&Value| redact(name, value) == *stored;
        now.filter(fits).or_else(|| last_run.get(name).filter(fits)).unwrap_or(stored).clone()
    };
    for (name, stored) in &mut task.arguments {
        *stored = whole(name, stored, present.and_then(|it| it.arguments.get(name)));
    }
    let now = present.map(|it| Value::from(it.module.as_str()));
    if let Value::String(source) = whole("source", &task.module.as_str().into(), now.as_ref()) {
        task.module = source;
    }
    !task.module.contains(MASK)
}

fn module_block(file: &Path, id: &TaskName) -> Option<Values> {
    let blocks = hcl2::body(&std::fs::read_to_string(file).ok()?).ok()?.blocks;
    let is_its_own = |block: &HclBlock| block.kind == "module" && block.labels == [id.as_str()];
    Some(blocks.into_iter().find(is_its_own)?.body.to_json())
}
