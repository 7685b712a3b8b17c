//! Which names are those of secrets.

/// Anywhere in a name, since `PGPASSWORD` and `apikey` have no separator.
const PARTS: &str = "password passwd passphrase passcode sshpass token secret credential bearer \
                     conn_str connection_string authorization auth_config apikey api_key \
                     access_key private_key";
/// Too short to count but as whole words.
const WORDS: &str = "pass pwd pw dsn pin psk jwt";
/// They count only after another word, as in `NPM_AUTH`.
const ENDINGS: &str = "_auth _pat";
/// Each has `key` or one of `PARTS` in it, and is no secret.
const LOOKALIKES: &str = "keycloak keyboard keyspace keyword tokenizer tag_key meta_key label_key \
                          annotation_key sort_key partition_key range_key cache_key public_key";
/// As the last word, each says something about a secret rather than holding it.
const DESCRIPTIVE: &str = "file path dir directory url name type size length bits count ttl \
                           timeout days seconds version algorithm port arn";
/// As the first word, each does the same.
const LIMITS: &str = "max min num";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    None,
    /// It has `key` in it, as a map's or a record's key has too.
    Possible,
    Sure,
}

pub fn likelihood(name: &str) -> Likelihood {
    let plain = LOOKALIKES.split(' ').fold(snake_case(name), |name, word| name.replace(word, ""));
    let is_sure = PARTS.split(' ').any(|part| plain.contains(part))
        || plain.split('_').any(|word| is_in(WORDS, word))
        || ENDINGS.split(' ').any(|ending| plain.ends_with(ending));
    match is_descriptive(name) {
        false if is_sure => Likelihood::Sure,
        false if plain.contains("key") => Likelihood::Possible,
        _ => Likelihood::None,
    }
}

pub fn is_descriptive(name: &str) -> bool {
    let name = snake_case(name);
    name.rsplit('_').next().is_some_and(|last| is_in(DESCRIPTIVE, last))
        || name.split_once('_').is_some_and(|(first, _)| is_in(LIMITS, first))
}

fn snake_case(name: &str) -> String {
    let (mut snake, mut after_lower) = (String::new(), false);
    for letter in name.chars() {
        snake.extend((after_lower && letter.is_ascii_uppercase()).then_some('_'));
        snake.push(if matches!(letter, '-' | '.') { '_' } else { letter.to_ascii_lowercase() });
        after_lower = letter.is_ascii_lowercase();
    }
    snake
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
