//! Finds what is news: each trouble once when it begins, and its end. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::config::NotifyEvent;
use crate::task::{NamePatterns, TaskName};

/// A run that failed while its catalog was stale has this long to succeed once the catalog is back.
const AFTER_OUTAGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportKind {
    Task,
    MachineSet,
    Catalog,
}

/// How one task, set or catalog is doing.
#[derive(Clone, Debug)]
pub struct HealthReport {
    pub kind: ReportKind,
    pub name: String,
    /// The names by which `tasks` selects it.
    pub selectors: Vec<TaskName>,
    pub troubles: Vec<Trouble>,
    /// Whether it has a catalog that cannot answer, or is one.
    pub is_stale: bool,
    /// Whether a person has disabled or frozen it or rejected its plan, which mends nothing.
    pub is_set_aside: bool,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub event: NotifyEvent,
    pub cause: String,
    /// It is known only if it would outlive a restart.
    pub since: Option<Timestamp>,
}

/// One message.
#[derive(Debug, PartialEq)]
pub struct Notice {
    pub event: NotifyEvent,
    pub kind: ReportKind,
    /// Each name with its cause.
    pub subjects: Vec<(String, String)>,
}

pub struct Tracker {
    events: Vec<NotifyEvent>,
    known: BTreeMap<(ReportKind, String), Told>,
}

struct Told {
    troubles: BTreeSet<NotifyEvent>,
    /// What began before this time was for an earlier process, or another member, to tell.
    watched_since: Timestamp,
    /// When it was last seen to fail while its catalog was stale.
    excused_at: Option<Timestamp>,
}

impl HealthReport {
    pub fn concerns(&self, tasks: &NamePatterns) -> bool {
        self.selectors.iter().any(|name| tasks.matches(name.as_str()))
            || self.kind == ReportKind::Catalog && self.troubles.is_empty()
    }
}

impl Tracker {
    pub fn new(events: Vec<NotifyEvent>) -> Self {
        Self { events, known: BTreeMap::new() }
    }

    /// `reports` are of all that there is, and `last_round` is when the caller last looked.
    pub fn news<'a>(
        &mut self,
        reports: impl Iterator<Item = &'a HealthReport>,
        last_round: Timestamp,
        now: Timestamp,
    ) -> Vec<Notice> {
        let (mut before, mut news) =
            (std::mem::take(&mut self.known), BTreeMap::<_, Vec<_>>::new());
        for report in reports {
            let key = (report.kind, report.name.clone());
            let unknown =
                Told { troubles: BTreeSet::new(), watched_since: last_round, excused_at: None };
            let mut told = before.remove(&key).unwrap_or(unknown);
            for (event, cause) in self
                .news_of(report, &mut told, now)
                .into_iter()
                .filter(|(it, _)| self.events.contains(it))
            {
                news.entry((report.kind, event)).or_default().push((report.name.clone(), cause));
            }
            self.known.insert(key, told);
        }
        news.into_iter().map(|((kind, event), subjects)| Notice { event, kind, subjects }).collect()
    }

    fn news_of(
        &self,
        report: &HealthReport,
        told: &mut Told,
        now: Timestamp,
    ) -> Vec<(NotifyEvent, String)> {
        let is_wanted = |it: &&Trouble| {
            self.events.contains(&it.event) || self.events == [NotifyEvent::Recovered]
        };
        let mut troubles = Vec::from_iter(report.troubles.iter().filter(is_wanted));
        // The message about the outage stands for the runs that it fails.
        let is_new_failure =
            |it: &&Trouble| it.event == NotifyEvent::Failed && !told.troubles.contains(&it.event);
        told.excused_at = match troubles.iter().any(is_new_failure)
            && self.events.contains(&NotifyEvent::Stale)
        {
            true if report.is_stale => Some(now),
            true => {
                told.excused_at.filter(|at| now.duration_since(*at).unsigned_abs() < AFTER_OUTAGE)
            }
            false => None,
        };
        troubles.retain(|it| told.excused_at.is_none() || it.event != NotifyEvent::Failed);

        let is_news = |it: &&&Trouble| {
            !told.troubles.contains(&it.event)
                && it.since.is_none_or(|since| since >= told.watched_since)
        };
        let mut news =
            Vec::from_iter(troubles.iter().filter(is_news).map(|it| (it.event, it.cause.clone())));
        let mut standing = BTreeSet::from_iter(troubles.iter().map(|it| it.event));
        let stops_runs = |all: &BTreeSet<_>| {
            all.contains(&NotifyEvent::Failed) || all.contains(&NotifyEvent::Held)
        };
        let has_recovered = standing.is_empty() && !told.troubles.is_empty()
            || stops_runs(&told.troubles) && !stops_runs(&standing);
        // A retry that is held, or a hold that cannot be planned again, is no sign that the other is over.
        let is_stopped = report
            .troubles
            .iter()
            .any(|it| matches!(it.event, NotifyEvent::Failed | NotifyEvent::Held));
        if report.is_set_aside || has_recovered && is_stopped {
            standing.extend(
                told.troubles.iter().filter(|it| **it != NotifyEvent::Held || !report.is_set_aside),
            );
        } else if has_recovered {
            news.push((
                NotifyEvent::Recovered,
                troubles.first().map(|it| it.cause.clone()).unwrap_or_default(),
            ));
        }
        told.troubles = standing;
        news
    }
}

#[cfg(test)]
mod tests {
    use NotifyEvent::{Drifted, Failed, Held, Recovered, Retained, Stale};

    use super::*;

    const ALL: [NotifyEvent; 6] = [Stale, Failed, Held, Retained, Drifted, Recovered];

    fn second(number: usize) -> Timestamp {
        Timestamp::from_second(number as i64).unwrap()
    }

    fn task(name: &str, events: &[NotifyEvent]) -> HealthReport {
        let troubles = events
            .iter()
            .map(|event| Trouble { event: *event, cause: "why".into(), since: None })
            .collect();
        HealthReport {
            kind: ReportKind::Task,
            name: name.into(),
            selectors: vec![],
            troubles,
            is_stale: false,
            is_set_aside: false,
        }
    }

    /// The events of each round's messages. The rounds are a second apart.
    fn told(
        events: &[NotifyEvent],
        rounds: impl IntoIterator<Item = HealthReport>,
    ) -> Vec<Vec<NotifyEvent>> {
        let mut tracker = Tracker::new(events.to_vec());
        let round = |(number, report)| {
            let news =
                tracker.news([&report].into_iter(), second(100 + number), second(101 + number));
            news.into_iter().map(|it| it.event).collect()
        };
        rounds.into_iter().enumerate().map(round).collect()
    }

    #[test]
    fn each_trouble_is_told_once_and_so_is_its_end() {
        let rounds =
            [&[][..], &[Failed], &[Failed], &[Held], &[Retained], &[], &[]].map(|it| task("t", it));
        let expected =
            [&[][..], &[Failed], &[], &[Held], &[Retained, Recovered], &[Recovered], &[]];
        assert_eq!(told(&ALL, rounds.clone()), expected);
        assert_eq!(
            told(&[Failed, Recovered], rounds),
            [&[][..], &[Failed], &[], &[], &[Recovered], &[], &[]]
        );
    }

    #[test]
    fn what_an_earlier_process_has_told_is_not_told_again_but_its_end_is() {
        let mut old = task("t", &[Failed]);
        old.troubles[0].since = Some(second(1));
        assert_eq!(told(&ALL, [old, task("t", &[])]), [&[][..], &[Recovered]]);
    }

    #[test]
    fn a_task_that_is_disabled_has_not_recovered() {
        let disabled = HealthReport { is_set_aside: true, ..task("t", &[]) };
        assert_eq!(
            told(&ALL, [task("t", &[Failed]), disabled, task("t", &[])]),
            [&[Failed][..], &[], &[Recovered]]
        );
    }

    #[test]
    fn a_failure_during_an_outage_is_told_only_if_it_outlasts_that_or_nobody_is_told_of_outages() {
        let rounds =
            || {
                [HealthReport { is_stale: true, ..task("t", &[Failed]) }]
                    .into_iter()
                    .chain(vec![task("t", &[Failed]); 70])
            };
        let first_message =
            |events: &[NotifyEvent]| told(events, rounds()).iter().position(|it| !it.is_empty());
        assert_eq!((first_message(&ALL), first_message(&[Failed])), (Some(60), Some(0)));
    }

    #[test]
    fn tasks_that_fail_together_share_a_message() {
        let news = Tracker::new(ALL.to_vec()).news(
            [task("a", &[Failed]), task("b", &[Failed])].iter(),
            second(0),
            second(1),
        );
        assert_eq!(Vec::from_iter(news.iter().map(|it| it.subjects.len())), [2]);
    }
}
