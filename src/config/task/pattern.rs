//! The text that selects from a catalog: names, paths, filters and regular expressions.
//!
//! CTS removes one more level of escapes from all of these, so its users have doubled their
//! backslashes. Text whose backslashes all come in pairs keeps that meaning, with a warning.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::config::Report;
use crate::config::decode::FromNode;
use crate::config::syntax::{Diagnostic, Node};
use crate::task::Pattern;

const MAX_PATTERN_BYTES: usize = 32 << 10;

/// A service's name or a key's path; not empty.
pub struct Literal(pub String);

/// An expression in Consul's filter language, which Consul itself checks.
#[derive(Clone)]
pub struct Filter(pub String);

impl Literal {
    /// In order, each once.
    pub fn distinct(all: Vec<Self>) -> Vec<String> {
        let mut seen = HashSet::new();
        all.into_iter().map(|Self(text)| text).filter(|text| seen.insert(text.clone())).collect()
    }
}

impl FromNode for Literal {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        match unescaped(node, report, |_| true)? {
            text if text.is_empty() => Err(node.span.error("this cannot be empty")),
            text => Ok(Self(text)),
        }
    }
}

impl FromNode for Filter {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        // Between its own double quotes a filter needs `\\.`; halved, CTS could not have run it.
        static VALID_ESCAPES: LazyLock<Regex> =
            LazyLock::new(|| fixed(r#"^(?:[^"`]|`[^`]*`|"(?:[^"\\]|\\[\\abfnrtvxuU0-7])*")*$"#));
        let text = unescaped(node, report, |halved| VALID_ESCAPES.is_match(halved))?;
        Ok(Self(text.trim().to_owned()))
    }
}

impl FromNode for Pattern {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        if String::from_node(node, report)?.len() > MAX_PATTERN_BYTES {
            let message =
                format!("a regular expression can have at most {MAX_PATTERN_BYTES} bytes");
            return Err(node.span.error(message).help("list services in `names`"));
        }
        let text = unescaped(node, report, |halved| from_re2(halved).parse::<Self>().is_ok())?;
        from_re2(&text).parse().map_err(|error: regex::Error| {
            // The lines before the last draw the pattern, which the diagnostic shows anyway.
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            node.span.error(format!("this is not a regular expression: {reason}"))
        })
    }
}

fn unescaped(
    node: &Node,
    report: &Report,
    is_valid: fn(&str) -> bool,
) -> Result<String, Diagnostic> {
    let text = String::from_node(node, report)?;
    let halved = text.replace(r"\\", r"\");
    if halved == text || text.replace(r"\\", "").contains('\\') || !is_valid(&halved) {
        return Ok(text);
    }
    let warning = node.span.warning(format!("this is escaped twice, and is read as {halved}"));
    report.add(warning.help("only CTS needs that; write half as many backslashes"));
    Ok(halved)
}

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Rewrites what Go's RE2 reads as plain text but the `regex` crate refuses or reads as syntax.
fn from_re2(pattern: &str) -> String {
    // No piece needs its closing mark, or each `[` would search the rest of the text for one.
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
            format!("[{}{}", IN_CLASS.replace_all(class.as_str(), escape), &piece["end"])
        }
        _ => escape(piece),
    };
    PIECE.replace_all(pattern, rewrite).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_text_in_go_is_text_here() {
        for (pattern, text) in [
            (r"^\Qa.b*\E-\d{2}$", "a.b*-42"),
            (r"^\Q(a", "(a"),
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
