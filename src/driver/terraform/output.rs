//! Reads what Terraform prints.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::IgnoredAny;

use crate::driver::DriverError;
use crate::driver::diagnostics::pattern;
use crate::task::Changes;

/// Whether the errors are of the kind that `init` mends.
pub fn asks_for_init(error: &DriverError) -> bool {
    // Terraform does not suggest `init` for a provider that only the state needs, or whose files
    // are gone, so those errors are matched too.
    static ASKS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(terraform|tofu)\s+init\b|Failed to load plugin schemas|Required plugins are not installed",
        )
    });
    says(error, &ASKS)
}

/// The addresses of the providers whose constraints have moved away from their locked versions.
pub fn outgrown_providers(error: &DriverError) -> Vec<String> {
    static OUTGROWN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"locked\s+provider\s+(\S+)\s+\S+\s+does\s+not\s+match"));
    let found = OUTGROWN.captures_iter(error.own_diagnostics().unwrap_or_default());
    found.map(|found| found[1].to_owned()).collect()
}

/// Whether `init` has reached the backend, and not found the workspace there.
pub fn lacks_workspace(error: &DriverError) -> bool {
    static LACKS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"selected\s+workspace\s+\S+\s+does\s+not\s+exist|No\s+existing\s+workspaces|Failed to select workspace|environment:\s+is\s+a\s+directory",
        )
    });
    says(error, &LACKS)
}

/// The names in the numbered list from which `init` lets a person choose a workspace.
pub fn offered_workspaces(output: &str) -> Vec<String> {
    static CHOICE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^ *[0-9]+\. (\S+)$"));
    CHOICE.captures_iter(output).map(|found| found[1].to_owned()).collect()
}

/// Whether `init` has a note of another backend than the configuration's.
pub fn finds_backend_changed(error: &DriverError) -> bool {
    error.own_diagnostics().is_some_and(|it| it.contains("Backend configuration changed"))
}

/// Whether `init` would have asked whether to copy a state to the backend.
pub fn asks_to_migrate(error: &DriverError) -> bool {
    error.own_diagnostics().is_some_and(|it| it.contains("state migration"))
}

/// A plan without Terraform's warning of `dev_overrides`, where those are tfsync's own.
pub fn without_override_warning(plan: &str) -> String {
    static WARNING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?s)\n*Warning: Provider development overrides.*?published\s+releases\.\n")
    });
    WARNING.replace(plan, "").into_owned()
}

/// Whether Terraform will not apply a saved plan, and has changed nothing.
pub fn refuses_plan(error: &DriverError) -> bool {
    static REFUSES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^Error: (Saved plan (is stale|does not match)|Failed to load .* as a plan file)")
    });
    says(error, &REFUSES)
}

/// The `pg` backend creates its schema without a lock, and gives up at once if another workspace is
/// being created or locked in the same instant.
pub fn is_postgres_collision(error: &DriverError) -> bool {
    static COLLIDES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"unique\s+constraint\s+"pg_(namespace|class|type)_|pq:\s+(schema|relation|type)\s+\S+\s+already\s+exists|locked\s+for\s+workspace\s+creation"#,
        )
    });
    // A provider's error names its resource, and comes after work has begun.
    says(error, &COLLIDES) && !error.to_string().contains("\n  with ")
}

fn says(error: &DriverError, words: &Regex) -> bool {
    error.own_diagnostics().is_some_and(|diagnostics| words.is_match(diagnostics))
}

/// Whether Terraform was told to stop, by tfsync or by anybody else.
pub fn was_interrupted(output: &str) -> bool {
    output.lines().any(|line| line.starts_with("Interrupt received"))
}

/// Whether Terraform ended at once, on a second interrupt or in a crash of its own.
pub fn was_aborted(output: &str) -> bool {
    let signs = ["Two interrupts received", "!!!!!!!!!!!!!!!!!!!!!!!!!!! "];
    output.lines().any(|line| signs.iter().any(|sign| line.starts_with(sign)))
}

/// Whether an apply came as far as changing a resource.
pub fn has_begun(output: &str) -> bool {
    static BEGINS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r": (Creating|Modifying|Destroying|Importing)\.\.\."));
    BEGINS.is_match(output)
}

/// The addresses of the resources that an apply began to create.
pub fn creations(output: &str) -> Vec<String> {
    let addresses = output.lines().filter_map(|line| line.strip_suffix(": Creating..."));
    // A provisioner's output comes after its resource's address, and may say the same.
    addresses.filter(|it| !it.contains("-exec): ")).map(str::to_owned).collect()
}

/// The counts in the closing line of an apply; `None` if it never got that far.
pub fn applied_changes(output: &str) -> Option<Changes> {
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?m)^(?:Apply|Destroy) complete! .*?(?:(\d+) added, (\d+) changed, )?(\d+) destroyed",
        )
    });
    // The error of a provisioner that runs Terraform itself can quote such a line.
    let has_failed = output.lines().any(|line| line.starts_with("Error: "));
    let found = CLOSING.captures_iter(output).last().filter(|_| !has_failed)?;
    let count =
        |group: usize| found.get(group).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
    Some(Changes { add: count(1), change: count(2), destroy: count(3) })
}

/// The JSON object among what a command printed. Terraform 1.15.0 and 1.15.1 add their warnings,
/// and a wrapper may add lines of its own.
pub fn json_object(output: &[u8]) -> Option<&[u8]> {
    let mut start = 0;
    output.split_inclusive(|byte| *byte == b'\n').find_map(|line| {
        let rest = &output[start..];
        start += line.len();
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        (line.starts_with(b"{") && values.next()?.is_ok()).then(|| &rest[..values.byte_offset()])
    })
}

/// The names in the output of `workspace list`.
pub fn workspaces(output: &str) -> impl Iterator<Item = &str> {
    output.lines().map(|line| line.trim_start_matches('*').trim())
}

/// The resources that the text of a plan creates or replaces; `None` unless its count bears them out.
pub fn planned_creations(printed: &str) -> Option<Vec<String>> {
    static HEADING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^  # (\S.*) (?:will be created|must be replaced)$"));
    static COUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^Plan: ([0-9]+) to add"));
    let addresses = Vec::from_iter(HEADING.captures_iter(printed).map(|it| it[1].to_owned()));
    (COUNT.captures_iter(printed).last()?[1].parse() == Ok(addresses.len())).then_some(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closing_line_that_is_only_quoted_does_not_count() {
        let closing = "Apply complete! Resources: 1 added, 0 changed, 2 destroyed.\n";
        assert_eq!(applied_changes(closing), Some(Changes { add: 1, change: 0, destroy: 2 }));
        for before in ["x (local-exec): ", "Error: local-exec provisioner error\nOutput:\n"] {
            assert_eq!(applied_changes(&format!("{before}{closing}")), None);
        }
    }

    #[test]
    fn only_terraforms_own_lines_name_what_it_creates() {
        let output = "a.b[\"x: y\"]: Creating...\na.b (local-exec): c.d: Creating...\ne.f: Modifying... [id=1]\n";
        assert_eq!(creations(output), [r#"a.b["x: y"]"#]);
        assert!(has_begun(output) && !has_begun("a.b: Refreshing state... [id=1]\n"));
    }

    #[test]
    fn the_creations_of_a_plan_are_believed_only_if_its_count_agrees() {
        let plan =
            "  # a.b[\"x\"] will be created\n  # c.d must be replaced\n  # e.f will be destroyed\n";
        let with_count =
            |count| planned_creations(&format!("{plan}\nPlan: {count} to add, 0 to change\n"));
        assert_eq!(with_count(2).unwrap(), [r#"a.b["x"]"#, "c.d"]);
        assert_eq!((with_count(3), planned_creations(plan)), (None, None));
    }

    #[test]
    fn json_is_found_among_warnings() {
        let object = "{\n  \"a\": {}\n}";
        for (before, after) in
            [("", "\n"), ("", "\n\nWarning: old\n"), ("[command]x\n{oops}\n", "")]
        {
            let output = format!("{before}{object}{after}");
            assert_eq!(json_object(output.as_bytes()), Some(object.as_bytes()));
        }
        assert_eq!(json_object(b"Warning: No outputs found\n{\"cut\": "), None);
    }
}
