//! Printing. A reader that has gone (`| head`) is no error, and users' text stays text.

use std::io::{self, Write};

use comfy_table::{Table, presets};

use crate::logging::printable;

/// Prints a line on standard output.
pub fn say(text: &str) {
    let _ = writeln!(io::stdout(), "{}", printable(text));
}

/// Prints a line on standard error.
pub fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Aligned columns, with no borders.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}
