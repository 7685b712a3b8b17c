//! What a status says of a parent's children, and of a child's place in a rollout.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::engine::RolloutLag;
use crate::task::TaskName;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ChildrenSummary {
    pub count: usize,
    pub failing: usize,
    pub held: usize,
    /// Those whose services are gone.
    pub orphaned: usize,
    /// Why a service has no child.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// It is there while a changed module or definition has not reached them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutSummary>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RolloutSummary {
    pub updated: usize,
    /// The enabled children.
    pub total: usize,
    /// The child that the others wait for, since it has failed with the change or is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub stopped_by: Option<TaskName>,
}

/// Why a child does not have the newest module and definition.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Waiting,
    Stopping,
}

impl From<RolloutLag> for RolloutState {
    fn from(lag: RolloutLag) -> Self {
        match lag {
            RolloutLag::Waiting => Self::Waiting,
            RolloutLag::Stopping => Self::Stopping,
        }
    }
}
