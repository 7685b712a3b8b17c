//! Small turns of phrase that many messages share.

/// As in "1 task" and "2 tasks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The one of `known` that a misspelt `word` most likely stands for, if any is close to it.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Each comparison costs the product of the two lengths.
    let plain = |text: &str| String::from_iter(text.chars().take(100)).to_lowercase();
    let word = plain(word);
    let likeness = |name: &str| {
        // Edit distance finds slips in short words, and Jaro-Winkler finds words that were cut short.
        let by_edits = strsim::normalized_damerau_levenshtein(&word, name);
        let by_start = strsim::jaro_winkler(&word, name);
        (by_edits >= 0.6 || by_start > 0.8).then_some(by_edits + by_start)
    };
    let close = known.into_iter().filter_map(|name| Some((likeness(&plain(name))?, name)));
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// The text as one line of at most `max` characters, with `…` if it was longer.
pub fn one_line(text: &str, max: usize) -> String {
    let words =
        text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|it| !it.is_empty());
    let mut line = Vec::from_iter(words.take(max + 1)).join(" ");
    if let Some((end, _)) = line.char_indices().nth(max) {
        line.replace_range(end.., "…");
    }
    line
}

/// At most about `max` bytes of the text. Terraform ends with its summary or its error, so the middle goes.
pub fn both_ends(text: &str, max: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(max / 2), text.ceil_char_boundary(text.len() - max / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_word_is_suggested() {
        let known = ["web", "address", "buffer_period", "service", "services"];
        for (word, meant) in [
            ("wbe", Some("web")),
            ("Adress", Some("address")),
            ("buffer", Some("buffer_period")),
            ("servics", Some("services")),
            ("name", None),
            ("", None),
        ] {
            assert_eq!(nearest(word, known), meant, "{word}");
        }
    }
}
