//! Finds any of a growing set of texts. All runs of white space count as equal, because Terraform
//! wraps its errors at spaces.
//!
//! An automaton cannot be added to, so there are several, each less than half the size of the one
//! before. A text is then built into a new automaton only as often as the set doubles.

use std::collections::HashSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// How much of a word's end is compared, to tell whether a line may have broken after it.
const ENDING_BYTES: usize = 8;

#[derive(Default)]
pub struct Matcher {
    levels: Vec<Level>,
    /// The end of each word of a pattern that another word follows.
    inner_endings: HashSet<Vec<u8>>,
}

struct Level {
    patterns: Vec<String>,
    bytes: usize,
    /// `None` if the patterns are too large for an automaton.
    automaton: Option<AhoCorasick>,
}

impl Matcher {
    pub fn extend(&mut self, texts: Vec<String>) {
        let mut patterns = Vec::from_iter(texts.iter().map(|text| squeeze(text)));
        if patterns.is_empty() {
            return;
        }
        let inner = patterns.iter().flat_map(|pattern| pattern.rsplit(' ').skip(1));
        self.inner_endings.extend(inner.map(|word| ending(word).to_vec()));
        let mut bytes: usize = patterns.iter().map(String::len).sum();
        while let Some(smaller) = self.levels.pop_if(|level| level.bytes <= 2 * bytes) {
            bytes += smaller.bytes;
            patterns.extend(smaller.patterns);
        }
        // Left to choose, the library may build a DFA, which takes a hundred times the memory.
        let automaton =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&patterns).ok();
        self.levels.push(Level { patterns, bytes, automaton });
    }

    /// Every occurrence, also those that overlap, so that hiding one leaves no part of another.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        if self.levels.is_empty() {
            return Vec::new();
        }
        let (squeezed, mut found) = (squeeze(text), Vec::new());
        for level in &self.levels {
            match &level.automaton {
                Some(it) => found.extend(it.find_overlapping_iter(&squeezed).map(|it| it.range())),
                None => found.extend((!squeezed.is_empty()).then_some(0..squeezed.len())),
            }
        }
        if found.is_empty() {
            return found;
        }
        // Where each word starts, in `squeezed` and in `text`.
        let mut next = 0;
        let starts = Vec::from_iter(text.split_ascii_whitespace().map(|word| {
            let start = (next, word.as_ptr().addr() - text.as_ptr().addr());
            next += word.len() + 1;
            start
        }));
        let in_text = |offset: usize| {
            let (squeezed, original) = starts[starts.partition_point(|it| it.0 <= offset) - 1];
            original + offset - squeezed
        };
        found.into_iter().map(|range| in_text(range.start)..in_text(range.end)).collect()
    }

    /// Whether a match could begin in `line` and go on in a later one.
    pub fn may_continue(&self, line: &str) -> bool {
        let Some(end) = line.split_ascii_whitespace().next_back().map(ending) else { return true };
        (0..end.len()).any(|start| self.inner_endings.contains(&end[start..]))
    }
}

fn squeeze(text: &str) -> String {
    Vec::from_iter(text.split_ascii_whitespace()).join(" ")
}

fn ending(word: &str) -> &[u8] {
    &word.as_bytes()[word.len().saturating_sub(ENDING_BYTES)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_come_one_at_a_time_are_rebuilt_only_as_the_set_doubles() {
        let (mut matcher, mut built) = (Matcher::default(), 0);
        for number in 0..256 {
            matcher.extend(vec![format!("secret-{number:03}")]);
            built += matcher.levels.last().unwrap().patterns.len();
        }
        assert!(built <= 256 * 8 && matcher.levels.len() <= 8, "{built}");
        assert_eq!(matcher.find("secret-000  secret-255"), [0..10, 12..22]);
    }
}
