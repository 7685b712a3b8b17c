//! The handlers' only way to the daemon and the machines. A handler takes a `Handle` or a `Fleet`
//! as an argument, and gets one that acts on behalf of the caller in the request's permit.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::authorize::Permit;
use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::engine::daemon::Handle;
use crate::machines::Fleet;

/// The router's state. Its fields are private, so that no handler can do without a permit.
#[derive(Clone)]
pub struct RouterState {
    daemon: Handle,
    fleet: Fleet,
}

impl RouterState {
    pub fn new(daemon: Handle, fleet: Fleet) -> Self {
        Self { daemon, fleet }
    }
}

impl<S: Sync> FromRequestParts<S> for Permit {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let missing = || ApiError::new(ErrorCode::Forbidden, "this route declares no permission");
        parts.extensions.get().cloned().ok_or_else(missing)
    }
}

impl FromRequestParts<RouterState> for Handle {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        backend: &RouterState,
    ) -> Result<Self, ApiError> {
        let permit = Permit::from_request_parts(parts, backend).await?;
        Ok(backend.daemon.on_behalf_of(permit.caller().clone()))
    }
}

impl FromRequestParts<RouterState> for Fleet {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        backend: &RouterState,
    ) -> Result<Self, ApiError> {
        let permit = Permit::from_request_parts(parts, backend).await?;
        Ok(backend.fleet.on_behalf_of(permit.caller().clone()))
    }
}
