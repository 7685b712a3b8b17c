//! Which names are those of secrets.

/// Anywhere in a name, since `PGPASSWORD` and `apikey` have no separator.
const PARTS: &str = "password passwd passphrase passcode token secret key credential bearer \
                     conn_str connection_string authorization http_auth basic_auth";
/// They have one of `PARTS` in them by chance.
const LOOKALIKES: &str = "keycloak keyboard keyspace keyword tokenizer";
/// Too short to count but as whole words.
const WORDS: &str = "pass pwd pw dsn pin psk";
/// As the last word, each says something about a secret rather than holding it.
const DESCRIPTIVE: &str = "file path dir directory url name type size length bits count ttl \
                           timeout days seconds version algorithm port arn";

pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase().replace('-', "_");
    let lower = LOOKALIKES.split(' ').fold(lower, |name, word| name.replace(word, ""));
    let has_word = lower.split(['_', '.']).any(|word| is_in(WORDS, word));
    (has_word || lower.ends_with("_pat") || PARTS.split(' ').any(|part| lower.contains(part)))
        && !is_descriptive(name)
}

pub fn is_descriptive(name: &str) -> bool {
    name.rsplit(['_', '-', '.']).next().is_some_and(|last| is_in(DESCRIPTIVE, last))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
