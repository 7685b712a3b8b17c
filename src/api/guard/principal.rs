//! Who a request is from, and which tasks and machine sets they may know of.

use serde::{Deserialize, Serialize};

use crate::task::{Caller, NamePatterns};

/// A member of a cluster sends it along with a request that it forwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    #[serde(flatten)]
    pub caller: Caller,
    #[serde(default = "NamePatterns::all")]
    pub tasks: NamePatterns,
}

impl Principal {
    pub fn unlimited(caller: Caller) -> Self {
        Self { caller, tasks: NamePatterns::all() }
    }
}
