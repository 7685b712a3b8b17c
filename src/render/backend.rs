//! The `backend` block.

use serde::Serialize;
use serde_json::Value;

use super::RenderError;
use super::literal::{Attribute, Identifier};
use crate::config::Backend;

#[derive(Serialize)]
pub struct BackendBlock {
    kind: Identifier,
    arguments: Vec<Attribute>,
    blocks: Vec<BackendBlock>,
}

impl BackendBlock {
    pub fn of(backend: &Backend) -> Result<Self, RenderError> {
        let mut block = Self::empty(&backend.kind)?;
        for (name, value) in &backend.arguments {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let bodies: Option<Vec<_>> = items.iter().map(Value::as_object).collect();
            let Some(bodies) = bodies.filter(|_| backend.is_block(name)) else {
                block.arguments.push(Attribute::new(name, value, 2)?);
                continue;
            };
            for body in bodies {
                block
                    .blocks
                    .push(Self { arguments: Attribute::all(body, 3)?, ..Self::empty(name)? });
            }
        }
        Ok(block)
    }

    fn empty(kind: &str) -> Result<Self, RenderError> {
        Ok(Self { kind: Identifier::new(kind)?, arguments: Vec::new(), blocks: Vec::new() })
    }
}
