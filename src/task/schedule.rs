//! Cron schedules, in the dialect of CTS.

use jiff::ZonedDateTime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    text: String,
}

impl Schedule {
    /// The expression as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The first cron time strictly after `time`, in its zone; `None` if there is no more.
    pub fn next_after(&self, _time: &ZonedDateTime) -> Option<ZonedDateTime> {
        None
    }
}
