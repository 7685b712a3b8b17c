//! Reads what Terraform prints.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::driver::DriverError;
use crate::driver::diagnostics::pattern;
use crate::task::Changes;

/// Whether the errors are of the kind that `init` mends.
pub fn asks_for_init(error: &DriverError) -> bool {
    // Of a provider that only the state needs, or whose files are gone, Terraform suggests nothing.
    static ASKS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(terraform|tofu)\s+init\b|Failed to load plugin schemas|Required plugins are not installed",
        )
    });
    says(error, &ASKS)
}

/// Whether a provider's constraint has moved away from the version that was installed before.
pub fn asks_for_upgrade(error: &DriverError) -> bool {
    static ASKS: LazyLock<Regex> = LazyLock::new(|| pattern(r"init\s+-upgrade"));
    says(error, &ASKS)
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
    says(error, &COLLIDES) && !error.to_string().contains("with module.")
}

fn says(error: &DriverError, words: &Regex) -> bool {
    // A provisioner's output is quoted in its error, and may say anything. Up to 0.14, that error has
    // only the second form.
    static QUOTES: LazyLock<Regex> =
        LazyLock::new(|| pattern("provisioner error|Error running command"));
    matches!(error, DriverError::Failed { diagnostics, .. }
        if words.is_match(diagnostics) && !QUOTES.is_match(diagnostics))
}

/// Whether Terraform was told to stop, by tfsync or by anybody else.
pub fn was_interrupted(output: &str) -> bool {
    output.lines().any(|line| line.starts_with("Interrupt received"))
}

/// The counts in the closing line of an apply.
pub fn applied_changes(output: &str) -> Changes {
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?m)^(?:Apply|Destroy) complete! .*?(?:(\d+) added, (\d+) changed, )?(\d+) destroyed",
        )
    });
    let Some(found) = CLOSING.captures_iter(output).last() else { return Changes::default() };
    let count =
        |group: usize| found.get(group).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
    Changes { add: count(1), change: count(2), destroy: count(3) }
}

/// The counts in the JSON form of a plan.
pub fn planned_changes(json: &[u8]) -> serde_json::Result<Changes> {
    #[derive(Deserialize)]
    struct Shown {
        #[serde(default)]
        resource_changes: Vec<Resource>,
    }
    #[derive(Deserialize)]
    struct Resource {
        mode: String,
        change: Change,
    }
    #[derive(Deserialize)]
    struct Change {
        actions: Vec<String>,
    }

    let shown: Shown = serde_json::from_slice(json)?;
    let managed = shown.resource_changes.iter().filter(|resource| resource.mode == "managed");
    let actions: Vec<&String> = managed.flat_map(|resource| &resource.change.actions).collect();
    let count = |wanted: &str| actions.iter().filter(|action| **action == wanted).count();
    Ok(Changes { add: count("create"), change: count("update"), destroy: count("delete") })
}

/// The names in the output of `workspace list`.
pub fn workspaces(output: &str) -> impl Iterator<Item = &str> {
    output.lines().map(|line| line.trim_start_matches('*').trim())
}
