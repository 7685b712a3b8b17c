//! Secrets in providers: finds them for a run, and keeps them out of what is shown.

mod mask;

use std::sync::Arc;

pub use mask::{mask, remember};

use crate::config::Config;
use crate::net::NetError;
use crate::task::{Task, Values};

#[derive(Clone)]
pub struct Secrets(Arc<Values>);

/// Holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SecretError(String);

impl Secrets {
    pub fn new(config: &Config) -> Result<Self, NetError> {
        Ok(Self(Arc::new(config.terraform.backend.arguments.clone())))
    }

    /// The task as a run uses it.
    pub async fn resolve(&self, task: &Arc<Task>) -> Result<Arc<Task>, SecretError> {
        let arguments = task.providers.iter().flat_map(|provider| &provider.arguments);
        arguments.chain(&*self.0).for_each(|(name, value)| mask::remember_by_name(name, value));
        Ok(task.clone())
    }
}
