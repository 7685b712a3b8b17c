//! Patterns for the names of tasks and machine sets, in which `*` stands for any text.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Task, TaskName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern(String);

/// It covers the names that any of its patterns matches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(value_type = Vec<String>)]
pub struct NamePatterns(pub Vec<NamePattern>);

#[derive(Debug, thiserror::Error)]
#[error("expected a task's name, in which `*` may stand for any text, as in \"pool-*\"")]
pub struct InvalidPattern;

impl NamePattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The one name that it matches, if it has no `*`.
    pub fn name(&self) -> Option<TaskName> {
        self.0.parse().ok()
    }

    /// `text` may be another pattern, which is then matched only if all its names are.
    pub fn matches(&self, text: &str) -> bool {
        let Some((start, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inside = text.strip_prefix(start).and_then(|it| it.strip_suffix(end));
        let after = |left: &'_ str, part| left.find(part).map(|at| at + str::len(part));
        inside.is_some_and(|inside| {
            middle
                .split('*')
                .try_fold(inside, |left, part| Some(&left[after(left, part)?..]))
                .is_some()
        })
    }
}

impl NamePatterns {
    pub fn all() -> Self {
        Self(vec![NamePattern("*".to_owned())])
    }

    pub fn is_all(&self) -> bool {
        self.matches("*")
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(text))
    }

    /// A pattern that matches a parent covers its children too.
    pub fn covers(&self, name: &TaskName, parent: Option<&TaskName>) -> bool {
        [name].into_iter().chain(parent).any(|name| self.matches(name.as_str()))
    }

    pub fn covers_task(&self, task: &Task) -> bool {
        self.covers(&task.name, task.parent())
    }
}

impl FromStr for NamePattern {
    type Err = InvalidPattern;

    fn from_str(text: &str) -> Result<Self, InvalidPattern> {
        text.replace('*', "_")
            .parse::<TaskName>()
            .map(|_| Self(text.to_owned()))
            .or(Err(InvalidPattern))
    }
}

impl TryFrom<String> for NamePattern {
    type Error = InvalidPattern;

    fn try_from(text: String) -> Result<Self, InvalidPattern> {
        text.parse()
    }
}

impl fmt::Display for NamePatterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.0.iter().map(NamePattern::as_str)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_any_text_and_a_pattern_matches_only_a_narrower_one() {
        for (pattern, matched, others) in [
            ("lb", &["lb"][..], &["lb-2", "l", "LB", "lb*"][..]),
            ("shop-*", &["shop-", "shop-lb", "shop-*", "shop-a*b"], &["shop", "shop*", "*"]),
            ("a*a", &["aa", "aba"], &["a", "a*"]),
            ("*-lb*-eu", &["x-lb-eu", "-lb1-lb-eu"], &["x-lb", "x-eu", "*-eu"]),
            ("*", &["any", "*"], &[]),
        ] {
            let pattern: NamePattern = pattern.parse().unwrap();
            assert!(matched.iter().all(|it| pattern.matches(it)), "{pattern:?}");
            assert!(!others.iter().any(|it| pattern.matches(it)), "{pattern:?}");
        }
        for bad in ["", "shop-.*", "^shop", "a b", "a,b"] {
            assert!(bad.parse::<NamePattern>().is_err(), "{bad}");
        }
    }
}
