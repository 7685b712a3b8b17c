//! The newest configuration that the cluster has seen. It outlives the member that brought it, so
//! that a task does not go back to an older definition while that member is away.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::task::Digest;

pub const KEY: &str = "live/newest";
const REMEMBERED: usize = 32;

/// For each configured task, the digest of all the configured tasks that it is tied to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration(pub BTreeMap<String, u32>);

#[derive(Default, Serialize, Deserialize)]
pub struct Newest {
    pub format: u32,
    pub tasks: Configuration,
    /// The ids of the earlier configurations, the latest first.
    past: Vec<String>,
}

/// Why a member has come by a configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// It started, or reloaded and found no change.
    AsItWas,
    Changed,
}

impl Configuration {
    pub fn id(&self) -> String {
        format!("{:08x}", Digest::of(self).short())
    }
}

impl Newest {
    /// Whether a member with `own` must leave the task to others.
    pub fn overrules(&self, own: &Configuration, task: &str) -> bool {
        self.tasks.0.get(task).is_some_and(|newest| own.0.get(task) != Some(newest))
    }

    /// The next newest, if a member with `own` changes it. An old member that restarts in the middle
    /// of a rolling change displaces nothing, unless no member has the newest: that is a rollback.
    pub fn after(&self, own: &Configuration, occasion: Occasion, is_in_use: bool) -> Option<Self> {
        let is_new = occasion == Occasion::Changed || !self.past.contains(&own.id());
        (*own != self.tasks && (is_new || !is_in_use)).then(|| {
            let past = [self.tasks.id()].into_iter().chain(self.past.iter().cloned());
            Self {
                format: super::FORMAT,
                tasks: own.clone(),
                past: past.take(REMEMBERED).collect(),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_configuration_comes_back_only_when_somebody_means_it() {
        let [old, new] =
            [1, 2].map(|version| Configuration([("t".into(), version), ("same".into(), 0)].into()));
        let first = Newest::default().after(&old, Occasion::AsItWas, false).unwrap();
        let newest = first.after(&new, Occasion::AsItWas, true).unwrap();
        assert_eq!(
            ["t", "same", "other"].map(|task| newest.overrules(&old, task)),
            [true, false, false]
        );

        assert!(newest.after(&old, Occasion::AsItWas, true).is_none());
        assert!(newest.after(&old, Occasion::Changed, true).is_some());
        assert!(newest.after(&old, Occasion::AsItWas, false).is_some());
    }
}
