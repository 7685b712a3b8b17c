//! Cron schedules, in the dialect of CTS: a sixth field is the year, and a seventh puts seconds first.

use std::str::FromStr;
use std::sync::Arc;

use croner::Cron;
use croner::parser::CronParser;
use jiff::ZonedDateTime;

const MAX_BYTES: usize = 1024;
const FIRST_YEAR: i16 = 1970;
const LAST_YEAR: i16 = 2099;

/// `croner` knows these by their first three letters.
const LONG_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER \
                          DECEMBER SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    text: String,
    cron: Arc<Cron>,
}

#[derive(Debug, thiserror::Error)]
#[error("this is not a cron expression: {0}")]
pub struct InvalidSchedule(String);

impl Schedule {
    /// The expression as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The first cron time strictly after `time`, in its zone; `None` if there is no more.
    pub fn next_after(&self, time: &ZonedDateTime) -> Option<ZonedDateTime> {
        self.cron.find_next_occurrence(time, false).ok().filter(|next| next.year() <= LAST_YEAR)
    }
}

impl FromStr for Schedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, InvalidSchedule> {
        if text.len() > MAX_BYTES {
            return Err(InvalidSchedule(format!("it has more than {MAX_BYTES} bytes")));
        }
        let parser = CronParser::builder().sloppy_ranges(true).build();
        let cron =
            parser.parse(&for_croner(text)?).map_err(|error| InvalidSchedule(error.to_string()))?;
        Ok(Self { text: text.to_owned(), cron: Arc::new(cron) })
    }
}

fn for_croner(text: &str) -> Result<String, InvalidSchedule> {
    let text = text.to_ascii_uppercase().replace('?', "*");
    let text = LONG_NAMES.split(' ').fold(text, |text, name| text.replace(name, &name[..3]));
    let mut fields: Vec<&str> = text.split_whitespace().take(7).collect();
    match fields.len() {
        1 if fields[0].starts_with('@') => return Ok(text),
        5 => return Ok(text),
        6 => fields.insert(0, "0"),
        7 => {}
        _ => {
            let expected =
                "expected minute, hour, day, month and weekday, or a word such as @daily";
            return Err(InvalidSchedule(expected.to_owned()));
        }
    }
    // Also catches six fields that were meant to start with seconds, which would never come due.
    let ranges = fields[6].split(',').filter_map(|item| item.split('/').next());
    let mut years = ranges.flat_map(|range| range.split('-')).filter(|&year| year != "*");
    if !years.all(|year| year.parse().is_ok_and(|year| (FIRST_YEAR..=LAST_YEAR).contains(&year))) {
        let expected =
            format!("the last of 6 or 7 fields is a year from {FIRST_YEAR} to {LAST_YEAR}");
        return Err(InvalidSchedule(expected));
    }
    let years = fields[6].replace("*/", &format!("{FIRST_YEAR}-{LAST_YEAR}/"));
    Ok(format!("{} {years}", fields[..6].join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next time after a moment on Thursday, 1 January 2026.
    fn next(cron: &str) -> Option<String> {
        let now = "2026-01-01T00:00:00.5+00:00[UTC]".parse().unwrap();
        let next = cron.parse::<Schedule>().unwrap().next_after(&now)?;
        Some(next.to_string().trim_end_matches("+00:00[UTC]").to_owned())
    }

    #[test]
    fn every_form_of_the_dialect_comes_due_on_time() {
        for (cron, time) in [
            ("* * * * *", "2026-01-01T00:01:00"),
            ("30 2 * * * 2027", "2027-01-01T02:30:00"),
            ("* * * * * * *", "2026-01-01T00:00:01"),
            ("*/10 * * * * * * ignored", "2026-01-01T00:00:10"),
            ("5/20 ? ? * ?", "2026-01-01T00:05:00"),
            ("@Weekly", "2026-01-04T00:00:00"),
            ("0 0 * march Tuesday-friday", "2026-03-03T00:00:00"),
            ("0 0 * * 7", "2026-01-04T00:00:00"),
            ("0 0 L * *", "2026-01-31T00:00:00"),
            ("0 0 LW * *", "2026-01-30T00:00:00"),
            ("0 0 17W * *", "2026-01-16T00:00:00"),
            ("0 0 * * 1L", "2026-01-26T00:00:00"),
            ("0 0 * * fri#3", "2026-01-16T00:00:00"),
            ("0 0 20 * mon", "2026-01-05T00:00:00"),
            ("0 0 1 1 * */20", "2030-01-01T00:00:00"),
        ] {
            assert_eq!(next(cron).as_deref(), Some(time), "{cron}");
        }
    }

    #[test]
    fn a_schedule_can_run_out() {
        assert_eq!(next("0 0 1 1 * 2020"), None);
        assert_eq!(next("0 0 30 2 *"), None);
    }

    #[test]
    fn other_text_is_refused() {
        for bad in
            ["", "* * * *", "60 * * * *", "*/0 * * * *", "@reboot", "0 0 9 * * 1", "é * * * *"]
        {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }
}
