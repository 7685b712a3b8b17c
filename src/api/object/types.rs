//! The API's task object, and the request that carries one.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::task::Values;

/// What a reply has in place of a whole value that is secret.
pub const HIDDEN: &str = "(hidden)";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRequest {
    pub(super) task: TaskObject,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskObject(pub(super) Values);
