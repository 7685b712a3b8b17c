//! The secrets that this process knows of, and the one function that hides them in text.
//!
//! The set is global because the log is. It is bounded by forgetting what was remembered longest
//! ago, and each run remembers its own secrets again before it starts Terraform.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::{LazyLock, PoisonError, RwLock};

use aho_corasick::AhoCorasick;
use serde_json::Value;

pub const MASK: &str = "(sensitive)";
/// Hiding shorter values would garble all text, and show what they are.
const MIN_CHARS: usize = 4;
const MAX_SPELLINGS: usize = 16_384;
const MAX_BYTES: usize = 4 << 20;

static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(RwLock::default);

/// `text` with every known secret replaced.
pub fn mask(text: &str) -> Cow<'_, str> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner).mask(text)
}

/// Makes [`mask`] hide `secret` from now on.
pub fn remember(secret: &str) {
    KNOWN.write().unwrap_or_else(PoisonError::into_inner).add(secret);
}

pub(super) fn remember_by_name(name: &str, value: &Value) {
    named_secrets(name, value).into_iter().for_each(remember);
}

/// Whether the value, which has this name, is a secret or has one in it, going by names.
pub fn holds_secret(name: &str, value: &Value) -> bool {
    !named_secrets(name, value).is_empty()
}

/// The strings, at any depth, that are under a name which looks secret.
fn named_secrets<'a>(name: &str, value: &'a Value) -> Vec<&'a str> {
    match value {
        Value::String(text) if looks_secret(name) => vec![text],
        Value::Array(items) => items.iter().flat_map(|item| named_secrets(name, item)).collect(),
        Value::Object(entries) => {
            let inherits = looks_secret(name);
            (entries.iter())
                .flat_map(|(key, value)| named_secrets(if inherits { name } else { key }, value))
                .collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn looks_secret(name: &str) -> bool {
    const SECRET: &str = "password passwd passphrase token secret key credential conn_str \
                          connection_string authorization http_auth";
    const PLACE: [&str; 4] = ["_file", "_path", "_dir", "_url"];
    let name = name.to_ascii_lowercase();
    let short = name.split(['_', '-']).any(|word| matches!(word, "pass" | "pwd" | "dsn"));
    (short || SECRET.split(' ').any(|word| name.contains(word)))
        && !PLACE.iter().any(|end| name.ends_with(end))
}

#[derive(Default)]
struct Known {
    /// Each spelling, and when it was last remembered.
    spellings: HashMap<String, u64>,
    clock: u64,
    finder: Option<AhoCorasick>,
}

impl Known {
    fn add(&mut self, secret: &str) {
        self.clock += 1;
        let before = self.spellings.len();
        self.spellings.extend(spellings(secret).into_iter().map(|text| (text, self.clock)));
        if self.spellings.len() > before {
            self.forget_oldest();
            self.finder = AhoCorasick::new(self.spellings.keys()).ok().or(self.finder.take());
        }
    }

    fn forget_oldest(&mut self) {
        let mut all = Vec::from_iter(self.spellings.drain());
        all.sort_by_key(|(text, time)| (std::cmp::Reverse(*time), text.len()));
        let mut bytes = 0;
        self.spellings.extend(all.into_iter().take(MAX_SPELLINGS).take_while(|(text, _)| {
            bytes += text.len();
            bytes <= MAX_BYTES
        }));
    }

    fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(text)) else {
            return text.into();
        };
        // Overlapping, so that hiding one secret leaves no part of another.
        let mut found = Vec::from_iter(finder.find_overlapping_iter(text).map(|hit| hit.range()));
        found.sort_by_key(|range| range.start);
        let (mut masked, mut done) = (String::new(), 0);
        for range in found {
            if range.start >= done {
                masked.extend([&text[done..range.start], MASK]);
            }
            done = done.max(range.end);
        }
        (masked + &text[done..]).into()
    }
}

/// The secret and each of its lines: as they are, and as JSON, Go and HCL quote them.
fn spellings(secret: &str) -> BTreeSet<String> {
    let parts = secret.lines().chain([secret]).map(str::trim);
    let mut all = BTreeSet::new();
    for part in parts.filter(|part| part.chars().count() >= MIN_CHARS) {
        let quoted = Value::from(part).to_string();
        let json = &quoted[1..quoted.len() - 1];
        let go = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        let hcl = json.replace("${", "$${").replace("%{", "%%{");
        all.extend([part.to_owned(), json.to_owned(), go, hcl]);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(secrets: &[&str]) -> Known {
        let mut known = Known::default();
        secrets.iter().for_each(|secret| known.add(secret));
        known
    }

    #[test]
    fn a_secret_is_hidden_by_line_quoted_and_where_it_overlaps_another() {
        let known = knowing(&["first\r\nsecond\n", "a\"${b}&", "abcdef", "defghi", "abc"]);
        assert_eq!(known.mask("> second <"), "> (sensitive) <");
        assert_eq!(known.mask(r#"a\"$${b}& a\"${b}\u0026"#), "(sensitive) (sensitive)");
        assert_eq!(known.mask("abcdefghi abc"), "(sensitive) abc");
    }

    #[test]
    fn the_secret_that_was_remembered_longest_ago_is_forgotten_first() {
        let mut known = knowing(&["kept", "dropped"]);
        known.spellings.extend((2..MAX_SPELLINGS).map(|n| (format!("filler-{n}"), 3)));
        known.add("kept");
        known.add("newest");
        assert_eq!(known.mask("kept dropped newest"), "(sensitive) dropped (sensitive)");
    }
}
