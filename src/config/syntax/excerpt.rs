//! The line that a diagnostic shows, made safe for a log.
//!
//! A misspelt key or a missing quote hides which values are secret. So an excerpt shows keys,
//! labels and punctuation, drops comments, and masks every value but the one that is at fault and
//! those of keys that never hold a secret.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::cursor::SECRET_BLOCKS;
use crate::sensitive::holds_secret;

const MASK: &str = "***";
/// The keys of tfsync's own whose values are shown.
const HARMLESS: &str = "name names regexp providers services depends_on module source version \
    description enabled path recurse datacenter namespace catalog filter cron lock timeout min max \
    interval repair approval min_instances max_shrink_percent max_destroy ignore_changes \
    ignore_services use_as_module_input variable_files sensitive_variables hidden_variables \
    working_dir port log_level log_format max_parallel_tasks replicas min_replicas host_set";
/// How many bytes are shown on each side of the start of the focus.
const REACH: usize = 100;
/// A line must be read from its start to tell keys from values, and a minified file is one line.
const MAX_COLUMN: usize = 16 << 10;

/// A string (perhaps unclosed), a comment, one mark of punctuation, or a run of anything else.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:\$\{[^}]*\}|\\.|[^"])*"?|'[^']*'?"#;
    Regex::new(&format!(r#"{string}|(?:#|//).*|/\*.*?(?:\*/|$)|[{{}}\[\],=:]|[^\s{{}}\[\],=:"]+"#))
        .expect("the pattern is valid")
});

pub struct Excerpt {
    pub text: String,
    pub focus: Range<usize>,
}

impl Excerpt {
    /// Of the first line of `text`; `None` if `focus` is too far along it. With `secret`, a value
    /// in `focus` is masked too. With `cut`, the line ends after `focus`.
    pub fn new(text: &str, focus: Range<usize>, secret: bool, cut: bool) -> Option<Self> {
        if focus.start > MAX_COLUMN {
            return None;
        }
        let near = &text[..text.floor_char_boundary(focus.start + 4 * REACH)];
        let line = near.lines().next().unwrap_or_default();
        let focus = focus.start..focus.end.max(focus.start + 1);
        let tokens: Vec<_> = TOKEN.find_iter(line).collect();
        let words: Vec<&str> = tokens.iter().map(|token| token.as_str()).collect();

        let (mut text, mut shown, mut copied) = (String::new(), None::<Range<usize>>, 0);
        let keys = keys(&words);
        for ((token, &is_key), is_harmless) in tokens.iter().zip(&keys).zip(harmless(&words, &keys))
        {
            let word = token.as_str();
            let in_focus = token.start() < focus.end && focus.start < token.end();
            if cut && token.start() >= focus.end {
                break;
            }
            text.push_str(&line[copied..token.start()]);
            copied = token.end();
            let start = text.len();
            let has_login =
                word.contains('@') && word.contains(':') || holds_secret("", &word.into());
            let is_shown = (in_focus || is_harmless) && !secret && !has_login;
            if ["#", "//", "/*"].iter().any(|mark| word.starts_with(mark)) {
                text.push_str(if in_focus { "/*" } else { "" });
            } else if is_punctuation(word) || is_key || is_shown {
                text.push_str(word);
            } else {
                text.push_str(MASK);
            }
            if in_focus {
                shown = Some(shown.map_or(start, |shown| shown.start)..text.len());
            }
        }
        text.truncate(text.trim_end().len());
        let shown = shown.unwrap_or(text.len()..text.len());
        let from = text.floor_char_boundary(shown.start.saturating_sub(REACH));
        let to = text.floor_char_boundary(shown.start + REACH);
        let focus = shown.start.min(to) - from..shown.end.min(to) - from;
        Some(Self { text: text[from..to].to_owned(), focus })
    }
}

fn is_punctuation(word: &str) -> bool {
    matches!(word, "{" | "}" | "[" | "]" | "," | "=" | ":")
}

/// Which words are keys or labels: those that lead to `=`, `:` or `{` and do not follow `=` or `:`.
fn keys(words: &[&str]) -> Vec<bool> {
    let mut keys = vec![false; words.len()];
    let mut before_brace = false;
    for (index, &word) in words.iter().enumerate().rev() {
        if is_punctuation(word) {
            before_brace = word == "{";
            continue;
        }
        let assigns = |index: usize| matches!(words.get(index), Some(&("=" | ":")));
        let is_value = index.checked_sub(1).is_some_and(assigns);
        keys[index] = !is_value && (before_brace || assigns(index + 1));
    }
    keys
}

/// Which words are the value of a harmless key, or are in the list that is its value.
fn harmless(words: &[&str], keys: &[bool]) -> Vec<bool> {
    let is_in = |list: &str, key: &str| {
        list.split(' ').any(|listed| listed.eq_ignore_ascii_case(key.trim_matches('"')))
    };
    let (mut is_free_form, mut is_open, mut lists) = (false, false, 0_usize);
    let shown = words.iter().zip(keys).map(|(&word, &is_key)| {
        let is_shown = is_open;
        match word {
            _ if is_key => {
                is_free_form |= SECRET_BLOCKS.iter().any(|block| is_in(block, word));
                (is_open, lists) = (!is_free_form && is_in(HARMLESS, word), 0);
            }
            "=" | ":" => {}
            "[" => lists += 1,
            _ => {
                lists = lists.saturating_sub(usize::from(word == "]"));
                is_open &= lists > 0;
            }
        }
        is_shown
    });
    shown.collect()
}
