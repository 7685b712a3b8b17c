//! The secrets that this process knows of, and the one function that hides them in text.
//!
//! The set is global because the log is. Each run remembers its own secrets again before it starts
//! Terraform, so the set is bounded by forgetting those that no run has needed for a day.

mod matcher;
mod spellings;
mod stream;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{LazyLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use self::matcher::Matcher;
use self::spellings::spellings;
pub use self::stream::{MaskedStream, Segmenter};
use crate::sensitive::{hide, url_credentials};

/// Nothing is forgotten while the secrets take less than this.
const MIN_CAPACITY_BYTES: usize = 1 << 20;
const RETENTION: Duration = Duration::from_secs(24 * 3600);

static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(RwLock::default);

/// `text` with every known secret replaced, and the credentials of any URL too.
pub fn mask(text: &str) -> Cow<'_, str> {
    with_matcher(|matcher| masked(matcher, text))
}

/// Makes [`mask`] hide `secret` from now on.
pub fn remember(secret: &str) {
    remember_all([secret]);
}

/// As [`remember`]. The matcher is then extended once for all of them.
pub fn remember_all(secrets: impl IntoIterator<Item = impl AsRef<str>>) {
    let (secrets, now) = (Vec::from_iter(secrets), Instant::now());
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    known.add(secrets.iter().map(AsRef::as_ref), now);
}

fn with_matcher<T>(read: impl FnOnce(&Matcher) -> T) -> T {
    read(&KNOWN.read().unwrap_or_else(PoisonError::into_inner).matcher)
}

fn masked<'a>(matcher: &Matcher, text: &'a str) -> Cow<'a, str> {
    hide(text, secrets_in(matcher, text))
}

fn secrets_in(matcher: &Matcher, text: &str) -> Vec<Range<usize>> {
    let mut found = matcher.find(text);
    found.extend(url_credentials(text));
    found
}

#[derive(Default)]
struct Known {
    /// Each secret, and when it was last remembered.
    secrets: HashMap<String, Instant>,
    bytes: usize,
    /// Twice the bytes that were left when secrets were last forgotten.
    capacity: usize,
    matcher: Matcher,
}

impl Known {
    fn add<'a>(&mut self, secrets: impl IntoIterator<Item = &'a str>, now: Instant) {
        let mut new = Vec::new();
        for secret in secrets {
            if self.secrets.insert(secret.to_owned(), now).is_none() {
                self.bytes += secret.len();
                new.extend(spellings(secret));
            }
        }
        self.matcher.extend(new);
        if self.bytes > self.capacity.max(MIN_CAPACITY_BYTES) {
            self.forget_unused(now);
        }
    }

    fn forget_unused(&mut self, now: Instant) {
        let before = self.secrets.len();
        self.secrets.retain(|_, last| now.duration_since(*last) < RETENTION);
        self.bytes = self.secrets.keys().map(String::len).sum();
        self.capacity = 2 * self.bytes;
        if self.secrets.len() < before {
            self.matcher = Matcher::default();
            self.matcher.extend(self.secrets.keys().flat_map(|it| spellings(it)).collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn shown(secrets: &[&str], text: &str) -> String {
        let mut known = Known::default();
        secrets.iter().for_each(|secret| known.add([*secret], Instant::now()));
        masked(&known.matcher, text).replace("(sensitive)", "*")
    }

    #[test]
    fn a_secret_is_hidden_by_line_quoted_and_where_it_overlaps_another() {
        let secrets = ["first\r\nsecond\n", "a\"${b}&", "abcdef", "defghi", "abc"];
        assert_eq!(shown(&secrets, "> second <"), "> * <");
        assert_eq!(shown(&secrets, r#"a\"$${b}& a\"${b}\u0026"#), "* *");
        assert_eq!(shown(&secrets, "abcdefghi abc"), "* abc");
    }

    #[test]
    fn a_secret_is_hidden_however_it_is_wrapped() {
        for text in
            ["é  is one two  three.", "é  is one\ntwo three.", "é  is one two\r\n    three."]
        {
            assert_eq!(shown(&["one two  three"], text), "é  is *.");
        }
    }

    #[test]
    fn a_secret_is_hidden_in_a_url_and_at_any_offset_in_base64() {
        assert_eq!(shown(&["p@ss w/rd"], "?a=p%40ss+w%2Frd&b=p%40ss%20w%2Frd"), "?a=*&b=*");
        assert_eq!(shown(&["e\u{301}clair"], "\u{e9}clair"), "*");
        for (user, left) in [("u:", "dTp*"), ("us:", "dXM6*Q=="), ("use:", "dXNlOm*U=")] {
            let header = BASE64_STANDARD.encode(format!("{user}correct-horse"));
            assert_eq!(shown(&["correct-horse"], &header), left);
        }
    }

    #[test]
    fn only_a_secret_that_no_run_has_needed_for_a_day_is_forgotten() {
        let (mut known, start) = (Known::default(), Instant::now());
        known.add(["kept", "dropped"], start);
        known.add(["kept"], start + RETENTION);
        // Blank, so that it counts without being matched.
        known.add([&*" ".repeat(MIN_CAPACITY_BYTES), "newest"], start + RETENTION);
        assert_eq!(
            masked(&known.matcher, "kept dropped newest"),
            "(sensitive) dropped (sensitive)"
        );
    }
}
