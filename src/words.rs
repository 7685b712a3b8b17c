//! Small turns of phrase that many messages share.

/// As in "1 task" and "2 tasks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
