//! Change freezes: which are in force at a time, and which of them governs a task.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Digest, NamePatterns, Schedule, Task};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Freeze {
    pub id: String,
    pub tasks: NamePatterns,
    pub allow: Vec<Allowance>,
    pub reason: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    /// Who began it; null if it is from the configuration.
    pub actor: Option<String>,
}

/// What the status of a frozen task or set shows of its freeze.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FreezeTerms {
    pub id: String,
    pub reason: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    pub allow: Vec<Allowance>,
}

/// A kind of change that a freeze lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Allowance {
    Removals,
}

/// A `freeze` block.
#[derive(Clone, Debug, PartialEq)]
pub struct FreezeSchedule {
    pub cron: Schedule,
    pub duration: Duration,
    pub tasks: NamePatterns,
    pub allow: Vec<Allowance>,
    pub reason: String,
}

/// What people have done about freezes, as the store has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum FreezeRecord {
    Begun(Freeze),
    /// The schedule `id` freezes nothing until its next cron time after `time`.
    Lifted {
        id: String,
        time: Timestamp,
    },
}

/// The freezes that are in force at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Freezes {
    pub all: Vec<Freeze>,
    /// When time alone would next change them.
    pub next_change: Option<Timestamp>,
}

impl Freeze {
    pub fn allows_removals(&self) -> bool {
        self.allow.contains(&Allowance::Removals)
    }

    pub fn terms(&self) -> FreezeTerms {
        let Self { id, reason, since, until, allow, .. } = self.clone();
        FreezeTerms { id, reason, since, until, allow }
    }

    pub fn describe(&self) -> String {
        self.terms().describe()
    }
}

impl FreezeTerms {
    /// It completes a sentence that begins "task 'x' is".
    pub fn describe(&self) -> String {
        let but = if self.allow.is_empty() { "" } else { ", but for removals," };
        let reason =
            if self.reason.is_empty() { String::new() } else { format!(": {}", self.reason) };
        format!("frozen{but} until {:.0}{reason}", self.until)
    }
}

impl FreezeRecord {
    pub fn id(&self) -> &str {
        let (Self::Begun(Freeze { id, .. }) | Self::Lifted { id, .. }) = self;
        id
    }
}

impl FreezeSchedule {
    /// It is the same on every member of a cluster.
    pub fn id(&self) -> String {
        let digest = Digest::of(&(self.cron.as_str(), self.duration, &self.tasks, &self.allow));
        format!("cron-{:08x}", digest.short())
    }

    /// The earliest window that has not ended by `now` or been lifted. It may be yet to begin.
    fn window(&self, records: &[FreezeRecord], now: Timestamp, zone: &TimeZone) -> Option<Freeze> {
        let id = self.id();
        let lifted = records.iter().filter_map(|record| match record {
            FreezeRecord::Lifted { id: lifted, time } if *lifted == id => Some(*time),
            _ => None,
        });
        let earliest = now.checked_sub(self.duration).ok().into_iter().chain(lifted).max()?;
        let since = self.cron.next_after(&ZonedDateTime::new(earliest, zone.clone()))?.timestamp();
        let Self { tasks, allow, reason, duration, .. } = self.clone();
        Some(Freeze {
            id,
            tasks,
            allow,
            reason,
            since,
            until: since.checked_add(duration).ok()?,
            actor: None,
        })
    }
}

impl Freezes {
    pub fn at(
        now: Timestamp,
        zone: &TimeZone,
        schedules: &[FreezeSchedule],
        records: &[FreezeRecord],
    ) -> Self {
        let windows = schedules.iter().filter_map(|it| it.window(records, now, zone));
        let (mut all, coming): (Vec<_>, Vec<_>) = windows.partition(|it| it.since <= now);
        // Another member's clock may be ahead, so a freeze that a person began is in force at once.
        all.extend(records.iter().filter_map(|record| match record {
            FreezeRecord::Begun(freeze) if now < freeze.until => Some(freeze.clone()),
            _ => None,
        }));
        all.sort_by_key(|it| it.since);
        let next_change =
            all.iter().map(|it| it.until).chain(coming.iter().map(|it| it.since)).min();
        Self { all, next_change }
    }

    /// A task does not get out of a freeze by a new name.
    pub fn over(&self, task: &Task) -> Option<&Freeze> {
        self.strictest(|it| {
            it.covers_task(task) || it.covers(task.state_name(), task.moved_from.as_ref())
        })
    }

    pub fn over_set(&self, name: &str) -> Option<&Freeze> {
        self.strictest(|it| it.matches(name))
    }

    fn strictest(&self, applies: impl Fn(&NamePatterns) -> bool) -> Option<&Freeze> {
        self.all
            .iter()
            .filter(|it| applies(&it.tasks))
            .max_by_key(|it| (!it.allows_removals(), it.until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Timestamp {
        format!("2026-01-{text}:00Z").parse().unwrap()
    }

    /// The second of January is a Friday.
    fn weekend() -> FreezeSchedule {
        let (cron, duration) = ("0 18 * * FRI".parse().unwrap(), Duration::from_hours(62));
        FreezeSchedule {
            cron,
            duration,
            tasks: NamePatterns::all(),
            allow: vec![],
            reason: "weekend".into(),
        }
    }

    fn at(now: &str, records: &[FreezeRecord]) -> Freezes {
        Freezes::at(time(now), &TimeZone::UTC, &[weekend()], records)
    }

    #[test]
    fn a_schedule_freezes_from_its_cron_time_for_its_duration_unless_that_window_is_lifted() {
        let lifted = [FreezeRecord::Lifted { id: weekend().id(), time: time("03T12:00") }];
        for (now, records, is_frozen, next) in [
            ("02T17:59", &[][..], false, "02T18:00"),
            ("02T18:00", &[], true, "05T08:00"),
            ("05T07:59", &[], true, "05T08:00"),
            ("05T08:00", &[], false, "09T18:00"),
            ("03T12:00", &lifted, false, "09T18:00"),
            ("09T18:00", &lifted, true, "12T08:00"),
        ] {
            let freezes = at(now, records);
            assert_eq!(
                (freezes.over_set("any").is_some(), freezes.next_change),
                (is_frozen, Some(time(next))),
                "{now}"
            );
        }
    }

    #[test]
    fn a_freeze_that_allows_nothing_goes_before_a_longer_one_that_allows_removals() {
        let window = at("03T00:00", &[]).all.remove(0);
        let lenient = Freeze {
            id: "lenient".into(),
            allow: vec![Allowance::Removals],
            until: time("06T00:00"),
            ..window
        };
        let governing = |now| {
            at(now, &[FreezeRecord::Begun(lenient.clone())]).over_set("any").map(|it| it.id.clone())
        };
        assert_eq!(
            ["03T00:00", "05T09:00", "06T00:00"].map(governing),
            [Some(weekend().id()), Some("lenient".into()), None]
        );
    }
}
