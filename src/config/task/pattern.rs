//! The text that selects from a catalog: names, paths, filters and regular expressions.
//!
//! CTS removes one more level of escapes from all of these, so its users have doubled their
//! backslashes. Text whose backslashes all come in pairs keeps that meaning, with a warning.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::config::spec::Location;
use crate::task::Pattern;

const MAX_PATTERN_BYTES: usize = 32 << 10;

/// A service's name or a key's path, which cannot be empty.
pub fn literal(text: &str, at: &Location) -> Option<String> {
    let text = Some(unescaped(text, at, |_| true)).filter(|text| !text.is_empty());
    at.report.ok(text.ok_or_else(|| at.span().error("this cannot be empty")))
}

/// A list of literals, in order and each once.
pub fn literals(list: &[String], at: &Location) -> Option<Vec<String>> {
    let all: Option<Vec<String>> = list.iter().map(|text| literal(text, &at.at(text))).collect();
    let mut seen = HashSet::new();
    Some(all?.into_iter().filter(|text| seen.insert(text.clone())).collect())
}

/// An expression in Consul's filter language, which Consul itself checks; `None` if it is blank.
pub fn filter(text: &str, at: &Location) -> Option<String> {
    // Inside its own double quotes a filter needs `\\.`. CTS could not have run one that is invalid
    // with its backslashes halved, so such a filter was not escaped twice.
    static VALID_ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| fixed(r#"^(?:[^"`]|`[^`]*`|"(?:[^"\\]|\\[\\abfnrtvxuU0-7])*")*$"#));
    let text = unescaped(text, at, |halved| VALID_ESCAPES.is_match(halved));
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn regexp(text: &str, at: &Location) -> Option<Pattern> {
    if text.len() > MAX_PATTERN_BYTES {
        let message = format!("a regular expression can have at most {MAX_PATTERN_BYTES} bytes");
        return at.report.ok(Err(at.span().error(message).help("list services in `names`")));
    }
    let text = unescaped(text, at, |halved| from_re2(halved).parse::<Pattern>().is_ok());
    at.report.ok(from_re2(&text).parse().map_err(|error: regex::Error| {
        // The lines before the last draw the pattern, which the diagnostic shows anyway.
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        at.span().error(format!("this is not a regular expression: {reason}"))
    }))
}

fn unescaped(text: &str, at: &Location, is_valid: fn(&str) -> bool) -> String {
    let halved = text.replace(r"\\", r"\");
    if halved == text || text.replace(r"\\", "").contains('\\') || !is_valid(&halved) {
        return text.to_owned();
    }
    let warning = at.span().warning(format!("this is escaped twice, and is read as {halved}"));
    at.report.add(warning.help("only CTS needs that; write half as many backslashes"));
    halved
}

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Rewrites what Go's RE2 reads as plain text but the `regex` crate refuses or reads as syntax.
fn from_re2(pattern: &str) -> String {
    // Closing marks are optional here. If they were required, each unclosed `[` would make the
    // search go through the rest of the text.
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        fixed(
            r"(?sx) \\Q (?<quoted>.*?) (?:\\E|$)
            | \[ (?<class> \^? \]? (?: \[:\^?[a-z]+:\] | \\. | [^\]] )* ) (?<end> \]? )
            | \\[pPx]\{[^}]*\}? | \{\d+,?\d*\} | \\. | \{",
        )
    });
    static IN_CLASS: LazyLock<Regex> = LazyLock::new(|| fixed(r"(?s)\[:\^?[a-z]+:\]|\\.|[\[&~]"));
    let escape = |piece: &Captures| match &piece[0] {
        r"\<" | r"\>" => piece[0][1..].to_owned(),
        mark @ ("{" | "[" | "&" | "~") => format!(r"\{mark}"),
        same => same.to_owned(),
    };
    let rewrite = |piece: &Captures| match (piece.name("quoted"), piece.name("class")) {
        (Some(quoted), _) => regex::escape(quoted.as_str()),
        (_, Some(class)) => {
            format!(
                "[{}{}",
                IN_CLASS.replace_all(&without_double_dash(class.as_str()), escape),
                &piece["end"]
            )
        }
        _ => escape(piece),
    };
    PIECE.replace_all(pattern, rewrite).into_owned()
}

/// In a class the `regex` crate reads `--` as a difference, and Go as a range that begins or ends with a dash.
fn without_double_dash(class: &str) -> Cow<'_, str> {
    static ITEM: LazyLock<Regex> = LazyLock::new(|| {
        let one = r"\\x\{\w*\}|\\x\w\w|\\[0-7]{1,3}|\\.|.";
        fixed(&format!(
            r"(?s)^\^|\[:\^?[a-z]+:\]|\\[wWdDsS]|\\[pP](?:\{{[\w^]*\}}|.)|({one})(?:-({one}))?"
        ))
    });
    let item = |found: &Captures| {
        let ends = found
            .iter()
            .skip(1)
            .flatten()
            .map(|it| if it.as_str() == "-" { r"\-" } else { it.as_str() });
        found.get(1).map_or(found[0].to_owned(), |_| Vec::from_iter(ends).join("-"))
    };
    if class.contains("--") { ITEM.replace_all(class, item) } else { class.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_text_in_go_is_text_here() {
        for (pattern, text) in [
            (r"^\Qa.b*\E-\d{2}$", "a.b*-42"),
            (r"^\Q(a", "(a"),
            ("^[a-z0-9--_]+[a-z--.][+--]$", "a-b_.,"),
            ("^a{b}{,2}$", "a{b}{,2}"),
            (r"^[[a&&]+\<$", "[&<"),
            (r"^[]{][[:digit:]]\p{Greek}\x{41}$", "]1αA"),
        ] {
            assert!(fixed(&from_re2(pattern)).is_match(text), "{pattern}");
        }
        for unclosed in ["[", "[]", "[{[{", r"[a\]", r"\p{Greek"] {
            assert!(from_re2(unclosed).parse::<Pattern>().is_err(), "{unclosed}");
        }
        assert_eq!(from_re2(r"^(web|api)-[a-z]{1,3}\.x$"), r"^(web|api)-[a-z]{1,3}\.x$");
    }
}
