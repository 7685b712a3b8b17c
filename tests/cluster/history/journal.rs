//! What the applies of all members did to the device, in the order in which they did it.
//!
//! Each appends to one file for as long as it works, so no clock is needed, and an apply that is
//! cut off ends with its last line.

use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Apply {
    pub task: String,
    pub member: String,
    pub generation: u16,
    /// The numbers of its first and last lines.
    pub first: usize,
    pub last: usize,
    pub is_complete: bool,
}

/// In the order of their starts.
pub fn applies(journal: &str) -> Vec<Apply> {
    let (mut applies, mut by_process) = (Vec::new(), HashMap::new());
    let whole_lines = journal.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    for (number, line) in whole_lines.enumerate() {
        let words = Vec::from_iter(line.split_whitespace());
        let [task, member, generation, process, event] = words[..] else { panic!("{line:?}") };
        if event == "start" {
            by_process.insert(process, applies.len());
            applies.push(Apply {
                task: task.to_owned(),
                member: member.to_owned(),
                generation: generation.parse().unwrap(),
                first: number,
                last: number,
                is_complete: false,
            });
        }
        let apply = &mut applies[by_process[process]];
        (apply.last, apply.is_complete) = (number, event == "end");
    }
    applies
}

/// Each apply that overlaps the one before it of the same task, or has an older catalog.
pub fn violations(applies: &[Apply]) -> Vec<String> {
    let (mut found, mut latest) = (Vec::new(), HashMap::new());
    for apply in applies {
        let Some(before) = latest.insert(&apply.task, apply) else { continue };
        if apply.first < before.last {
            found.push(format!("{apply:?} overlaps {before:?}"));
        }
        if apply.generation < before.generation {
            found.push(format!("{apply:?} goes back from {before:?}"));
        }
    }
    found
}

#[test]
fn the_check_finds_overlaps_and_steps_back() {
    let check = |journal| violations(&applies(journal)).concat();
    assert_eq!(check("t a 1 10 start\nu a 5 11 start\nt b 1 12 start\nu a 5 11 end\n"), "");
    assert!(check("t a 1 10 start\nt b 2 11 start\nt a 1 10 step\n").contains("overlaps"));
    assert!(check("t a 2 10 start\nt a 2 10 end\nt b 1 11 start\n").contains("goes back"));
}
