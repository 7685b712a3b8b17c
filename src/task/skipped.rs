//! An entry of a catalog that a module cannot be given as it is.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A skipped entry. Fields that do not apply to it are empty, and none holds the value of a key.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(default)]
pub struct Skipped {
    pub service: String,
    pub namespace: String,
    /// Its key in the module's variable; empty for a whole service.
    pub key: String,
    /// The part of it that is at fault.
    pub field: String,
    pub reason: String,
    /// How many entries of the last apply the module is given in its place.
    pub kept: usize,
    /// Whether runs are held for it: it was applied, but no record says how, so a run would drop it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub blocks: bool,
}

impl Skipped {
    /// A service whose instances the catalog cannot tell.
    pub fn service(service: &str, namespace: &str, field: &str, reason: &str) -> Self {
        let [service, namespace, field, reason] =
            [service, namespace, field, reason].map(str::to_owned);
        Self { service, namespace, field, reason, ..Self::default() }
    }

    /// The fields that stay the same while the fault lasts. They sort in the same order as `Skipped`.
    pub fn fault(&self) -> [&str; 5] {
        [&self.service, &self.namespace, &self.key, &self.field, &self.reason]
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service, namespace, key, reason, .. } = self;
        match (key.is_empty(), namespace.is_empty()) {
            (false, _) => write!(f, "{key:?}: {reason}"),
            (true, true) => write!(f, "the service {service:?}: {reason}"),
            (true, false) => write!(f, "the service {service:?} in {namespace:?}: {reason}"),
        }
    }
}
