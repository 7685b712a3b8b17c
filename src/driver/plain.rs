//! Terraform's output as it is with `-no-color`, whether it came in colour or as `-json`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::diagnostics::pattern;

pub fn plain(lines: &str) -> String {
    lines.lines().map(line).collect()
}

fn line(line: &str) -> String {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]"));
    let event: Value = serde_json::from_str(line).unwrap_or_default();
    let line = match event["@message"].as_str() {
        // An emergency dump of the state exists only in its event, so that event is kept whole.
        Some(message) if event["state"].is_null() => &with_details(message, &event["diagnostic"]),
        _ => line,
    };
    let line = COLOUR.replace_all(line, "");
    // In colour, a diagnostic has a rule down its side.
    let line =
        line.strip_prefix(['│', '╷', '╵']).map_or(&*line, |it| it.strip_prefix(' ').unwrap_or(it));
    format!("{line}\n")
}

fn with_details(message: &str, diagnostic: &Value) -> String {
    let text = |pointer| diagnostic.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
    let line = &diagnostic["range"]["start"]["line"];
    let place = [
        text("/address").map(|address| format!("  with {address},")),
        text("/range/filename").map(|file| format!("  on {file} line {line}:")),
        text("/snippet/code").map(str::to_owned),
    ];
    let place = Vec::from_iter(place.into_iter().flatten()).join("\n");
    let parts = [message, &place, text("/detail").unwrap_or_default()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_and_json_become_plain_text() {
        assert_eq!(plain("\x1b[31m│\x1b[0m \x1b[1mError: no\x1b[0m"), "Error: no\n");
        let event = r#"{"@message":"Error: no","diagnostic":{"detail":"Why."}}"#;
        assert_eq!(plain(event), "Error: no\n\nWhy.\n");
        for kept in [r#"  "a""#, r#"{"@message":"Emergency state dump","state":{}}"#] {
            assert_eq!(plain(kept), format!("{kept}\n"));
        }
    }
}
