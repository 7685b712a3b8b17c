//! The credentials that a URL can carry. URLs are found in running text, and need not be valid:
//! an invalid one is the likeliest to be quoted in an error.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{Likelihood, MASK, is_flag, likelihood};

/// A user name of this length is a token, as in `https://TOKEN:x-oauth-basic@`.
const TOKEN_BYTES: usize = 20;

/// Where the passwords, tokens and signatures of the URLs in `text` are.
pub fn url_credentials(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut start) = (Vec::new(), 0);
    for piece in text.split("://") {
        if start > 0 {
            let ends_url = |c: char| c.is_whitespace() || matches!(c, '"' | '<' | '>');
            let url = piece.split(ends_url).next().unwrap_or_default();
            let parts = login(url).chain(parameters(url));
            let parts = parts.filter(|part| !part.is_empty() && url[part.clone()] != *MASK);
            found.extend(parts.map(|part| start + part.start..start + part.end));
        }
        start += piece.len() + "://".len();
    }
    found
}

/// `url` starts after its scheme.
fn login(url: &str) -> impl Iterator<Item = Range<usize>> {
    let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
    // A password with a slash that nobody escaped ends the authority early.
    let is_cut = authority.split_once(':').is_some_and(|(host, rest)| {
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        !host.starts_with('[') && after_digits.starts_with(|c: char| c != ',' && c != ';')
    });
    // So does a `#` or `?`, even after digits that look like a port.
    let first_at =
        url.find('@').filter(|at| is_cut || authority.contains(':') && !url[..*at].contains('/'));
    let end = authority.rfind('@').or(first_at).unwrap_or(0);
    let user = url[..end].find(':').unwrap_or(end);
    [(user >= TOKEN_BYTES).then_some(0..user), (user < end).then_some(user + 1..end)]
        .into_iter()
        .flatten()
}

fn parameters(url: &str) -> impl Iterator<Item = Range<usize>> {
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:[?&;]|\\u0026)([\w.-]+)=([^&;#'\\]+)").expect("the pattern is valid")
    });
    PARAMETER.captures_iter(url).filter_map(|found| {
        let (name, value) = (found[1].to_ascii_lowercase(), found.get(2)?);
        let is_secret = likelihood(&name) != Likelihood::None
            || matches!(&*name, "sig" | "code" | "auth")
            || name.ends_with("signature");
        (is_secret && !is_flag(value.as_str())).then(|| value.range())
    })
}

/// Whether the value of this name is a webhook's address, which is all that it takes to post there.
pub fn is_webhook(name: &str, value: &str) -> bool {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)^https?://(?:(?:[^/\s]*\.)?(?:web)?hooks?\.[^/\s]*|\S*/(?:web)?hooks?)/\S+$",
        )
        .expect("the pattern is valid")
    });
    let is_url = value.starts_with("https://") || value.starts_with("http://");
    is_url && (name.to_ascii_lowercase().contains("hook") || ADDRESS.is_match(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use crate::sensitive::redact_urls;

    #[test]
    fn credentials_go_and_the_rest_of_a_url_stays() {
        for (text, shown) in [
            (
                "from \"git::https://u:pw@h/m.git?ref=v1\"",
                "from \"git::https://u:*@h/m.git?ref=v1\"",
            ),
            ("pg://u:p@ss@h/db redis://:pw@h", "pg://u:*@h/db redis://:*@h"),
            ("https://u:a/b+c@h/m", "https://u:*@h/m"),
            ("https://u:2024#pw@h/m?code=c", "https://u:*@h/m?code=*"),
            ("amqp://u:one@a,amqp://u:two@b", "amqp://u:*@a,amqp://u:*@b"),
            ("https://ghp_0123456789abcdefghij@h/m", "https://*@h/m"),
            ("https://0123456789abcdefghij:x@h/m", "https://*:*@h/m"),
            ("ssh://git@h/m?sshkey=AA==&ref=v1", "ssh://git@h/m?sshkey=*&ref=v1"),
            ("https://h/m.zip?sv=1&sig=a%2F", "https://h/m.zip?sv=1&sig=*"),
        ] {
            assert_eq!(redact_urls(text), shown.replace('*', "(sensitive)"));
        }
        for text in
            ["http://h:8500/v1/kv/a@b", "http://[::1]:80/a@b", "a://b:1,c:2/@", "://", "a:b@c"]
        {
            assert_eq!(redact_urls(text), text);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_password_of_a_url_is_left(password in "[A-Z][A-Z0-9é@:%+!'=]{3,12}", rest in "[a-z:/@?&=é ]{0,12}") {
            let text = format!("{rest} x://user:{password}@host/{rest}");
            prop_assert!(!redact_urls(&text).contains(char::is_uppercase));
        }
    }
}
