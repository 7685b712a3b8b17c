//! An inspection as a comment for a pull request.
//!
//! Plans and errors hold catalog text, so they appear only inside a fence that they cannot close.
//! Whatever the tasks, the comment fits; what needs attention comes first, and each cut is stated.

use super::report::{self, Finding, ReportEntry, ReviewResult};
use crate::logging::printable;

/// GitHub takes 65,536 characters. This counts bytes, and leaves a pipeline room for a link.
const MAX_BYTES: usize = 65_000;
const MAX_TABLE_BYTES: usize = MAX_BYTES / 3;
/// The bytes reserved for a line that says how many tasks were left out.
const OMISSION_BYTES: usize = 200;
/// A plan is left out if fewer bytes than this would fit.
const MIN_BODY_BYTES: usize = 1000;
/// GitHub's parser takes no fence for longer than 255, so a longer run would close any.
const MAX_BACKTICKS: usize = 32;
const CUT: &str = "\nCut to fit this comment. `tfsync inspect` prints all of it.\n";

/// A folded plan or error.
struct Fold {
    opening: String,
    body: String,
    fence: String,
}

pub fn comment(entries: &[ReportEntry]) -> String {
    let mut in_order = Vec::from_iter(entries);
    in_order.sort_by_key(|entry| {
        (entry.status().min(ReviewResult::Changed), entry.warnings.is_empty(), entry.status())
    });
    let mut text = format!("### tfsync inspect\n\n{}\n\n", report::summary(entries));
    text += &table(&in_order);
    let folds = Vec::from_iter(in_order.into_iter().filter_map(Fold::of));
    text += &fit(&folds, MAX_BYTES - OMISSION_BYTES - text.len());
    text
}

fn table(entries: &[&ReportEntry]) -> String {
    let mut table =
        "| Task | Result | Add | Change | Destroy | Guards |\n|---|---|--:|--:|--:|---|\n"
            .to_owned();
    for (shown, entry) in entries.iter().enumerate() {
        let counts = entry.changes().map_or_else(
            || "| |".to_owned(),
            |changes| format!("{} | {} | {}", changes.add, changes.change, changes.destroy),
        );
        let guards = entry
            .review()
            .and_then(|it| it.hold.as_deref().or(it.retained.as_deref()).or(it.unjudged));
        let removal = matches!(entry.finding, Finding::Removed).then_some(report::REMOVED);
        let remarks = entry
            .review()
            .and_then(|it| it.remark)
            .into_iter()
            .chain(guards)
            .chain(removal)
            .chain(entry.warnings.iter().map(String::as_str));
        let (name, guards) = (inline(&entry.label()), inline(&Vec::from_iter(remarks).join("; ")));
        let bold = if entry.status() <= ReviewResult::Removed { "**" } else { "" };
        let result = entry.status().word();
        let row = format!("| <code>{name}</code> | {bold}{result}{bold} | {counts} | {guards} |\n");
        if table.len() + row.len() > MAX_TABLE_BYTES {
            return format!("{table}\nTasks left out of the table: {}.\n", entries.len() - shown);
        }
        table += &row;
    }
    table
}

/// As many of the folds as `room` has a useful part of. The short ones leave more to the long.
fn fit(folds: &[Fold], mut room: usize) -> String {
    let mut lengths = Vec::new();
    for fold in folds {
        let length = fold.body.len().min(MIN_BODY_BYTES);
        let Some(rest) = room.checked_sub(fold.frame_len() + length) else { break };
        room = rest;
        lengths.push(length);
    }
    let mut shortest_first = Vec::from_iter(0..lengths.len());
    shortest_first.sort_by_key(|at| folds[*at].body.len());
    for (served, &at) in shortest_first.iter().enumerate() {
        let more = (folds[at].body.len() - lengths[at]).min(room / (lengths.len() - served));
        lengths[at] += more;
        room -= more;
    }
    let mut text: String = folds.iter().zip(&lengths).map(|(fold, n)| fold.show(*n)).collect();
    if lengths.len() < folds.len() {
        let count = folds.len() - lengths.len();
        text +=
            &format!("\nPlans and errors left out: {count}. `tfsync inspect` prints them all.\n");
    }
    text
}

impl Fold {
    fn of(entry: &ReportEntry) -> Option<Self> {
        let (text, title) = match &entry.finding {
            Finding::Failed(error) => (error.as_str(), "failed".to_owned()),
            Finding::Planned(review) => {
                (after_refresh(&review.plan.text), entry.changes()?.to_string())
            }
            Finding::Disabled | Finding::Removed | Finding::Orphaned(_) => return None,
        };
        let (mut body, mut run, mut longest) = (String::new(), 0, 2);
        for c in printable(text.trim()).chars() {
            // GitLab obeys a line such as `/merge`, and not all its versions know a long fence.
            let is_command = c == '/' && (body.is_empty() || body.ends_with('\n'));
            if is_command || c == '`' && run == MAX_BACKTICKS {
                body.push(' ');
                run = 0;
            }
            run = if c == '`' { run + 1 } else { 0 };
            longest = longest.max(run);
            body.push(c);
        }
        let name = inline(&entry.label());
        let opening = format!("\n<details><summary><code>{name}</code>: {title}</summary>\n\n");
        Some(Self { opening, body, fence: "`".repeat(longest + 1) })
    }

    fn frame(&self, body: &str, note: &str) -> String {
        let Self { opening, fence, .. } = self;
        format!("{opening}{fence}text\n{body}\n{fence}\n{note}\n</details>\n")
    }

    fn frame_len(&self) -> usize {
        self.frame("", CUT).len()
    }

    /// With at most `length` bytes of the body, in whole lines unless that wastes half of them.
    fn show(&self, length: usize) -> String {
        if length >= self.body.len() {
            return self.frame(&self.body, "");
        }
        let start = &self.body[..self.body.floor_char_boundary(length)];
        let end = start.rfind('\n').filter(|end| *end >= length / 2).unwrap_or(start.len());
        self.frame(&start[..end], CUT)
    }
}

/// Terraform starts with a line for each resource that it reads, which would crowd out the plan.
fn after_refresh(plan: &str) -> &str {
    let marks = [": Refreshing state...", ": Reading...", ": Still reading...", ": Read complete"];
    let (mut read, mut start) = (0, 0);
    for line in plan.split_inclusive('\n') {
        read += line.len();
        // The plan's own lines are indented, whatever text they quote.
        if !line.starts_with(' ') && marks.iter().any(|mark| line.contains(mark)) {
            start = read;
        }
    }
    &plan[start..]
}

/// Text for a table's cell or an HTML element, where it means nothing but itself.
fn inline(text: &str) -> String {
    let escape = |(at, c): (usize, char)| {
        let within_word = || {
            let (before, after) = (&text[..at], &text[at + 1..]);
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)
        };
        match c {
            '_' if within_word() => c.to_string(),
            _ if c.is_alphanumeric() || " ,.:;-".contains(c) => c.to_string(),
            _ => format!("&#{};", u32::from(c)),
        }
    };
    text.char_indices().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::engine::Review;
    use crate::task::{Plan, TaskName};

    const PIECES: &[&str] = &[
        "`",
        "\n```\n",
        "\n",
        "\r",
        "~~~",
        "</details>",
        "|",
        "🙂",
        "\n/merge",
        "\u{1b}",
        "LOOSE",
    ];

    fn planned(text: String, hold: Option<String>) -> Finding {
        let plan = Plan { text, changes_present: true, ..Plan::default() };
        Finding::Planned(Review { plan, hold, ..Review::default() }.into())
    }

    /// The lines that a CommonMark parser finds outside fences.
    fn unfenced(comment: &str) -> Vec<&str> {
        let (mut outside, mut open) = (Vec::new(), None);
        for line in comment.split(['\n', '\r']) {
            let run = line.trim_start().bytes().take_while(|byte| *byte == b'`').count();
            match open {
                Some(fence) if run >= fence => open = None,
                Some(_) => {}
                None if run >= 3 => open = Some(run.min(255)),
                None => outside.push(line),
            }
        }
        assert_eq!(open, None);
        outside
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_tasks_fit_a_comment_and_no_text_leaves_its_place(
            tasks in select(vec![0, 1, 3, 70, 1000]),
            pieces in prop::collection::vec((select(PIECES), select(vec![1, 3, 300, 20_000])), 0..6),
        ) {
            let scale = |n: usize| n.min(20_000 / (tasks + 1) + 3);
            let text = String::from_iter(pieces.iter().map(|(piece, n)| piece.repeat(scale(*n))));
            let text = format!("{text}\nLOOSE");
            let hold = String::from_iter(pieces.iter().map(|(piece, _)| piece.to_lowercase()));
            let name: TaskName = "a_task".parse().unwrap();
            let entries = Vec::from_iter((0..tasks).map(|n| {
                let finding = match n % 3 {
                    0 => planned(text.clone(), Some(hold.clone())),
                    1 => Finding::Failed(text.clone()),
                    _ => planned(text.clone(), None),
                };
                ReportEntry { kind: report::Kind::Task, name: &name, finding, warnings: &[] }
            }));

            let comment = comment(&entries);
            prop_assert!(comment.len() <= MAX_BYTES && !comment.contains("\n/"));
            let outside = unfenced(&comment);
            let count = |text: &str| outside.iter().filter(|line| line.contains(text)).count();
            prop_assert_eq!(count("LOOSE"), 0);
            prop_assert_eq!(count("<details>"), count("</details>"));
            prop_assert_eq!(count("<details>") < tasks, count("errors left out") == 1);
            prop_assert_eq!(count("| <code>") < tasks, count("out of the table") == 1);
            let mut rows = outside.iter().filter(|line| line.starts_with('|'));
            prop_assert!(rows.all(|row| row.matches('|').count() == 7));
        }
    }

    #[test]
    fn a_long_plan_is_cut_at_a_line_and_crowds_out_no_other() {
        let name: TaskName = "t".parse().unwrap();
        let long = "a.b: Refreshing state...\n".repeat(9000) + &"whole line\n".repeat(9000);
        let texts = [long, "short\n".repeat(500) + "its end"];
        let comment = comment(&texts.map(|text| ReportEntry {
            warnings: &[],
            kind: report::Kind::Task,
            name: &name,
            finding: planned(text, None),
        }));
        assert!(
            comment.contains(&format!("whole line\n```\n{CUT}")) && comment.contains("its end")
        );
        assert!(comment.len() > MAX_BYTES - 1000 && !comment.contains("Refreshing"));
    }
}
