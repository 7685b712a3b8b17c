//! Printing. A closed pipe (`| head`) is no error, and control characters in users' text are escaped.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde_json::Value;

use crate::api::{ConditionType, StatusCondition};
use crate::logging::printable;
use crate::secrets::mask;

const MAX_NOTE: usize = 80;

/// Prints a line on standard output.
pub fn say(text: &str) {
    let _ = writeln!(io::stdout(), "{}", printable(text));
}

/// Prints text that this program made, as it is.
pub fn emit(text: &[u8]) {
    let _ = io::stdout().write_all(text).and_then(|()| io::stdout().flush());
}

/// Prints JSON, with the control characters that JSON allows in a string escaped as well.
pub fn json(value: &Value) {
    let escape = |c: char| match c.is_control() && c != '\n' {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.to_string(),
    };
    say(&format!("{value:#}").chars().map(escape).collect::<String>());
}

/// Prints a line on standard error, masked as the log is.
pub fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(&mask(text)));
}

/// Aligned columns, with no borders.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).replace('\t', "\\t")));
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn time(at: jiff::Timestamp) -> String {
    at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Text as one short line.
pub fn note(text: &str) -> String {
    crate::words::one_line(text, MAX_NOTE)
}

/// A condition as a table's note.
pub fn condition_note(StatusCondition { kind, message, .. }: &StatusCondition) -> String {
    let label = match kind {
        ConditionType::Held => "held: ",
        ConditionType::Failing => "failed: ",
        ConditionType::Stale => "stale: ",
        // The other messages name their condition themselves.
        _ => "",
    };
    format!("{label}{}", note(message))
}
