//! What people are shown of Terraform's output, wherever it ran.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Job;
use super::transcript::Clipped;
use crate::secrets::mask;

const MAX_DIAGNOSTIC_BYTES: usize = 16 << 10;
/// How much is shown of a failure that has no diagnostic.
const LAST_LINES: usize = 20;

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The errors in a failed command's output, masked, with a hint where tfsync knows more than Terraform.
pub fn errors(output: &str, job: &Job) -> String {
    static FIRST_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^Error: "));
    let errors = match FIRST_ERROR.find(output) {
        Some(first) => output[first.start()..].trim_end().to_owned(),
        None => {
            let lines: Vec<&str> = output.trim().lines().collect();
            lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
        }
    };
    let mut text = Clipped::new(MAX_DIAGNOSTIC_BYTES);
    // The errors are masked before they are clipped, since a clip could leave half of a secret.
    text.push(&mask(&traced(&errors, job)));
    for hint in hints(&errors) {
        text.push(&format!("\n\nHint: {hint}"));
    }
    text.text()
}

/// Has each error about an input or a variable name the line that a person wrote.
fn traced(errors: &str, job: &Job) -> String {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?m)^  on (?:[^\n]*/([a-z.]+\.tfvars)|([^/ \n]+)) line ([0-9]+)[^\n]*:\n((?: +[0-9]+: [^\n]*\n?)*)",
        )
    });
    let trace = |found: &Captures| {
        let file = found.get(1).or(found.get(2))?.as_str();
        let origin = job.root.origin(&job.task, file, found[3].parse().ok()?)?;
        let own_lines = found[4].lines().filter_map(|line| {
            let (number, text) = line.split_once(": ")?;
            origin
                .lines
                .contains(&number.trim().parse().ok()?)
                .then(|| format!("    {}\n", text.trim()))
        });
        Some(format!("  on {}:\n{}", origin.place, String::from_iter(own_lines)))
    };
    PLACE
        .replace_all(errors, |found: &Captures| trace(found).unwrap_or(found[0].to_owned()))
        .into_owned()
}

fn hints(errors: &str) -> Vec<String> {
    static UNDECLARED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(\w+) = (?:var\.(?:services|catalog_services|consul_kv|nodes)|merge\(var\.tfsync_\S+)\s+An\s+argument\s+named\s"#,
        )
    });
    let undeclared = UNDECLARED.captures_iter(errors).map(|found| {
        let when = match &found[1] {
            "services" => "every module that has no `inputs`, even where it is empty",
            _ => "a task's module when a condition or `module_input` feeds it",
        };
        format!(
            "tfsync passes `{name}` to {when}. Declare it in the module: \
             variable \"{name}\" {{ type = any }}",
            name = &found[1]
        )
    });
    let locked = is_about_a_lock(errors).then_some(
        "tfsync never forces a lock. It tries again until the holder lets go, or until you run \
         `force-unlock` in the task's directory, or in its `root`.",
    );
    static BAD_KEY: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"invalid\s+key\s+name,\s+keys\s+should"));
    let refused_key = BAD_KEY.is_match(errors).then_some(
        "Consul 1.21.5, and the Enterprise patches of the same date, refuse the `:` that Terraform puts \
         into the key of each state. Run another version of Consul, or use another backend.",
    );
    undeclared.chain(locked.into_iter().chain(refused_key).map(str::to_owned)).collect()
}

/// The Consul backend prints the second of these, since it locks as soon as it opens a workspace.
pub fn is_about_a_lock(errors: &str) -> bool {
    ["Error acquiring the state lock", "failed to lock state"].iter().any(|it| errors.contains(it))
}

/// A plan without the advice to apply its file, which is temporary and not for people to apply.
pub fn without_footer(plan: &str) -> String {
    static FOOTER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?ms)\n*(?:^[─-]+\n+)?^(?:Saved the plan|This plan was saved) to:.*?^ +\w+ apply "[^\n]*"#,
        )
    });
    FOOTER.replace(plan, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consul_that_refuses_the_key_of_a_state_is_named() {
        let error = "Error: Failed to get state: Unexpected response code: 500 (invalid key\nname, keys should respect the format)";
        assert!(hints(error)[0].starts_with("Consul 1.21.5"));
    }
}
