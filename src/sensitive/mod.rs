//! Recognises secrets that nobody has declared, by their names and by their form.

mod names;
mod urls;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use self::names::{Likelihood, likelihood};
pub use self::urls::url_credentials;

pub const MASK: &str = "(sensitive)";

/// `text` without the credentials of any URL in it.
pub fn redact_urls(text: &str) -> Cow<'_, str> {
    hide(text, url_credentials(text))
}

/// `text` without anything that has the form of a credential.
pub fn redact_text(text: &str) -> Cow<'_, str> {
    hide(text, embedded(text))
}

/// `text` with [`MASK`] in place of each range. Ranges that overlap are hidden as one.
pub fn hide(text: &str, mut ranges: Vec<Range<usize>>) -> Cow<'_, str> {
    if ranges.is_empty() {
        return text.into();
    }
    ranges.sort_by_key(|range| range.start);
    let (mut masked, mut done) = (String::new(), 0);
    for range in ranges {
        if range.start >= done {
            masked.extend([&text[done..range.start], MASK]);
        }
        done = done.max(range.end);
    }
    (masked + &text[done..]).into()
}

/// The secrets, at any depth, in the value that has this name.
pub fn secrets_in(name: &str, value: &Value) -> Vec<String> {
    Place::named(name).secrets(value)
}

pub fn holds_secret(name: &str, value: &Value) -> bool {
    !secrets_in(name, value).is_empty()
}

/// The value that has this name, with [`MASK`] in place of each secret.
pub fn redact(name: &str, value: &Value) -> Value {
    Place::named(name).redact(value)
}

/// Each string and number in a value that is known to be secret.
pub fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(entries) => entries.values().flat_map(scalars).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// Where a value stands in a nested one, as far as that tells whether it is secret.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    name: &'a str,
    /// The highest of this name and those around it.
    likelihood: Likelihood,
    /// The lowest that counts.
    threshold: Likelihood,
}

impl<'a> Place<'a> {
    pub fn named(name: &'a str) -> Self {
        Self { name, likelihood: likelihood(name), threshold: Likelihood::Possible }
    }

    /// For uses in which a wrong guess does more harm than hiding one word.
    pub fn only_if_sure(self) -> Self {
        Self { threshold: Likelihood::Sure, ..self }
    }

    pub fn inside(self, name: &str) -> Place<'_> {
        Place { name, likelihood: self.likelihood.max(likelihood(name)), threshold: self.threshold }
    }

    pub fn secrets(self, value: &Value) -> Vec<String> {
        let mut found = Vec::new();
        self.visit(value, &mut |text, ranges| {
            found.extend(ranges.into_iter().map(|range| text[range].to_owned()));
        });
        found
    }

    /// The text of a string or number, and the parts of it that are secret, if any are.
    pub fn secret_parts(self, value: &Value) -> Option<(Cow<'_, str>, Vec<Range<usize>>)> {
        let is_named = self.likelihood >= self.threshold;
        let (text, is_secret): (Cow<str>, bool) = match value {
            Value::String(text) => (text.into(), is_named || urls::is_webhook(self.name, text)),
            // A block of credentials may well have a `port`.
            Value::Number(number) => {
                (number.to_string().into(), is_named && !names::is_descriptive(self.name))
            }
            _ => return None,
        };
        // A part can be printed without the whole.
        let mut parts = embedded(&text);
        parts.extend((is_secret && !is_flag(&text)).then_some(0..text.len()));
        (!parts.is_empty()).then_some((text, parts))
    }

    fn visit(self, value: &Value, found: &mut impl FnMut(&str, Vec<Range<usize>>)) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.visit(item, found)),
            Value::Object(entries) => {
                entries.iter().for_each(|(key, value)| self.inside(key).visit(value, found));
            }
            _ => self.secret_parts(value).into_iter().for_each(|(text, parts)| found(&text, parts)),
        }
    }

    fn redact(self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.redact(item)).collect(),
            Value::Object(entries) => (entries.iter())
                .map(|(key, value)| (key.clone(), self.inside(key).redact(value)))
                .collect(),
            _ => match self.secret_parts(value) {
                Some((text, parts)) => hide(&text, parts).into(),
                None => value.clone(),
            },
        }
    }
}

/// The credentials in a URL, a connection string, a command's option or an HTTP header.
fn embedded(text: &str) -> Vec<Range<usize>> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        let name = "(?:password|passwd|pwd|secret|token|(?:account|access|api)[_-]?key)";
        // A value that starts with `$`, `/` or `{` refers to a secret, and is none.
        let setting = format!(r#"{name}"? *[=:] *['"]?([^\s;&'"$/{{][^\s;&'"]*)"#);
        let header = r#"authorization: *(?:\w+ +)?([^\s'"$]+)"#;
        let mysql = r"^[\w.-]+:(\S+)@(?:tcp|unix)\(";
        let oracle = r"^jdbc:oracle:\w+:\w+/(\S+)@";
        Regex::new(&format!("(?i){setting}|{header}|{mysql}|{oracle}"))
            .expect("the pattern is valid")
    });
    let forms = FORMS.captures_iter(text).filter_map(|found| found.iter().skip(1).flatten().next());
    let forms = forms.filter(|found| !is_flag(found.as_str())).map(|found| found.range());
    url_credentials(text).into_iter().chain(forms).collect()
}

/// A switch such as `USE_TOKEN=true` has a secret's name, and no secret.
fn is_flag(text: &str) -> bool {
    ["", "true", "false"].iter().any(|flag| text.eq_ignore_ascii_case(flag))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_found_by_name_and_by_form() {
        for (name, value, secrets) in [
            ("db_password", json!("hunter2"), &["hunter2"][..]),
            ("pin_secret", json!(918273645), &["918273645"]),
            ("ssh_keys", json!(["a", "b"]), &["a", "b"]),
            ("db", json!({ "host": "h", "apiKey": "k" }), &["k"]),
            ("credentials", json!({ "user": "u", "port": 5432, "code": 77 }), &["u", "77"]),
            ("database_url", json!("postgres://app:pw@db/app"), &["pw"]),
            ("database", json!("host=db password=pw sslmode=require"), &["pw"]),
            ("storage", json!("AccountName=a;AccountKey=k==;Suffix=x"), &["k=="]),
            ("mysql", json!("app:p@w@tcp(db:3306)/app"), &["p@w"]),
            ("db", json!({ "dbPass": "a", "X-Auth": "b", "SSHPASS": "c" }), &["a", "b", "c"]),
            ("settings", json!([r#"{"password": "a"}"#, "token: b", "Pwd = c;"]), &["a", "b", "c"]),
            ("oracle", json!("jdbc:oracle:thin:app/pw@db"), &["pw"]),
            ("headers", json!(["Authorization: Bearer t0k"]), &["t0k"]),
            ("slack_webhook_url", json!("https://chat/T/B"), &["https://chat/T/B"]),
            ("notify", json!("https://hooks.example/T/B"), &["https://hooks.example/T/B"]),
            ("notify", json!("https://chat/api/webhooks/1"), &["https://chat/api/webhooks/1"]),
        ] {
            assert_eq!(secrets_in(name, &value), secrets, "{name}");
        }
    }

    #[test]
    fn what_only_describes_a_secret_is_none() {
        for (name, value) in [
            ("key_size", json!(2048)),
            ("max_tokens", json!(4096)),
            ("meta_key", json!("version")),
            ("auth", json!("basic")),
            ("key_name", json!("deployer")),
            ("token_url", json!("https://login.example/oauth/token")),
            ("use_token", json!("true")),
            ("password", json!("")),
            ("webhook_name", json!("deploys")),
            ("keycloak_realm", json!("master")),
            ("script", json!("login --password=$PASSWORD --token=/run/token")),
            ("database_url", json!("postgres://app@db:5432/app?sslmode=require")),
        ] {
            assert_eq!(redact(name, &value), value, "{name}");
        }
    }

    #[test]
    fn redacting_keeps_all_but_the_secrets() {
        let value = json!({ "url": "amqp://u:pw@mq/", "keys": ["a", 1], "size": 3 });
        let shown = json!({ "url": "amqp://u:(sensitive)@mq/", "keys": [MASK, MASK], "size": 3 });
        assert_eq!(redact("queue", &value), shown);
    }
}
