//! The regular expressions that select services.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

/// It is unanchored, compares by its text, and matches what it would in Go.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// Snapshots of catalogs have this, so it is not rewritten.
    text: String,
    regex: Regex,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        let regex = RegexBuilder::new(&in_rust_syntax(text)).octal(true).build()?;
        Ok(Self { text: text.to_owned(), regex })
    }
}

/// In Go `\w`, `\d`, `\s` and `\b` know only ASCII, and a dash that follows a class is a dash.
fn in_rust_syntax(pattern: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)(\\[wWdDsS]|\\[pP](?:\{[\w^]*\}|\w))(-?)|\\.")
            .expect("the pattern is valid")
    });
    let rewrite = |found: &Captures| {
        let class = match found.get(1).map_or(&found[0], |it| it.as_str()) {
            r"\w" => "[0-9A-Za-z_]",
            r"\W" => "[^0-9A-Za-z_]",
            r"\d" => "[0-9]",
            r"\D" => "[^0-9]",
            r"\s" => r"[\t\n\f\r ]",
            r"\S" => r"[^\t\n\f\r ]",
            r"\b" => r"(?-u:\b)",
            r"\B" => r"(?-u:\B)",
            other if other.contains("{^") => &format!("[^{}]", other.replace('^', "")),
            other => other,
        };
        format!("{class}{}", if found.get(2).is_some_and(|it| !it.is_empty()) { r"\-" } else { "" })
    };
    ESCAPE.replace_all(pattern, rewrite).into_owned()
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_and_escapes_mean_what_they_do_in_go() {
        for (pattern, matched, other) in [
            (r"^edge[\w-.]+$", "edge-a.b", "edge+c"),
            (r"^[\pL-.\d]+$", "é-1.", "é+"),
            (r"^\p{^L}$", "1", "é"),
            (r"^\w+-\d$", "a_1-2", "é-2"),
            (r"^[^\W\d]\D\S\s$", "a٣\u{a0} ", "a٣x\u{a0}"),
            (r"\bweb\B", "éwebs", "aweb"),
            (r"^\141\\w$", r"a\w", "aa"),
        ] {
            let compiled: Pattern = pattern.parse().unwrap();
            assert!(compiled.is_match(matched) && !compiled.is_match(other), "{pattern}");
            assert_eq!(compiled.as_str(), pattern);
        }
    }
}
