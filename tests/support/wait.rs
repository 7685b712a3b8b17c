//! Waiting for a condition. The deadline only turns a hang into a failure; it measures nothing.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn until_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("gave up waiting until {what}") };
    value
}

/// Like [`until`], but a failure shows the last value.
#[track_caller]
pub fn until_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    want: U,
    mut get: impl FnMut() -> T,
) {
    if poll(|| (get() == want).then_some(())).is_none() {
        panic!("gave up waiting until {what} is {want:?}: it is {:?}", get());
    }
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let value = probe();
        if value.is_some() || Instant::now() > deadline {
            return value;
        }
        thread::sleep(Duration::from_millis(25));
    }
}
