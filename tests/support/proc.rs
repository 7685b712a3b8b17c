//! What Linux's `/proc` says of a process. A process that has ended has no figures.

use std::fs;
use std::time::Duration;

/// The unit of times in `/proc`, which is the same whatever the kernel's own clock.
const TICK: Duration = Duration::from_millis(10);

/// A number from `status`, such as `VmHWM:`. Sizes are in KiB.
pub fn status(process: u32, name: &str) -> Option<usize> {
    field(process, "status", name)
}

/// The process's memory in KiB, with each shared page divided among those that share it.
pub fn proportional_kib(process: u32) -> Option<usize> {
    field(process, "smaps_rollup", "Pss:")
}

/// The time in user and kernel mode of all its threads, and none of its children.
pub fn cpu_time(process: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The program's name comes before the `)`, and may hold anything.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| Some(TICK * ticks.parse().ok()?)).sum()
}

pub fn open_files(process: u32) -> Option<usize> {
    Some(fs::read_dir(format!("/proc/{process}/fd")).ok()?.count())
}

/// Leaves out those that have ended and are not reaped yet.
pub fn children(parent: u32) -> Vec<u32> {
    children_among(&parentage(), parent)
}

/// The process and all its descendants.
pub fn family(root: u32) -> Vec<u32> {
    let (all, mut family, mut next) = (parentage(), vec![root], 0);
    while let Some(&member) = family.get(next) {
        family.extend(children_among(&all, member));
        next += 1;
    }
    family
}

fn children_among(parentage: &[(u32, usize)], parent: u32) -> Vec<u32> {
    let children = parentage.iter().filter(|(_, its_parent)| *its_parent == parent as usize);
    children.map(|(child, _)| *child).filter(|child| status(*child, "VmRSS:").is_some()).collect()
}

/// Every process, with its parent.
fn parentage() -> Vec<(u32, usize)> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let processes = names.filter_map(|name| name.to_str()?.parse().ok());
    processes.filter_map(|process| Some((process, status(process, "PPid:")?))).collect()
}

fn field(process: u32, file: &str, name: &str) -> Option<usize> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
